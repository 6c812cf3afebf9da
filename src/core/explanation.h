#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/names.h"

namespace gpubench {

// Why a row takes as long as it does. JSON calls it a finding's `cause`.
enum class Bottleneck {
  at_limit,
  launch,
  many_launches,
  extra_traffic,
  narrow_access,
  uncoalesced,
  too_few_blocks,
  low_occupancy,
  spills,
  arithmetic,
  unknown
};
constexpr auto names_of(Bottleneck) {
  return name_list("at_limit", "launch", "many_launches", "extra_traffic", "narrow_access", "uncoalesced",
                   "too_few_blocks", "low_occupancy", "spills", "arithmetic", "unknown");
}

struct Finding {
  Bottleneck cause = Bottleneck::unknown;
  double cost_us = 0;    // an estimate of what removing the cause would save
  std::string evidence;  // whole sentences, as the advice is
  std::string advice;
};

// Where evidence comes from: timings under other conditions, a captured graph, CUPTI's activity records, the
// kernels' machine code, the hardware's counters, and the card's energy meter.
enum class Witness { experiments, graph, trace, code, counters, energy };
constexpr auto names_of(Witness) {
  return name_list("experiments", "graph", "trace", "code", "counters", "energy");
}

struct Explanation {
  std::vector<Finding> findings;  // the costliest first
  std::vector<Witness> had;
  std::map<Witness, std::string> lacked;  // each with the reason
};

}  // namespace gpubench

#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "results/mean_ratio.h"
#include "results/result.h"

namespace gpubench {

// The leader against one other provider, over the cases in which both were timed.
struct Lead {
  std::string rival;
  Interval speedup;  // the geometric mean of the rival's time over the leader's
  int cases = 0;
  bool has_interval = true;  // false if a case has too few samples for one

  bool is_clear() const { return has_interval && speedup.low > 1 + kVerdictBand; }
  // Providers that ran different cases can beat one another in a circle.
  bool is_lost() const { return has_interval && speedup.high < 1 / (1 + kVerdictBand); }
};

struct Ranking {
  std::string leader;
  std::vector<Lead> leads;  // the nearest rival first; none if no provider shares a case with the leader
  int cases = 0;            // in which any ranked provider was timed
  int leader_cases = 0;
  int cases_lost = 0;  // in which a rival is clearly faster than the leader
  // The ranked providers whose time is near zero in some case. Such cases are left out of the ranking, unless
  // there are no others: then the speedups tell who leads, but not by how much.
  std::set<std::string> near_zero;
  int near_zero_cases = 0;
  bool has_ratios = true;
};

// Of the providers that have a timed row and are not `barred`; nothing if there is none.
std::optional<Ranking> rank_providers(std::vector<const Row*> rows, const std::set<std::string>& barred);

}  // namespace gpubench

#pragma once

#include <string>
#include <vector>

#include "core/op.h"

namespace gpubench {

// A provider as the user named it: `label=source`, or the source alone, which is then its label.
struct ProviderSpec {
  std::string label;
  std::string source;
  std::vector<std::string> compiler_flags;
  std::string tuned_from;    // the label of the provider that this is a variant of, if it is one
  FatalTrials fatal_trials;  // on one job; only the supervisor sets them
  bool operator==(const ProviderSpec&) const = default;
};

// A case and the providers that are compared on it. The catalogue must outlive it.
struct Job {
  const Op* op = nullptr;
  Case point;
  std::vector<ProviderSpec> providers;

  std::string id() const { return op->case_id(point); }
};

}  // namespace gpubench

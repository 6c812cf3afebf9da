#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/names.h"

namespace gpubench {

// What a right provider may or may not have. docs/properties.md says how each is measured.
enum class Property { deterministic, batch_invariant, any_strides, own_kernels };
constexpr auto names_of(Property) {
  return name_list("deterministic", "batch_invariant", "any_strides", "own_kernels");
}

struct Observation {
  std::optional<bool> holds;  // empty if the property does not apply, or could not be measured
  std::string seen;           // unless it holds: what shows that it does not, or why nothing does
};

// The properties whose trial ended a provider's worker, each with how. They are not tried again.
using FatalTrials = std::map<Property, std::string>;

}  // namespace gpubench

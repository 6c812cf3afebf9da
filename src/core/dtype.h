#pragma once

#include <optional>
#include <string_view>

#include "base/names.h"
#include "gpubench/dtype.h"

namespace gpubench {

constexpr auto names_of(DType /*dtype*/) {
  std::array<std::string_view, std::size(kDTypes)> names;
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = kDTypes[i].name;
  return names;
}

// Accepts our name, PyTorch's, and the usual short ones: "bf16", "torch.bfloat16", "half".
std::optional<DType> find_dtype(std::string_view text);

}  // namespace gpubench

#include "core/case.h"

#include <fmt/core.h>

namespace gpubench {

std::string to_text(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return join(sizes, "x");
}

std::string to_text(const ParamValue& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string to_text(const Inputs& inputs) {
  const std::string name = name_of(inputs.distribution);
  return inputs.scale == 1 ? name : fmt::format("{}:{}", name, inputs.scale);
}

std::string bytes_to_text(double bytes) {
  constexpr auto kUnits = name_list("B", "kB", "MB", "GB", "TB", "PB", "EB");
  std::size_t unit = 0;
  for (; bytes >= 999.95 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace gpubench

#include "core/case.h"

#include <fmt/core.h>

namespace gpubench {

std::string to_text(const ParamValue& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string to_text(const InputValues& values) {
  const std::string name = name_of(values.distribution);
  return values.scale == 1 ? name : fmt::format("{}:{}", name, values.scale);
}

}  // namespace gpubench

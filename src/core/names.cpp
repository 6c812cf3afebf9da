#include "core/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace gpubench {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t j = 1; j < costs.size(); ++j) {
      const std::size_t replace = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = costs[j];
      costs[j] = std::min({replace, costs[j] + 1, costs[j - 1] + 1});
    }
  }
  return costs.back();
}

}  // namespace

std::string canonical_name(std::string_view name) {
  std::string canonical(name);
  for (char& letter : canonical) {
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return canonical;
}

std::string nearest_name(std::string_view name, const std::vector<std::string>& valid) {
  const std::string wanted = canonical_name(name);
  return *std::ranges::min_element(valid, {}, [&](const std::string& candidate) {
    return edit_distance(wanted, canonical_name(candidate));
  });
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::string unknown_name_message(std::string_view kind, std::string_view name,
                                 const std::vector<std::string>& valid) {
  if (valid.empty()) return fmt::format("unknown {} '{}'; there are none", kind, name);
  return fmt::format("unknown {} '{}'; did you mean '{}'? Valid: {}", kind, name, nearest_name(name, valid),
                     join(valid, ", "));
}

}  // namespace gpubench

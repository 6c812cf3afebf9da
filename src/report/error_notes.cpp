#include "report/error_notes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "report/row_groups.h"

namespace gpubench {
namespace {

bool is_right_but_inexact(const Row& row) {
  return row.status == Status::ok && row.accuracy && row.accuracy->worst && row.accuracy->max_ulp > 0;
}

}  // namespace

std::vector<Cell> worst_element_notes(const std::vector<const Row*>& rows) {
  std::vector<std::string> texts;
  std::map<std::string, std::vector<std::string>> providers_of;
  for (const Row* row : rows) {
    if (!is_right_but_inexact(*row)) continue;
    const Element& worst = *row->accuracy->worst;
    const std::string place =
        worst.hard_case.empty() ? "at " + to_text(row->problem.shape) : "on the hard case " + worst.hard_case;
    const auto [at, added] = providers_of.try_emplace(fmt::format("worst {}: {}", place, to_text(worst)));
    if (added) texts.push_back(at->first);
    if (std::ranges::count(at->second, row->provider) == 0) at->second.push_back(row->provider);
  }
  std::vector<Cell> notes;
  notes.reserve(texts.size());
  for (const std::string& text : texts) notes.push_back({join(providers_of[text], ", ") + ": " + text});
  return notes;
}

std::vector<Cell> huge_error_notes(const std::vector<const Row*>& rows) {
  constexpr double kHugeUlp = 1000;
  std::map<std::string, const Row*> worst_of;
  for (const Row* row : rows) {
    if (!is_right_but_inexact(*row) || row->accuracy->max_ulp < kHugeUlp) continue;
    const Row*& worst = worst_of[row->provider];
    if (worst == nullptr || row->accuracy->max_ulp > worst->accuracy->max_ulp) worst = row;
  }
  std::vector<Cell> notes;
  for (const auto& [provider, row] : worst_of) {
    const Element& worst = *row->accuracy->worst;
    notes.push_back({fmt::format(
        "{}: its {:.3g} ULP is an absolute error of {:.2g}, where {:.2g} is expected. A ULP shrinks with the "
        "value, and the {} grade allows this error.",
        row_name(*row), row->accuracy->max_ulp, std::abs(worst.got - worst.expected), worst.expected,
        name_of(row->accuracy->grade))});
  }
  return notes;
}

}  // namespace gpubench

#include "core/accuracy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace gpubench {
namespace {

// Whole numbers in full, so that integer ops read exactly; nine digits identify any fp32 value.
std::string value_text(double value) {
  const bool whole = value > -1e19 && value < 1e19 && value == std::trunc(value);
  return whole ? fmt::format("{:.0f}", value) : fmt::format("{:.9g}", value);
}

}  // namespace

void merge(Accuracy& total, const Accuracy& more) {
  if (more.worst && (!total.worst || more.max_ulp > total.max_ulp)) total.worst = more.worst;
  if (!total.first_bad) total.first_bad = more.first_bad;
  if (!total.failures) total.failures = more.failures;
  if (total.remark.empty()) total.remark = more.remark;
  if (!total.resolution) total.resolution = more.resolution;
  total.relative_error = std::max(total.relative_error, more.relative_error);
  total.bad_elements += more.bad_elements;
  total.grade = std::max(total.grade, more.grade);
  total.max_ulp = std::max(total.max_ulp, more.max_ulp);
  total.max_abs = std::max(total.max_abs, more.max_abs);
  total.max_rel = std::max(total.max_rel, more.max_rel);
}

std::string to_text(const Element& element) {
  std::vector<std::string> index;
  index.reserve(element.index.size());
  for (const std::int64_t position : element.index) index.push_back(std::to_string(position));
  std::vector<std::string> inputs;
  inputs.reserve(element.inputs.size());
  for (const auto& [name, value] : element.inputs) inputs.push_back(name + " = " + value_text(value));
  const std::string text = fmt::format("{}[{}] is {}, expected {}", element.tensor, join(index, ", "),
                                       value_text(element.got), value_text(element.expected));
  return inputs.empty() ? text : fmt::format("{} ({})", text, join(inputs, ", "));
}

}  // namespace gpubench

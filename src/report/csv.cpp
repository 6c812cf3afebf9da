#include <fmt/core.h>

#include <functional>

#include "report/formats.h"
#include "report/results_page.h"

namespace gpubench {
namespace {

// A spreadsheet would run text that starts like a formula.
std::string text_field(const std::string& raw) {
  std::string text = printable(raw);
  if (text.find_first_of("=+-@") != std::string::npos &&
      text.find_first_of("=+-@") == text.find_first_not_of(' '))
    text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

template <class Part, class Read>
std::string number_of(const std::optional<Part>& part, const Read& read) {
  return part ? fmt::format("{:.6g}", std::invoke(read, *part)) : "";
}

template <class Map>
std::string assignments(const Map& map) {
  std::vector<std::string> parts;
  parts.reserve(map.size());
  for (const auto& [key, value] : map) parts.push_back(key + "=" + to_text(ParamValue(value)));
  return join(parts, " ");
}

std::vector<std::pair<std::string_view, std::string>> fields_of(const Results& results, const Row& row) {
  const Case& problem = row.problem;
  const std::optional<Latency> latency = row.timing ? std::optional(row.timing->latency_us) : std::nullopt;
  return {{"id", row.id()},
          {"op", problem.op},
          {"mode", name_of(problem.mode)},
          {"dtype", name_of(problem.dtype)},
          {"shape", to_text(problem.shape)},
          {"layout", name_of(problem.layout)},
          {"params", assignments(problem.params)},
          {"provider", row.provider},
          {"status", name_of(row.status)},
          {"median_us", number_of(latency, &Latency::median)},
          {"p20_us", number_of(latency, &Latency::p20)},
          {"p80_us", number_of(latency, &Latency::p80)},
          {"ci_low_us", number_of(latency, &Latency::ci_low)},
          {"ci_high_us", number_of(latency, &Latency::ci_high)},
          {"bytes", std::to_string(row.problem.traffic.total())},
          {"flops", std::to_string(row.problem.flops)},
          {"gbps", number_of(latency, [&](const Latency&) { return row.gbps(); })},
          {"tflops", number_of(latency, [&](const Latency&) { return row.tflops(); })},
          {"limit_us", number_of(row.timing, &Timing::limit_us)},
          {"pct_of_limit", number_of(latency, [&](const Latency&) { return row.pct_of_limit(); })},
          {"baseline", results.settings.baseline},
          {"speedup", number_of(row.speedup, &Speedup::value)},
          {"speedup_ci_low", number_of(row.speedup, &Speedup::ci_low)},
          {"speedup_ci_high", number_of(row.speedup, &Speedup::ci_high)},
          {"verdict", row.speedup ? name_of(row.speedup->verdict) : ""},
          {"grade", row.accuracy ? name_of(row.accuracy->grade) : ""},
          {"max_ulp", number_of(row.accuracy, &Accuracy::max_ulp)},
          {"max_abs", number_of(row.accuracy, &Accuracy::max_abs)},
          {"max_rel", number_of(row.accuracy, &Accuracy::max_rel)},
          {"device_kind", name_of(results.device.id.kind)},
          {"device", results.device.name},
          {"timer", name_of(results.settings.timer)},
          {"cache", name_of(results.settings.cache)},
          {"complete", results.complete ? "true" : "false"},
          {"tags", assignments(results.tags)},
          {"message", row.message},
          {"warnings", join(row.warnings, "; ")},
          {"op_digest", row.problem.op_digest},
          {"calls", problem.calls > 0 ? std::to_string(problem.calls) : ""}};
}

}  // namespace

std::string to_csv(const Results& results) {
  std::vector<const Row*> rows;
  rows.reserve(results.rows.size());
  for (const Row& row : results.rows) rows.push_back(&row);
  const std::map<std::string, std::string> units = measured_units(rows);
  std::string text;
  for (const auto& [name, unused] : fields_of(results, {})) text += std::string(name) + ',';
  for (const auto& [name, unit] : units) text += text_field(fmt::format("{}_{}", name, unit)) + ',';
  text.back() = '\n';
  for (const Row& row : results.rows) {
    for (const auto& [name, value] : fields_of(results, row)) text += text_field(value) + ',';
    for (const auto& [name, unit] : units)
      text += row.measurements.contains(name) ? fmt::format("{:.6g},", row.measurements.at(name).value) : ",";
    text.back() = '\n';
  }
  return text;
}

}  // namespace gpubench

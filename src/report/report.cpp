#include "report/report.h"

#include <fmt/core.h>

#include <map>

#include "base/files.h"
#include "report/formats/formats.h"
#include "report/formats/terminal.h"
#include "results/json.h"

namespace gpubench {

std::optional<Format> format_of_path(const std::filesystem::path& path) {
  static const std::map<std::string, Format> formats = {
      {".txt", Format::table},  {".text", Format::table},  {".json", Format::json},
      {".csv", Format::csv},    {".md", Format::markdown}, {".markdown", Format::markdown},
      {".html", Format::html},  {".htm", Format::html},    {".xml", Format::junit},
      {".jsonl", Format::jsonl}};
  const std::filesystem::path plain = path.extension() == ".gz" ? path.stem() : path;
  const auto found = formats.find(canonical_name(plain.extension().string()));
  return found == formats.end() ? std::nullopt : std::optional(found->second);
}

std::string xml_escaped(const std::string& text) {
  std::string safe;
  for (const char letter : as_utf8(text)) {
    if (std::string_view("<>&\"'\n").find(letter) != std::string_view::npos) {
      safe += "&#" + std::to_string(int{letter}) + ";";
    } else {
      safe += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;  // XML has no way to write these
    }
    // Nor has it U+FFFE and U+FFFF, which become U+FFFD.
    if (safe.ends_with("\xEF\xBF\xBE") || safe.ends_with("\xEF\xBF\xBF")) safe.back() = '\xBD';
  }
  return safe;
}

std::string timing_remark(const Row& row) {
  std::string text =
      is_near_zero(row) ? "near zero" : fmt::format("{:.1f}% of the limit", row.pct_of_limit());
  if (const std::optional<ContextTiming>& context = row.timing->in_context) {
    text += fmt::format(", as the time added to GEMMs of {} us; {} us alone", figure(context->context_us),
                        figure(context->alone_us));
  }
  for (const auto& [name, measurement] : row.measurements)
    text += fmt::format(", {} {} {}", name, figure(measurement.value), measurement.unit);
  return text;
}

std::string render(const Comparison& comparison, const Results& before, const Results& after, Format format,
                   bool colour) {
  if (format == Format::json) return to_json(comparison);
  if (format == Format::html) return to_html(comparison, before, after);
  if (format == Format::markdown) return to_comment(comparison_page(comparison, after));
  return to_terminal(short_comparison_page(comparison, after), colour);
}

std::string render(const History& history, const Findings& findings, Format format, bool colour) {
  if (format == Format::json) return to_json(history, findings);
  if (format == Format::html) return to_html(history, findings);
  if (format == Format::markdown) return to_comment(history_page(history, findings));
  return to_terminal(short_history_page(history, findings), colour);
}

std::string render(const Results& results, Format format, const ReportOptions& options) {
  switch (format) {
    case Format::table:
      return to_terminal(results_page(results, options.metrics).joined(), options.colour);
    case Format::markdown:
      return to_markdown(results_page(results, options.metrics).joined());
    case Format::html:
      return to_html(results, options);
    case Format::csv:
      return to_csv(results);
    case Format::junit:
      return to_junit(results);
    case Format::gbench:
      return to_gbench(results);
    case Format::github:
      return to_github(results);
    case Format::bencher:
      return to_bencher(results);
    case Format::pytorch:
      return to_pytorch(results);
    case Format::jsonl: {
      std::string lines;
      for (const Row& row : results.rows) lines += to_json_line(row) + "\n";
      return lines;
    }
    case Format::json:
      break;
  }
  return to_json(results);
}

}  // namespace gpubench

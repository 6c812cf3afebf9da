// Turns a run, a comparison or a history into the text of an output format.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/names.h"
#include "gate/compare/compare.h"
#include "gate/history/findings.h"

namespace gpubench {

enum class Format { table, json, csv, markdown, html, gbench, github, bencher, pytorch, junit, jsonl };
constexpr auto names_of(Format) {
  return name_list("table", "json", "csv", "markdown", "html", "gbench", "github", "bencher", "pytorch",
                   "junit", "jsonl");
}

// From an extension such as .json, .md or .csv.gz; empty if it names no format.
std::optional<Format> format_of_path(const std::filesystem::path& path);

enum class Metric { latency, gbps, tflops, limit, speedup, accuracy };
constexpr auto names_of(Metric) {
  return name_list("latency", "gbps", "tflops", "limit", "speedup", "accuracy");
}

struct ReportOptions {
  std::vector<Metric> metrics;  // the columns of tables; if empty, all that suit the op
  bool colour = false;
};

// The whole text, which ends with a newline.
std::string render(const Results& results, Format format, const ReportOptions& options = {});

// As a table, Markdown, JSON or HTML. HTML draws `before`, one of the old runs, beside `after`.
std::string render(const Comparison& comparison, const Results& before, const Results& after, Format format,
                   bool colour);

// As a table, Markdown, JSON or HTML.
std::string render(const History& history, const Findings& findings, Format format, bool colour);

}  // namespace gpubench

// Results files, journals, and the lines that pass between a supervisor, its workers and Python.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/json_input.h"
#include "core/op.h"
#include "results/json_text.h"
#include "results/result.h"

namespace gpubench {

constexpr int kSchemaVersion = 1;
constexpr std::int64_t kLargestResultsFile = std::int64_t{2} << 30;

// A results file, with one row a line. It ends with a newline.
std::string to_json(const Results& results);

// One line each, without the newline.
std::string to_json_line(const Row& row);
std::string to_json_line(const Job& job);
std::string to_json_line(const Problem& problem);
std::string to_json_line(const OpInfo& op);
std::string to_json_line(const Settings& settings);
std::string to_json_line(const DeviceInfo& device);

// "BLOCK=128 FAST=true T=float" as an object of a number, a boolean and a text.
Json settings_json(const std::string& text);

// The results' `tuned`: the winner of --tune for each case and provider, and what triton.autotune chose.
std::vector<Json> tuned_json(const std::vector<Row>& rows);

// A job as `--dry-run --json` lists it. The memory of a user's op is not known until it runs.
std::string dry_run_json(const Job& job, std::optional<std::int64_t> memory_bytes);

// These throw UsageError, which names the key at fault.
Row row_from_json(std::string_view line);
Problem problem_from_json(std::string_view line);
Settings settings_from_json(std::string_view line);
DeviceInfo device_from_json(std::string_view line);
Accuracy accuracy_from_json(const JsonValue& json);
ParamValue param_from_json(const JsonValue& json);

// The job's op is looked up in `catalogue`, or loaded into it.
Job job_from_json(std::string_view line, Catalogue& catalogue);

// Reads the tensors and the cost of a problem.
void add_tensors_from_json(const JsonValue& json, Problem& problem);

// A journal is what a run keeps on disk in case it is killed: this line, then to_json_line() of each row.
// It is `results` as an incomplete run with no rows, and has no newline.
std::string journal_first_line(const Results& results);

// Reads a results file or a journal, whose last line may be cut off. `source` names the text in errors.
// Throws UsageError with the place and the cause.
Results parse_results(const std::string& text, const std::string& source);
Results read_results(const std::filesystem::path& path);

// The same in a fraction of the time, since most of each row is passed over.
RunFigures parse_figures(const std::string& text, const std::string& source);

}  // namespace gpubench

// Results files and journals: the fields of a run, and the reading of its rows. The rows are parsed one at a
// time, so that no tree of a whole file is ever held.

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <unordered_set>

#include "base/error.h"
#include "base/files.h"
#include "base/json_input.h"
#include "results/fields.h"
#include "results/json.h"
#include "results/summary.h"

namespace gpubench {
namespace {

constexpr std::string_view kJournalOpening = R"({"journal":true)";

int read_capability(const JsonValue& json) {
  const double version = std::strtod(json.text().c_str(), nullptr);
  if (std::isnan(version) || version < 0 || version > 100) json.fail("expected a version such as \"9.0\"");
  return static_cast<int>(std::lround(10 * version));
}

constexpr Codec<int> kCapability{
    read_capability, [](int version) { return Json(fmt::format("{}.{}", version / 10, version % 10)); }};

// Selects the fields of a run that name the gpubench which made it.
struct Build {};

}  // namespace

static void list_fields(Fields& fields, DeviceInfo& device) {
  fields.required("kind", device.id.kind);
  fields.required("name", device.name);
  fields.optional("memory_bytes", device.memory_bytes);
  if (device.id.kind == DeviceKind::host && !fields.is_reading()) return;
  fields.optional("index", device.id.index);
  fields.optional("driver", device.driver);
  fields.optional("runtime", device.runtime);
  fields.optional("compute_capability", device.compute_capability, kCapability);
  fields.optional("sm_count", device.sm_count);
  fields.optional("l2_bytes", device.l2_bytes);
  fields.optional("sm_clock_mhz", device.sm_clock_mhz);
  fields.optional("memory_clock_mhz", device.memory_clock_mhz);
  fields.optional("peak_gbps", device.peak_gbps, kFinite);
}

static void list_fields(Fields& fields, Settings& settings) {
  fields.required("timer", settings.timer);
  fields.required("cache", settings.cache);
  fields.required("baseline", settings.baseline);
  fields.optional("seed", settings.seed);
  fields.optional("accuracy", settings.accuracy);
  fields.optional("timed", settings.timed);
  fields.optional("full_check", settings.full_check);
  fields.optional("huge_check", settings.huge_check);
  fields.optional("spacer", settings.spacer);
  fields.optional("budget_ms", settings.budget_ms, kExactPositive);
  fields.optional("timeout_s", settings.timeout_s, kExactPositive);
  if (fields.is_reading()) settings.varied_inputs = false;  // A run without the key had no such inputs.
  fields.optional("varied_inputs", settings.varied_inputs);
  if (Tolerance* tolerance = fields.inlined("rtol", settings.tolerance)) {
    fields.required("rtol", tolerance->relative, kExactFinite);
    fields.required("atol", tolerance->absolute, kExactFinite);
  }
  fields.sparse("probes", settings.probes);
  fields.sparse("explain", settings.explain);
  fields.optional_if(settings.context != ContextKind::none, "context", settings.context);
  fields.optional_if(settings.context != ContextKind::none, "hidden", settings.hidden);
  fields.sparse("all_properties", settings.all_properties);
  fields.sparse("require", settings.required);
  fields.sparse("sanitize", settings.sanitize);
  fields.sparse("under_sanitizer", settings.under_sanitizer);
  fields.sparse("warmup", settings.warmup);
  fields.sparse("iters", settings.iters);
}

static void list_fields(Fields& fields, Shard& shard) {
  if (fields.is_reading()) {  // These calls throw for a number that is out of its range.
    const std::int64_t count = fields.input()["count"].integer(1, kMaxShards);
    fields.input()["index"].integer(1, count);
  }
  fields.required("index", shard.index);
  fields.required("count", shard.count);
  fields.required("sweep", shard.sweep);
}

static void list_fields(Fields& fields, Results& results, Build /*selector*/) {
  fields.optional("version", results.version);
  fields.optional("commit", results.commit);
}

// The header of a file or a journal: all but the rows.
static void list_fields(Fields& fields, Results& results) {
  fields.write_only("schema_version", kSchemaVersion);
  fields.required("complete", results.complete);
  fields.optional("gpubench", results, Build{});
  fields.optional("command", results.command);
  fields.optional("started", results.started);
  fields.optional("tags", results.tags);
  fields.sparse("ci_commit", results.ci_commit);
  fields.sparse("shard", results.shard);
  fields.required("device", results.device);
  fields.required("settings", results.settings);
}

namespace {

// Scores and summaries follow from the rows, so they are never read.
Json score_json(const Score& score) {
  return JsonObject{{"provider", score.provider},
                    {"problems", score.problems},
                    {"not_run", score.not_run},
                    {"inconclusive", score.inconclusive},
                    {"right", score.right},
                    {"right_and_faster", score.right_and_faster},
                    {"share_right", rounded_number(score.share(score.right))},
                    {"share_right_and_faster", rounded_number(score.share(score.right_and_faster))}};
}

Json summary_json(const Summary& summary) {
  JsonObject json = {{"op", summary.op},
                     {"mode", summary.mode},
                     {"dtype", summary.dtype},
                     {"provider", summary.provider},
                     {"cases", summary.cases},
                     {"geomean_speedup", rounded_number(summary.geomean_speedup.value)},
                     {"total_time_speedup", rounded_number(summary.total_time_speedup.value)}};
  if (summary.calls > 0) {
    json.set("calls", summary.calls);
    json.set("total_us", rounded_number(summary.total_us));
  }
  return json;
}

Json setting_json(const std::string& text) {
  if (text == "true" || text == "True" || text == "false" || text == "False") return text.size() == 4;
  if (text == "None") return {};
  const char* end = text.data() + text.size();
  if (std::int64_t whole = 0; std::from_chars(text.data(), end, whole) == std::from_chars_result{end})
    return whole;
  if (double real = 0;
      std::from_chars(text.data(), end, real) == std::from_chars_result{end} && std::isfinite(real))
    return exact_number(real);
  return text;
}

Results read_header(const JsonValue& json) {
  if (!json.is_object() || !json.find("schema_version"))
    json.fail("not gpubench results: it has no schema_version");
  if (const std::int64_t version = json["schema_version"].integer(1); version > kSchemaVersion) {
    json["schema_version"].fail(
        fmt::format("version {} is newer than the {} that this gpubench reads; upgrade gpubench", version,
                    kSchemaVersion));
  }
  return Fields::value_of<Results>(json);
}

class ResultsFile {
 public:
  ResultsFile(std::string_view text, const std::string& source)
      : source_(source), journal_(text.starts_with(kJournalOpening)) {
    SplitJson split = journal_ ? split_lines(text) : split_list(text, "results");
    rows_ = std::move(split.items);
    const JsonDocument rest = parse_rest(std::move(split.rest));
    header = read_header(rest.root());
    if (!journal_ && rest.root()["results"].size() > 0) rest.root()["results"].fail("it is given twice");
  }

  std::size_t row_count() const { return rows_.size(); }
  std::string_view row_text(std::size_t index) const { return rows_[index].text; }

  JsonDocument row(std::size_t index) const {
    return {std::string(rows_[index].text), source_, rows_[index].line,
            journal_ ? "" : fmt::format("results[{}]", index)};
  }

  void require_new(const std::string& id, std::size_t index) {
    if (!ids_.insert(id).second)
      row(index).root()["id"].fail(fmt::format("'{}' is in the file twice", shortened(id)));
  }

  Results header;

 private:
  // A last line with no newline was cut off by the kill.
  static SplitJson split_lines(std::string_view text) {
    std::size_t end = text.find('\n');
    SplitJson split{std::string(text.substr(0, end))};
    for (int line = 2; end != std::string::npos; ++line) {
      const std::size_t start = end + 1;
      end = text.find('\n', start);
      if (end != std::string::npos && end > start)
        split.items.push_back({text.substr(start, end - start), line});
    }
    return split;
  }

  // A lost quote or bracket in a row derails the split. That row's error is then the one to report.
  JsonDocument parse_rest(std::string text) const {
    try {
      return {std::move(text), source_};
    } catch (const UsageError&) {
      for (std::size_t index = 0; index < row_count(); ++index) row(index);
      throw;
    }
  }

  const std::string& source_;
  bool journal_;
  std::vector<JsonPiece> rows_;
  std::unordered_set<std::string> ids_;
};

// It looks at few of a row's keys, and figures_of() must name them all.
RowFigures read_figures(const JsonValue& json) {
  RowFigures row{json["id"].text(), json["status"].named<Status>()};
  Fields(json).read_only("op_digest", row.op_digest);
  if (const std::optional<JsonValue> accuracy = json.find("accuracy")) {
    row.grade = (*accuracy)["grade"].named<Grade>();
    Fields(*accuracy).read_only("conclusive", row.conclusive);
  }
  if (const std::optional<JsonValue> details = json.find("details"))
    Fields(*details).read_only(kTunedFrom, row.tuned_from);
  const std::optional<JsonValue> latency = json.find("latency_us");
  if (row.status != Status::ok || !latency) return row;
  row.latency_us = {.median = positive_number((*latency)["median"]),
                    .ci_low = positive_number((*latency)["ci_low"]),
                    .ci_high = positive_number((*latency)["ci_high"])};
  row.limit_us = positive_number(json["limit_us"]);
  row.too_few_samples = json["samples_us"].size() < kFewestSamplesForInterval;
  if (const std::optional<JsonValue> card = json.find("device_state"))
    row.disturbed = (*card)["other_processes"].integer() > 0 || (*card)["throttle_reasons"].size() > 0;
  return row;
}

RowFigures figures_of(const ResultsFile& file, std::size_t index) {
  static constexpr auto kKeys =
      name_list("id", "status", "op_digest", "accuracy", "grade", "latency_us", "median", "ci_low", "ci_high",
                "limit_us", "samples_us", "device_state", "other_processes", "throttle_reasons", "conclusive",
                "details", "tuned_from");
  try {
    return read_figures(
        JsonDocument(abridged(file.row_text(index), kKeys, kFewestSamplesForInterval), "").root());
  } catch (const UsageError&) {
    return read_figures(file.row(index).root());  // Only the whole row gives the error its right line.
  }
}

}  // namespace

std::string to_json_line(const Settings& settings) { return Fields::object_of(settings).line(); }
std::string to_json_line(const DeviceInfo& device) { return Fields::object_of(device).line(); }

Settings settings_from_json(std::string_view line) {
  return Fields::value_of<Settings>(JsonDocument(std::string(line), "settings").root());
}

DeviceInfo device_from_json(std::string_view line) {
  return Fields::value_of<DeviceInfo>(JsonDocument(std::string(line), "device").root());
}

std::string journal_first_line(const Results& results) {
  JsonObject header = Fields::object_of(results);
  header.set("complete", false);
  return std::string(kJournalOpening) + "," + header.line().substr(1);
}

// A value may hold spaces, as `unsigned int` does.
Json settings_json(const std::string& text) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& word : split(text, ' ')) {
    if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      pairs.emplace_back(word.substr(0, equals), word.substr(equals + 1));
    } else if (!pairs.empty()) {
      pairs.back().second += ' ' + word;
    }
  }
  JsonObject settings;
  for (const auto& [name, value] : pairs) settings.set(name, setting_json(value));
  return settings;
}

std::vector<Json> tuned_json(const std::vector<Row>& rows) {
  constexpr std::string_view kAutotuned = "autotune.";
  std::vector<Json> winners;
  for (const Row& row : rows) {
    const auto tuned_from = row.details.find(kTunedFrom);
    const bool is_variant =
        tuned_from != row.details.end() && row.provider.starts_with(tuned_from->second + '[');
    if (row.status != Status::ok || (is_variant && !row.details.contains(kBestVariant))) continue;
    const std::string& provider = is_variant ? tuned_from->second : row.provider;
    JsonObject kernels;
    bool has_autotuner = false;
    for (const auto& [key, settings] : row.details) {
      if (!key.starts_with(kAutotuned)) continue;
      kernels.set(key.substr(kAutotuned.size()), settings_json(settings));
      has_autotuner = true;
    }
    if (!is_variant && !has_autotuner) continue;
    const std::string variant = row.provider.substr(provider.size());  // in brackets
    JsonObject winner{{"id", row.id()},
                      {"op", row.problem.op},
                      {"mode", row.problem.mode},
                      {"dtype", row.problem.dtype},
                      {"shape", Fields::written(row.problem.shape)},
                      {"provider", provider},
                      {"settings", settings_json(is_variant ? variant.substr(1, variant.size() - 2) : "")},
                      {"autotune", kernels}};
    if (row.timing) winner.set("latency_us", rounded_number(row.timing->latency_us.median));
    winners.emplace_back(winner);
  }
  return winners;
}

std::string to_json(const Results& results) {
  JsonObject json = Fields::object_of(results);
  if (const std::vector<Score> scores = scores_of(results); !scores.empty())
    json.set("scores", json_lines(json_of_each(scores, score_json)));
  json.set("results", json_lines(json_of_each(results.rows, Fields::written<Row>)));
  if (const std::vector<Json> tuned = tuned_json(results.rows); !tuned.empty())
    json.set("tuned", json_lines(tuned));
  json.set("summary", json_lines(json_of_each(summarize(results), summary_json)));
  return json.document();
}

Results parse_results(const std::string& text, const std::string& source) {
  ResultsFile file(text, source);
  Results results = std::move(file.header);
  // No row is shorter than this, so a list of junk cannot reserve more memory than real rows would.
  constexpr std::size_t kShortestRow = 64;
  results.rows.reserve(std::min(file.row_count(), text.size() / kShortestRow));
  for (std::size_t index = 0; index < file.row_count(); ++index)
    file.require_new(results.rows.emplace_back(Fields::value_of<Row>(file.row(index).root())).id(), index);
  return results;
}

Results read_results(const std::filesystem::path& path) {
  return parse_results(read_text_file(path, kLargestResultsFile), path.string());
}

RunFigures parse_figures(const std::string& text, const std::string& source) {
  ResultsFile file(text, source);
  RunFigures run{std::move(file.header)};
  for (std::size_t index = 0; index < file.row_count(); ++index)
    file.require_new(run.rows.emplace_back(figures_of(file, index)).id, index);
  return run;
}

}  // namespace gpubench

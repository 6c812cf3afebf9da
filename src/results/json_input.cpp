#include "core/json_input.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <unordered_set>

#include "core/text_file.h"
#include "results/json.h"

namespace gpubench {
namespace {

constexpr std::int64_t kLargestResultsFile = std::int64_t{2} << 30;

// Sets `field` if the key is there. Only what identifies and judges a row is required.
template <class Field, class Read>
void read_if(const JsonValue& object, std::string_view key, Field& field, Read read) {
  if (const std::optional<JsonValue> value = object.find(key)) field = std::invoke(read, *value);
}

template <class Read>
auto list_of(Read read) {
  return [read](const JsonValue& json) {
    std::vector<std::invoke_result_t<Read, const JsonValue&>> list;
    for (const JsonValue& item : json.items()) list.push_back(std::invoke(read, item));
    return list;
  };
}

std::int64_t count(const JsonValue& json) { return json.integer(); }
int small_count(const JsonValue& json) { return static_cast<int>(json.integer(0, INT32_MAX)); }
Shape shape(const JsonValue& json) { return list_of(count)(json); }
std::vector<std::string> texts(const JsonValue& json) { return list_of(&JsonValue::text)(json); }

double positive(const JsonValue& json) {
  if (json.number() < 1e-12 || json.number() > 1e15)
    json.fail(fmt::format("expected a number from 1e-12 to 1e15, found {}", json.number()));
  return json.number();
}

double any_number(const JsonValue& json) {
  const std::string word = json.is_text() ? json.text() : "";
  if (word == "Infinity" || word == "-Infinity" || word == "NaN") return std::strtod(word.c_str(), nullptr);
  return json.number();
}

std::map<std::string, std::string> text_map(const JsonValue& json) {
  std::map<std::string, std::string> map;
  for (const auto& [key, value] : json.members()) map[key] = value.text();
  return map;
}

Params params(const JsonValue& json) {
  Params values;
  for (const auto& [key, value] : json.members())
    values[key] = value.is_number() ? ParamValue(value.number()) : value.text();
  return values;
}

Case read_case(const JsonValue& json) {
  Case problem{json["op"].text(), json["mode"].named<Mode>(), json["dtype"].named<DType>(),
               shape(json["shape"])};
  if (problem.shape.empty()) json["shape"].fail("expected at least one size");
  read_if(json, "layout", problem.layout, &JsonValue::named<Layout>);
  read_if(json, "params", problem.params, params);
  read_if(json, "row_pad", problem.row_pad, count);
  read_if(json, "offset", problem.offset, count);
  read_if(json, "distribution", problem.inputs.distribution, &JsonValue::named<Distribution>);
  read_if(json, "input_scale", problem.inputs.scale, &JsonValue::number);
  return problem;
}

TensorShape tensor(const JsonValue& json) {
  return {json["name"].text(), json["dtype"].named<DType>(), shape(json["shape"])};
}

Element element(const JsonValue& json) {
  const auto input = [](const JsonValue& item) {
    return std::pair(item["name"].text(), any_number(item["value"]));
  };
  return {json["tensor"].text(), shape(json["index"]), list_of(input)(json["inputs"]),
          any_number(json["expected"]), any_number(json["got"])};
}

Accuracy accuracy(const JsonValue& json) {
  Accuracy read{json["grade"].named<Grade>(), any_number(json["max_ulp"]), any_number(json["max_abs"]),
                any_number(json["max_rel"])};
  read_if(json, "worst", read.worst, element);
  read_if(json, "first_bad", read.first_bad, element);
  return read;
}

Timing timing(const JsonValue& row) {
  const JsonValue latency = row["latency_us"];
  Timing read{{positive(latency["median"]), positive(latency["p20"]), positive(latency["p80"]),
               positive(latency["ci_low"]), positive(latency["ci_high"])}};
  read.samples_us = list_of(positive)(row["samples_us"]);
  read.limit_us = positive(row["limit_us"]);
  read_if(row, "launches_per_sample", read.launches_per_sample, small_count);
  read_if(row, "stop", read.stop, &JsonValue::named<StopReason>);
  return read;
}

Speedup speedup(const JsonValue& json) {
  return {positive(json["value"]), positive(json["ci_low"]), positive(json["ci_high"]),
          json["verdict"].named<Verdict>()};
}

Difference difference(const JsonValue& json) {
  return {count(json["elements"]), any_number(json["max_abs"]), any_number(json["max_rel"])};
}

DeviceState state(const JsonValue& json) {
  return {small_count(json["sm_clock_mhz"]), small_count(json["memory_clock_mhz"]),
          small_count(json["temperature_c"]), texts(json["throttle_reasons"]),
          small_count(json["other_processes"])};
}

Row read_row(const JsonValue& json) {
  Row row{.problem = read_case(json),
          .provider = json["provider"].text(),
          .status = json["status"].named<Status>()};
  const std::string id = json["id"].text();
  if (!id.ends_with("/" + row.provider))
    json["id"].fail(fmt::format("expected it to end with '/{}'", shortened(row.provider)));
  row.case_id = id.substr(0, id.size() - row.provider.size() - 1);
  read_if(json, "message", row.message, &JsonValue::text);
  read_if(json, "warnings", row.warnings, texts);
  read_if(json, "inputs", row.inputs, list_of(tensor));
  read_if(json, "outputs", row.outputs, list_of(tensor));
  read_if(json, "bytes", row.bytes, count);
  read_if(json, "flops", row.flops, count);
  read_if(json, "total_length", row.total_length, count);
  if (row.status == Status::ok && json.find("latency_us")) {
    row.timing = timing(json);
    read_if(json, "speedup", row.speedup, speedup);
  }
  read_if(json, "accuracy", row.accuracy, accuracy);
  read_if(json, "baseline_difference", row.baseline_difference, difference);
  read_if(json, "device_state", row.device_state, state);
  read_if(json, "details", row.details, text_map);
  return row;
}

int capability(const JsonValue& json) {
  const double version = std::strtod(json.text().c_str(), nullptr);
  if (std::isnan(version) || version < 0 || version > 100) json.fail("expected a version such as \"9.0\"");
  return static_cast<int>(std::lround(10 * version));
}

DeviceInfo read_device(const JsonValue& json) {
  DeviceInfo device{{json["kind"].named<DeviceKind>()}, json["name"].text()};
  read_if(json, "index", device.id.index, small_count);
  read_if(json, "driver", device.driver, &JsonValue::text);
  read_if(json, "runtime", device.runtime, &JsonValue::text);
  read_if(json, "compute_capability", device.compute_capability, capability);
  read_if(json, "sm_count", device.sm_count, small_count);
  read_if(json, "l2_bytes", device.l2_bytes, count);
  read_if(json, "memory_bytes", device.memory_bytes, count);
  read_if(json, "sm_clock_mhz", device.sm_clock_mhz, small_count);
  read_if(json, "memory_clock_mhz", device.memory_clock_mhz, small_count);
  read_if(json, "peak_gbps", device.peak_gbps, &JsonValue::number);
  return device;
}

Settings read_settings(const JsonValue& json) {
  Settings settings{json["timer"].named<Timer>(), json["cache"].named<CacheMode>(), json["baseline"].text()};
  read_if(json, "seed", settings.seed, &JsonValue::unsigned_integer);
  read_if(json, "accuracy", settings.accuracy, &JsonValue::named<Grade>);
  read_if(json, "timed", settings.timed, &JsonValue::boolean);
  read_if(json, "full_check", settings.full_check, &JsonValue::boolean);
  read_if(json, "spacer", settings.spacer, &JsonValue::boolean);
  read_if(json, "warmup", settings.warmup, count);
  read_if(json, "iters", settings.iters, count);
  read_if(json, "budget_ms", settings.budget_ms, positive);
  read_if(json, "timeout_s", settings.timeout_s, positive);
  return settings;
}

Shard shard(const JsonValue& json) {
  const auto parts = static_cast<int>(json["count"].integer(1, kMaxShards));
  return {static_cast<int>(json["index"].integer(1, parts)), parts, json["sweep"].text()};
}

Results read_header(const JsonValue& json) {
  if (!json.is_object() || !json.find("schema_version"))
    json.fail("not gpubench results: it has no schema_version");
  if (const std::int64_t version = json["schema_version"].integer(1); version > kSchemaVersion) {
    json["schema_version"].fail(
        fmt::format("version {} is newer than the {} that this gpubench reads; upgrade gpubench", version,
                    kSchemaVersion));
  }
  Results results{.complete = json["complete"].boolean(),
                  .device = read_device(json["device"]),
                  .settings = read_settings(json["settings"])};
  if (const std::optional<JsonValue> tool = json.find("gpubench")) {
    read_if(*tool, "version", results.version, &JsonValue::text);
    read_if(*tool, "commit", results.commit, &JsonValue::text);
  }
  read_if(json, "command", results.command, texts);
  read_if(json, "started", results.started, &JsonValue::text);
  read_if(json, "ci_commit", results.ci_commit, &JsonValue::text);
  read_if(json, "tags", results.tags, text_map);
  read_if(json, "shard", results.shard, shard);
  return results;
}

void add_row(Results& results, std::unordered_set<std::string>& ids, const JsonValue& json) {
  const Row& row = results.rows.emplace_back(read_row(json));
  if (!ids.insert(row.id()).second)
    json["id"].fail(fmt::format("'{}' is in the file twice", shortened(row.id())));
}

// A last line with no newline was cut off by the kill.
Results parse_journal(const std::string& text, const std::string& source) {
  std::size_t end = text.find('\n');
  Results results = read_header(JsonDocument(text.substr(0, end), source).root());
  std::unordered_set<std::string> ids;
  for (int line = 2; end != std::string::npos; ++line) {
    const std::size_t start = end + 1;
    end = text.find('\n', start);
    if (end != std::string::npos && end > start)
      add_row(results, ids, JsonDocument(text.substr(start, end - start), source, line).root());
  }
  return results;
}

}  // namespace

Row row_from_json(std::string_view line) { return read_row(JsonDocument(std::string(line), "row").root()); }

Job job_from_json(std::string_view line) {
  const JsonDocument document(std::string(line), "job");
  const auto provider = [](const JsonValue& json) {
    return ProviderSpec{json["label"].text(), json["source"].text(), texts(json["compiler_flags"])};
  };
  return {read_case(document.root()), list_of(provider)(document.root()["providers"])};
}

Settings settings_from_json(std::string_view line) {
  return read_settings(JsonDocument(std::string(line), "settings").root());
}

DeviceInfo device_from_json(std::string_view line) {
  return read_device(JsonDocument(std::string(line), "device").root());
}

Results parse_results(std::string text, const std::string& source) {
  if (text.starts_with(R"({"journal":true)")) return parse_journal(text, source);
  const JsonDocument document(std::move(text), source);
  Results results = read_header(document.root());
  std::unordered_set<std::string> ids;
  for (const JsonValue& row : document.root()["results"].items()) add_row(results, ids, row);
  return results;
}

Results read_results(const std::filesystem::path& path) {
  return parse_results(read_text_file(path, kLargestResultsFile), path.string());
}

}  // namespace gpubench

#include "plan/spec.h"

#include <fmt/core.h>
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_input.h"
#include "plan/models/model.h"
#include "plan/sweep.h"
#include "plan/values.h"

namespace gpubench {
namespace {

std::string joined_scalars(const JsonValue& json) {
  if (!json.is_array()) return json.scalar_as_text();
  std::vector<std::string> parts;
  for (const JsonValue& item : json.items()) parts.push_back(item.scalar_as_text());
  return join(parts, ",");
}

// As the values would be typed after the flag.
std::vector<std::string> values_of(const OptionInfo& option, const JsonValue& json) {
  std::vector<std::string> values;
  if (json.is_object() && option.value_name.find('=') != std::string_view::npos) {
    for (const auto& [key, value] : json.members()) values.push_back(key + "=" + joined_scalars(value));
    return values;
  }
  if (!json.is_array()) return {json.scalar_as_text()};
  const std::vector<JsonValue> items = json.items();
  if (items.empty() && option.arity != Arity::repeated) json.fail("the list is empty");
  if (items.size() > 1 && (option.arity == Arity::one || option.arity == Arity::flag))
    json.fail("expected one value, found a list");
  const bool shapes = option.name == "shape";
  if (shapes && (items.empty() || items[0].is_number())) return {joined_scalars(json)};
  values.reserve(items.size());
  for (const JsonValue& item : items) values.push_back(shapes ? joined_scalars(item) : item.scalar_as_text());
  return values;
}

std::vector<std::string> valid_keys() {
  std::vector<std::string> keys = {"sweeps", "description"};
  for (const OptionInfo& option : option_table()) {
    if (option.name != "config") keys.emplace_back(option.name);
  }
  return keys;
}

Options read_options(const JsonValue& json, bool top, const std::filesystem::path& folder,
                     const std::string& other_key = "") {
  Options options;
  for (const auto& [key, value] : json.members()) {
    if (key == "description" || (top && (key == "sweeps" || key == "$schema" || key == other_key))) continue;
    if (key == "sweeps") value.fail("sweeps cannot be nested");
    const OptionInfo* option = find_option(key);
    if (option == nullptr || option->name == "config")
      value.fail(unknown_name_message("key", key, valid_keys()));
    if (!top && option->scope != Scope::sweep)
      value.fail("it holds for the whole run, so put it beside \"sweeps\"");
    const std::string name(option->name);
    if (options.find(name) != nullptr) value.fail(fmt::format("{} is given twice", name));
    options.set(name, {values_of(*option, value), value.place(), folder});
  }
  return options;
}

constexpr std::int64_t kMaxSpecBytes = 1 << 20;

Spec read_spec(const std::filesystem::path& path) {
  return parse_spec(read_text_file(path, kMaxSpecBytes), path.string(),
                    path.has_parent_path() ? path.parent_path() : ".");
}

Spec load_preset(const Given& name) {
  std::vector<std::string> names;
  for (const EmbeddedFile& preset : presets()) {
    names.push_back(preset.stem());
    if (canonical_name(names.back()) == canonical_name(name.single()))
      return parse_spec(std::string(preset.text), "preset " + names.back());
  }
  name.fail(unknown_name_message("preset", name.single(), names));
}

// Every sweep gets a copy of what the sweeps share, so a small spec can stand for a great deal.
void require_modest_size(const Spec& spec, const Options& flags, const std::string& origin) {
  constexpr std::size_t kMostMebibytes = 4;
  if (spec.sweeps.size() * (spec.shared.written_bytes() + flags.written_bytes()) <= kMostMebibytes << 20)
    return;
  Given{.origin = origin}.fail(fmt::format(
      "the values that its {} sweeps share, written out in each, are over the limit of {} MiB; a run has at "
      "most {} cases",
      spec.sweeps.size(), kMostMebibytes, kMaxCases));
}

std::vector<Options> sweeps_of(const Spec& spec) {
  if (spec.sweeps.empty()) return {spec.shared};
  std::vector<Options> sweeps;
  sweeps.reserve(spec.sweeps.size());
  for (const Options& sweep : spec.sweeps) sweeps.push_back(spec.shared.overridden_by(sweep));
  return sweeps;
}

// Any name but a built-in op's stays as it is written, and is loaded or refused when the run is planned.
std::vector<std::string> ops_named_by(const Options& sweep, const Catalogue& catalogue) {
  const Given* given = sweep.find("op");
  if (given == nullptr) return {};
  if (names_all_ops(*given)) return op_names(catalogue);
  return names_in(given->entries(), [&](const std::string& name) {
    const Op* op = catalogue.find(name);
    return op != nullptr ? op->info().name : name;
  });
}

void check_trace_options(const Options& sweep) {
  const Given* trace = sweep.find("trace");
  if (const Given* bins = sweep.find("trace-bins"); bins != nullptr && trace == nullptr)
    bins->fail("it needs --trace");
  for (const char* name : {"sizes", "shape", "model"}) {
    if (trace != nullptr && sweep.find(name) != nullptr)
      trace->fail(fmt::format("it gives the shapes, so leave out --{}; --tokens replaces its rows", name));
  }
}

}  // namespace

Spec parse_spec(std::string text, const std::string& source, const std::filesystem::path& folder,
                const std::string& other_key) {
  const JsonDocument document(std::move(text), source);
  document.require_plain_structure();
  const JsonValue root = document.root();
  if (root.find("schema_version") && root.find("results"))
    root.fail("these are results, not a spec; `gpubench report` reads them");
  Spec spec{.shared = read_options(root, true, folder, other_key)};
  if (const auto description = root.find("description")) spec.description = description->text();
  if (const auto sweeps = root.find("sweeps")) {
    for (const JsonValue& sweep : sweeps->items()) spec.sweeps.push_back(read_options(sweep, false, folder));
    if (spec.sweeps.empty()) sweeps->fail("the list is empty");
  }
  return spec;
}

Request read_request(Options flags, const Catalogue& catalogue, const std::optional<Spec>& served) {
  const Given* config_path = flags.find("config");
  Spec config = config_path != nullptr ? read_spec(config_path->single()) : Spec{};
  const std::string origin = served ? "request" : "--config";
  if (served) {
    config.shared = config.shared.overridden_by(std::exchange(flags, {})).overridden_by(served->shared);
    if (!served->sweeps.empty()) config.sweeps = served->sweeps;
  }
  require_modest_size(config, flags, origin);
  const Options chosen = config.shared.overridden_by(flags);
  const Given* preset_name = chosen.find("preset");
  const Spec preset = preset_name != nullptr ? load_preset(*preset_name) : Spec{};
  if (preset_name != nullptr && !preset.sweeps.empty() && !config.sweeps.empty())
    preset_name->fail("both it and the config have \"sweeps\"; use one of them");

  std::set<std::string> preset_ops;
  for (const Options& sweep : sweeps_of(preset))
    std::ranges::copy(ops_named_by(sweep, catalogue), std::inserter(preset_ops, preset_ops.end()));
  const Given* op_choice = chosen.find("op");
  const bool filters = preset_ops.size() > 1 && op_choice != nullptr;

  Request request{preset.shared.overridden_by(chosen)};
  request.lenient = op_choice != nullptr ? names_all_ops(*op_choice) : preset_ops.size() > 1;
  for (const Options& base : sweeps_of(preset)) {
    for (const Options& configured : sweeps_of(config)) {
      Options sweep = base.overridden_by(configured).overridden_by(flags);
      if (filters) {
        std::vector<std::string> kept = ops_named_by(base, catalogue);
        std::erase_if(kept, [wanted = ops_named_by(sweep, catalogue)](const std::string& name) {
          return std::ranges::count(wanted, name) == 0;
        });
        if (kept.empty()) continue;
        sweep.set("op", {kept, op_choice->origin});
      }
      check_trace_options(sweep);
      std::ranges::move(apply_model(sweep, flags, catalogue, request.notices),
                        std::back_inserter(request.sweeps));
      if (request.sweeps.back().find("op") == nullptr && request.sweeps.back().find("trace") == nullptr)
        throw UsageError(
            "--op is required, unless a config, a preset, a model or a trace gives it; see `gpubench list "
            "ops`");
    }
  }
  if (preset_name == nullptr || !filters || request.lenient) return request;
  for (const std::string& name : ops_named_by(chosen, catalogue)) {
    if (!preset_ops.contains(name)) {
      op_choice->fail(fmt::format("preset {} has no {}; it has {}", preset_name->single(), name,
                                  join({preset_ops.begin(), preset_ops.end()}, ", ")));
    }
  }
  return request;
}

}  // namespace gpubench

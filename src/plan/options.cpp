#include "plan/options.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <set>

#include "base/error.h"
#include "base/files.h"

namespace gpubench {
namespace {

template <class Number>
std::optional<Number> parse_all(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::vector<std::string> entries_between(char separator, const Given& given) {
  std::vector<std::string> entries;
  std::set<std::string> seen;
  for (const std::string& value : given.values) {
    const bool bracketed = value.starts_with('[') && value.ends_with(']');  // as Python prints a list
    for (std::string& entry : split(bracketed ? value.substr(1, value.size() - 2) : value, separator)) {
      if (seen.insert(entry).second) entries.push_back(std::move(entry));
    }
  }
  if (entries.empty()) given.fail("it needs at least one value");
  return entries;
}

std::string checked_path(const Given& given, const std::string& absolute) {
  if (!is_utf8(absolute))
    given.fail(fmt::format("the path {} is not UTF-8", shortened(as_utf8(absolute), 200)));
  if (absolute.find('\t') != std::string::npos)
    given.fail(fmt::format("the path {} has a tab; rename it", shortened(absolute, 200)));
  return absolute;
}

}  // namespace

const std::vector<OptionInfo>& option_table() {
  using enum Arity;
  using enum Scope;
  static const std::vector<OptionInfo> table = {
      {"op", "", list, sweep, "A,B",
       "Built-in ops, all (but linear_ ones), your own as FILE.py, a problem file, or a folder of them"},
      {"sizes", "", list, sweep, "D,ROWSxD",
       "Output widths, crossed with --tokens; 4k, 2^12 and 16..4k work too"},
      {"tokens", "", list, sweep, "N,N", "Row counts (1,16,128,1024,4096; on the host 1,16,128)"},
      {"shape", "", repeated, sweep, "ROWS,D", "One whole shape; repeatable"},
      {"dtype", "", list, sweep, "A,B",
       "bf16, fp16, fp32, int32, int64; for your own op, any of PyTorch's (the op's first)"},
      {"providers", "", list, sweep, "[LABEL=]P,...",
       "Built-in names, file.cu[:f], a.cpp+b.cu[:f], file.so, file.py:f, module:f, or a pattern such as "
       "'tries/*.py:f' (fused,naive; for your own op, torch,torch_compile; for an activation file, also "
       "fused; with a hidden size, fused,separate)"},
      {"mode", "", list, sweep, "A,B", "fwd, bwd, fwd_bwd (fwd)"},
      {"layout", "", list, sweep, "A,B", "packed, split (packed)"},
      {"row-pad", "", list, sweep, "N", "Spare elements after each input row (0)"},
      {"offset", "", list, sweep, "N", "Elements between an aligned address and each tensor (0)"},
      {"param", "", repeated, sweep, "K=V,V", "An op's parameter; see `gpubench list ops`"},
      {"workload", "", one, sweep, "FILE", "The cases of a definition's JSON file, one on each line"},
      {"inputs", "", list, sweep, "KIND", "normal, normal:SCALE, zeros (normal)"},
      {"model", "", one, sweep, "FILE", "Take the op and widths from a Hugging Face config.json"},
      {"tp", "", list, sweep, "N", "Divide the model's widths by this tensor parallelism (1)"},
      {"trace", "", repeated, sweep, "FILE",
       "Take the ops, shapes and calls from a PyTorch profiler trace or a CSV; repeatable"},
      {"trace-bins", "", one, sweep, "N",
       "Merge a trace's nearby token counts into at most N for each width"},
      {"config", "", one, run, "FILE", "A JSON sweep spec, whose keys are these flags"},
      {"preset", "", one, run, "NAME", "A built-in spec; see `gpubench list presets`"},
      {"baseline", "", one, run, "LABEL",
       "What speedups are relative to (naive or separate, else torch, else the first provider)"},
      {"device", "", one, run, "DEVICE", "auto, cuda, cuda:N, host (auto)"},
      {"devices", "", list, run, "0,1|all", "Spread the cases over these cards"},
      {"shard", "", one, run, "K/N", "Run part K of N; `gpubench merge` joins the parts"},
      {"timer", "", one, timing, "TIMER", "graph, events, cupti (graph; for problem files, events)"},
      {"cache", "", one, timing, "MODE", "cold, warm (cold)"},
      {"spacer", "", flag, timing, "", "Put an ordinary empty kernel before each launch, and time it too"},
      {"warmup", "", one, timing, "N", "Warm up with this many launches (adaptive)"},
      {"iters", "", one, timing, "N", "Time this many launches (adaptive)"},
      {"budget", "", one, timing, "MS",
       "Sampling time for each provider while its interval stays wide (100; in a context 500)"},
      {"probe", "", list, timing, "A,B", "Also measure these beside the time; see `gpubench list probes`"},
      {"explain", "", flag, timing, "",
       "Say why each row takes as long as it does, and what to try. It needs a GPU to see the kernels"},
      {"context", "", one, timing, "KIND",
       "none, or mlp: time what each launch adds between the two matrix products of a layer (none)"},
      {"hidden", "", one, run, "N",
       "The hidden size for --context mlp, a linear_ op or an activation file (the model's, or 4096)"},
      {"check", "", one, run, "full|given",
       "Also check the hard cases; or check nothing but the given inputs"},
      {"accuracy", "", one, run, "GRADE", "The grade needed to pass: strict, standard, loose (standard)"},
      {"rtol", "", one, run, "X", "Your own relative tolerance, in place of the standard grade's"},
      {"atol", "", one, run, "X", "Your own absolute tolerance"},
      {"require", "", list, run, "A,B",
       "Properties without which a row is wrong: deterministic, batch_invariant, any_strides, own_kernels"},
      {"sanitize", "", flag, run, "",
       "With `check`, also run the small cases under compute-sanitizer's racecheck and initcheck"},
      {"require-all", "", flag, run, "", "Fail if a row is skipped or unsupported"},
      {"timeout", "", one, run, "SECONDS",
       "For one step of a provider; compiling gets ten times as long (60)"},
      {"seed", "", one, run, "N", "Fixes the inputs and the order of samples (0)"},
      {"include", "I", repeated, sweep, "DIR", "An include folder for compiled providers"},
      {"define", "D", repeated, sweep, "NAME[=V]", "A macro for compiled providers"},
      {"compiler-flag", "", repeated, sweep, "ARG",
       "One more compiler argument: --compiler-flag=--use_fast_math"},
      {"tune", "", repeated, sweep, "NAME=A,B",
       "Try every combination of these macros or Python keywords, and name the best"},
      {"python", "", one, run, "PROGRAM",
       "The interpreter for Python providers and ops (the one that pip installed gpubench into, if it has "
       "PyTorch; or else python3)"},
      {"metrics", "", list, run, "A,B", "Table columns: latency, gbps, tflops, limit, speedup, accuracy"},
      {"format", "", one, run, "FORMAT",
       "table, json, jsonl, csv, markdown, html, gbench, github, bencher, pytorch, junit (table)"},
      {"json", "", flag, run, "", "Short for --format json"},
      {"output", "o", repeated, run, "[FORMAT:]PATH", "Also write this file; repeatable"},
      {"tag", "", repeated, run, "K=V", "Recorded in the results"},
      {"dry-run", "", flag, run, "", "List the cases and their memory; run nothing"}};
  return table;
}

const OptionInfo* find_option(std::string_view name) {
  const auto found = std::ranges::find(option_table(), canonical_name(name),
                                       [](const OptionInfo& info) { return canonical_name(info.name); });
  return found == option_table().end() ? nullptr : &*found;
}

void Given::fail(const std::string& cause) const { throw UsageError(origin + ": " + cause); }

std::vector<std::string> Given::entries() const { return entries_between(',', *this); }

std::vector<std::string> Given::entries_with_paths() const {
  Given parted = *this;  // with NUL for each comma that separates
  for (std::string& value : parted.values) {
    for (std::size_t at = 0; at < value.size(); ++at) {
      at = value.find_first_of(",=+ [", at + path_length(std::string_view(value).substr(at)));
      if (at == std::string::npos) break;
      if (value[at] == ',') value[at] = '\0';
    }
  }
  return entries_between('\0', parted);
}

std::size_t Given::path_length(std::string_view text) const {
  constexpr std::size_t kMostSeparators = 8;  // in one path, which keeps a long list quick
  text = text.substr(0, PATH_MAX);
  std::size_t length = 0;
  std::error_code ignored;
  for (std::size_t end = 0, separators = 0; end < text.size() && separators <= kMostSeparators;
       ++separators) {
    end = std::min(text.find_first_of(",:+]", end + 1), text.size());
    if (std::filesystem::exists(path(std::string(text.substr(0, end))), ignored)) length = end;
  }
  return length;
}

std::string Given::single() const {
  const std::vector<std::string> trimmed = values.empty() ? values : split(values.back(), '\0');
  if (trimmed.size() != 1) fail("it needs a value");
  return trimmed[0];
}

bool Given::is_true() const {
  if (single() != "true" && single() != "false")
    fail(fmt::format("'{}' is not true or false", shortened(single())));
  return single() == "true";
}

std::int64_t Given::integer(const std::string& text, std::int64_t least, std::int64_t most) const {
  const std::optional<std::int64_t> value = parse_all<std::int64_t>(text);
  if (!value || *value < least || *value > most)
    fail(fmt::format("'{}' is not a whole number from {} to {}", shortened(text), least, most));
  return *value;
}

double Given::number(const std::string& text, double least, double most) const {
  const std::optional<double> value = parse_all<double>(text);
  if (value && *value >= least && *value <= most) return *value;
  fail(fmt::format("'{}' is not a number from {:g} to {:g}", shortened(text), least, most));
}

std::filesystem::path Given::path(const std::string& text) const {
  std::error_code ignored;
  return !folder.empty() && std::filesystem::exists(folder / text, ignored) ? folder / text
                                                                            : std::filesystem::path(text);
}

std::filesystem::path Given::readable_file(const std::string& text) const {
  const std::filesystem::path file = path(text);
  std::error_code ignored;
  if (access(file.c_str(), R_OK) != 0)
    fail(fmt::format("cannot read {}: {}", shortened(file.string(), 200), errno_text()));
  if (!std::filesystem::is_regular_file(file, ignored))
    fail(fmt::format("{} is not a file", shortened(file.string(), 200)));
  return checked_path(*this, std::filesystem::absolute(file));
}

std::optional<std::string> Given::folder_named(const std::string& text) const {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path(text), ignored)) return std::nullopt;
  return checked_path(*this, (std::filesystem::absolute(path(text)) / "").lexically_normal());
}

const Given* Options::find(const std::string& name) const {
  const auto found = given_.find(name);
  return found == given_.end() ? nullptr : &found->second;
}

const Given& Options::find_or_empty(const std::string& name) const {
  static const Given empty;
  const Given* given = find(name);
  return given != nullptr ? *given : empty;
}

bool Options::is_true(const std::string& name) const {
  return find(name) != nullptr && find(name)->is_true();
}

std::size_t Options::written_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [name, given] : given_) {
    for (const std::string& value : given.values) bytes += value.size() + 1;
  }
  return bytes;
}

Options Options::overridden_by(const Options& later) const {
  // Options that say the same thing in different ways: any later one replaces all earlier ones.
  static const std::vector<std::vector<std::string>> alternatives = {
      {"sizes", "shape", "model", "trace"}, {"device", "devices"}, {"format", "json"}};
  Options merged = *this;
  for (const std::vector<std::string>& names : alternatives) {
    if (std::ranges::none_of(names, [&](const std::string& name) { return later.given_.contains(name); }))
      continue;
    for (const std::string& name : names) merged.given_.erase(name);
  }
  if (later.given_.contains("trace")) merged.given_.erase("tokens");  // A trace gives the rows too.
  for (auto [name, given] : later.given_) {
    // These hold keys of their own, which override one by one.
    if (const Given* earlier = find(name); earlier != nullptr && (name == "param" || name == "tag")) {
      const auto key_of = [](const std::string& value) {
        return canonical_name(value.substr(0, value.find('=')));
      };
      std::set<std::string> own;
      for (const std::string& value : given.values) own.insert(key_of(value));
      for (const std::string& value : earlier->values) {
        if (!own.contains(key_of(value))) given.values.push_back(value);
      }
    }
    merged.given_[name] = std::move(given);
  }
  return merged;
}

}  // namespace gpubench

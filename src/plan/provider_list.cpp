// Expands --providers and --tune into the labelled providers of one op.

#include "plan/sweep.h"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"

namespace gpubench {
namespace {

constexpr std::size_t kMaxVariants = 256;
using Texts = std::vector<std::string>;

Texts compiler_flags(const Options& sweep) {
  Texts flags;
  for (const std::string name : {"include", "define", "compiler-flag"}) {
    const Given& given = sweep.find_or_empty(name);
    for (const std::string& value : given.values) {
      if (value.empty()) given.fail("it needs a value");
      flags.push_back(name == "include"  ? "-I" + std::filesystem::absolute(given.path(value)).string()
                      : name == "define" ? "-D" + value
                                         : value);
    }
  }
  return flags;
}

void refuse_commas_for_nvcc(const Options& sweep) {
  const Given& given = sweep.find_or_empty("include");
  for (const std::string& value : given.values) {
    const std::string folder = given.folder_named(value).value_or("");
    if (folder.find(',') != std::string::npos)
      given.fail(fmt::format("nvcc would split {} at its comma; name a link to it", shortened(folder, 200)));
  }
}

// Each combination is a list of NAME=VALUE. With nothing to tune there is one, which is empty.
std::vector<Texts> tune_combinations(const Given* given,
                                     const std::function<bool(const std::string&)>& takes) {
  std::vector<Texts> combinations = {{}};
  if (given == nullptr) return combinations;
  for (const std::string& text : given->values) {
    const std::size_t equals = text.find('=');
    const Texts name = split(text.substr(0, equals), ' ');
    if (equals == std::string::npos || name.size() != 1)
      given->fail(fmt::format("'{}' is not NAME=VALUE,VALUE", shortened(text)));
    if (!takes(name[0])) continue;
    const Texts values = Given{{text.substr(equals + 1)}, given->origin}.entries();
    if (combinations.size() * values.size() > kMaxVariants)
      given->fail(fmt::format("it is over the limit of {} combinations", kMaxVariants));
    std::vector<Texts> longer;
    for (const Texts& combination : combinations) {
      for (const std::string& value : values)
        longer.emplace_back(combination).push_back(name[0] + "=" + value);
    }
    combinations = std::move(longer);
  }
  return combinations;
}

bool has_parameter(std::string parameters, const std::string& name) {
  if (parameters.find("**") != std::string::npos) return true;
  std::ranges::replace_if(
      parameters, [](char letter) { return std::string_view("(),\r\n\t").find(letter) != std::string::npos; },
      ' ');
  return std::ranges::count(split(parameters, ' '), name) > 0;
}

// A path may hold `=` too. A label holds no `/`, and where both readings find a file, there is a label.
std::size_t end_of_label(const Given& given, const std::string& entry) {
  const std::size_t equals = entry.find('=');
  if (equals >= entry.find('/')) return std::string::npos;
  const bool is_path = given.path_length(entry) > equals && given.path_length(entry.substr(equals + 1)) == 0;
  return is_path ? std::string::npos : equals;
}

// Each entry as its label, if it has one, and its provider.
std::vector<Texts> labelled_entries(const Given& given, ProviderList& list) {
  std::vector<Texts> entries;
  for (const std::string& entry : given.entries_with_paths()) {
    const std::size_t equals = end_of_label(given, entry);
    const Texts sides = equals == std::string::npos
                            ? Texts{entry}
                            : split(entry.substr(0, equals) + '\0' + entry.substr(equals + 1), '\0');
    if (equals != std::string::npos && sides.size() != 2)
      given.fail(fmt::format("'{}' is not LABEL=PROVIDER", shortened(entry)));
    const std::optional<Texts> matches = matches_of(given, sides.back());
    if (!matches) {
      entries.push_back(sides);
      continue;
    }
    if (sides.size() > 1) given.fail(fmt::format("'{}' gives one label to a pattern", shortened(entry)));
    if (matches->empty()) given.fail(fmt::format("no file matches '{}'", shortened(entry)));
    list.has_pattern = true;
    for (const std::string& match : *matches) entries.push_back({match});
  }
  return entries;
}

}  // namespace

std::optional<Texts> matches_of(const Given& given, const std::string& entry) {
  const std::size_t end = std::min(entry.find(':', entry.rfind('/') + 1), entry.size());
  const std::size_t wildcard = entry.find_first_of("*?[", given.path_length(entry));
  if (wildcard >= end) return std::nullopt;
  Texts matches;
  // As with any path, the spec's folder comes first.
  for (const std::filesystem::path& folder : {given.folder, std::filesystem::path()}) {
    const std::string prefix = folder.empty() || entry.starts_with('/') ? "" : folder.string() + "/";
    std::string pattern;
    for (const char letter : prefix) pattern += letter == '/' ? "/" : std::string{'\\', letter};
    glob_t found{};
    if (matches.empty()) glob((pattern + entry.substr(0, end)).c_str(), 0, nullptr, &found);
    for (const std::string path : std::span(found.gl_pathv, found.gl_pathc))
      matches.push_back(path.substr(prefix.size()) + entry.substr(end));
    globfree(&found);
  }
  return matches;
}

void add_provider(std::vector<ProviderSpec>& providers, const ProviderSpec& provider) {
  const auto same_label = std::ranges::find(providers, provider.label, &ProviderSpec::label);
  if (same_label == providers.end()) {
    providers.push_back(provider);
  } else if (*same_label != provider) {
    throw UsageError(
        fmt::format("--providers: two different providers have the label '{}'; write LABEL=PROVIDER",
                    shortened(provider.label)));
  }
}

ProviderList list_providers(const Options& sweep, const OpInfo& op, const FindProvider& find) {
  const Given given = sweep.find("providers") != nullptr ? *sweep.find("providers")
                                                         : Given{{op.default_providers}, "--providers"};
  const Given* tune = sweep.find("tune");
  const Texts flags = compiler_flags(sweep);
  ProviderList list;
  std::vector<std::pair<Texts, ProviderSource>> entries;
  for (const Texts& sides : labelled_entries(given, list))
    entries.emplace_back(sides, find(given, sides.back()));
  const auto declares = [](const ProviderSource& found, const std::string& name) {
    return found.compiled || (found.parameters && has_parameter(*found.parameters, name));
  };
  // A function whose parameters are not known gets the names that no other provider is known to take.
  const auto takes = [&](const ProviderSource& found, const std::string& name) {
    const bool is_unknown = !found.parameters && !found.compiled && !found.built_in && !found.solution &&
                            !found.source.ends_with(".so");
    return is_unknown ? std::ranges::none_of(entries,
                                             [&](const auto& entry) { return declares(entry.second, name); })
                      : declares(found, name);
  };
  tune_combinations(tune, [&](const std::string& name) {
    if (std::ranges::none_of(entries, [&](const auto& entry) { return takes(entry.second, name); }))
      tune->fail(fmt::format(
          "it needs a .cu or .cpp file among --providers, or a Python function with the parameter `{}`",
          shortened(name)));
    return false;
  });
  for (const auto& [sides, source] : entries) {
    const ProviderSource& found = source;
    const std::string label = printable(sides.size() == 1 && found.built_in ? found.source : sides.front());
    if (!found.built_in && !given.folder.empty()) list.code_from_spec.push_back(found.source);
    if (found.solution) list.solutions.push_back(found.source);
    if (found.compiled && found.source.find(".cu") != std::string::npos) refuse_commas_for_nvcc(sweep);
    list.any_compiled = list.any_compiled || found.compiled;
    for (const Texts& macros :
         tune_combinations(tune, [&](const std::string& name) { return takes(found, name); })) {
      ProviderSpec provider{label, found.source, found.compiled ? flags : Texts{}};
      for (const std::string& macro : macros)
        provider.compiler_flags.push_back(found.compiled ? "-D" + macro : macro);
      if (!macros.empty())
        provider.tuned_from = std::exchange(provider.label, fmt::format("{}[{}]", label, join(macros, " ")));
      add_provider(list.providers, provider);
    }
  }
  // These can name a program to run, or change the code that is compiled.
  for (const char* name : {"compiler-flag", "python"}) {
    const Given* option = sweep.find(name);
    if (option != nullptr && !option->folder.empty())
      list.code_from_spec.push_back(fmt::format("--{} {}", name, join(option->values, " ")));
  }
  return list;
}

}  // namespace gpubench

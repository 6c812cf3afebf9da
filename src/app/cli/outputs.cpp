#include "app/cli/outputs.h"

#include <fmt/core.h>
#include <unistd.h>

#include <map>
#include <set>

#include "base/program.h"

namespace gpubench {
namespace {

// By its name or by its extension: `markdown` or `md`.
std::optional<Format> find_format(const std::string& name) {
  const std::optional<Format> named = from_name<Format>(name);
  if (named || name.find_first_of("./") != std::string::npos) return named;
  return format_of_path("file." + name);
}

Format parse_format(const Given& given) {
  if (const std::optional<Format> format = find_format(given.single())) return *format;
  given.fail(unknown_name_message("format", given.single(), all_names<Format>()));
}

// A provider may include or import it, which nothing can tell before the run.
bool is_source_code(const std::filesystem::path& path) {
  static const std::set<std::filesystem::path> extensions = {".c",   ".cc", ".cpp", ".cxx", ".cu",
                                                             ".cuh", ".h",  ".hpp", ".py",  ".so"};
  std::error_code ignored;
  return extensions.contains(path.extension()) && std::filesystem::exists(path, ignored);
}

Target file_target(const Given& given, const std::string& text) {
  const std::size_t colon = text.find(':');
  const std::optional<Format> named =
      colon == std::string::npos ? std::nullopt : find_format(text.substr(0, colon));
  const std::string path = named ? text.substr(colon + 1) : text;
  if (path.empty()) given.fail(fmt::format("'{}' has no path", shortened(text)));
  // A short word before a colon is more likely a misspelt format than part of a name.
  if (!named && colon != std::string::npos && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz") == colon) {
    given.fail(unknown_name_message("format", text.substr(0, colon), all_names<Format>()) +
               "; for a path with a colon, write ./ before it");
  }
  const std::optional<Format> format = named ? named : format_of_path(path);
  if (format) return {path, *format};
  given.fail(fmt::format(
      "the extension of '{}' names no format; use .json, .jsonl, .csv, .md, .html, .xml or .txt, or "
      "write FORMAT:PATH",
      shortened(path, 200)));
}

// --format, --json and `-o FORMAT:-` all choose it, and must agree.
std::optional<Format> printed_format(const Options& options) {
  const Given* given = options.find("format");
  std::optional<Format> format;
  if (given != nullptr) format = parse_format(*given);
  if (options.is_true("json")) {
    if (given != nullptr && format != Format::json)
      given->fail("it contradicts --json; -o writes a second format");
    format = Format::json;
  }
  const Given& outputs = options.find_or_empty("output");
  for (const std::string& text : outputs.values) {
    if (text == "-" || !names_standard_output(text)) continue;
    const Format asked = file_target(outputs, text).format;
    if (format.value_or(asked) != asked)
      outputs.fail(fmt::format("standard output cannot be both {} and {}", name_of(*format), name_of(asked)));
    format = asked;
  }
  return format;
}

}  // namespace

bool names_standard_output(const std::string& output) { return output.substr(output.find(':') + 1) == "-"; }

bool is_colour_terminal(int descriptor) { return isatty(descriptor) == 1 && environment("TERM") != "dumb"; }

std::vector<Target> choose_targets(const Options& options, Format fallback,
                                   const std::vector<std::string>& inputs) {
  std::vector<Target> targets = {{{}, printed_format(options).value_or(fallback)}};
  targets[0].options.colour = is_colour_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty();

  std::error_code ignored;
  std::map<std::filesystem::path, std::optional<Format>> taken;
  for (const std::string& input : inputs)
    taken[std::filesystem::weakly_canonical(std::filesystem::absolute(input, ignored), ignored)];
  const Given& files = options.find_or_empty("output");
  for (const std::string& text : files.values) {
    if (names_standard_output(text)) continue;
    const Target target = file_target(files, text);
    const auto [at, added] = taken.emplace(
        std::filesystem::weakly_canonical(std::filesystem::absolute(target.path), ignored), target.format);
    if (added && is_source_code(at->first))
      files.fail(fmt::format("{} is source code, which would be lost", shortened(target.path.string(), 200)));
    if (added) targets.push_back(target);
    if (at->second == target.format) continue;
    files.fail(fmt::format("{} is {}", shortened(target.path.string(), 200),
                           at->second ? "given for two formats" : "also an input, which would be lost"));
  }

  const Given* metrics = options.find("metrics");
  if (metrics == nullptr) return targets;
  for (const std::string& name : metrics->entries()) {
    for (Target& target : targets) target.options.metrics.push_back(metrics->named<Metric>("metric", name));
  }
  return targets;
}

std::vector<Destination> open_destinations(const std::vector<Target>& targets) {
  std::vector<Destination> destinations;
  destinations.reserve(targets.size());
  for (const Target& target : targets) {
    destinations.push_back(
        {target.open(),
         [target](const Results& results) { return render(results, target.format, target.options); },
         target.format == Format::jsonl && target.path.empty()});
  }
  return destinations;
}

void print(const std::string& text) { Output::standard().write(text); }

}  // namespace gpubench

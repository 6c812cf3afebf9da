#include "cli/outputs.h"

#include <fmt/core.h>
#include <unistd.h>

#include <map>

#include "base/program.h"

namespace gpubench {
namespace {

Target file_target(const Given& given, const std::string& text) {
  const std::size_t colon = text.find(':');
  const std::optional<Format> named =
      colon == std::string::npos ? std::nullopt : from_name<Format>(text.substr(0, colon));
  const std::string path = named ? text.substr(colon + 1) : text;
  if (path.empty()) given.fail(fmt::format("'{}' has no path", shortened(text)));
  // A short word before a colon is a misspelt format, not part of a name.
  if (!named && colon != std::string::npos && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz") == colon) {
    given.fail(unknown_name_message("format", text.substr(0, colon), all_names<Format>()));
  }
  const std::optional<Format> format = named ? named : format_of_path(path);
  if (format) return {path, *format};
  given.fail(
      fmt::format("the extension of '{}' names no format; use .json, .csv, .md, .html, .xml or .txt, or "
                  "write FORMAT:PATH",
                  shortened(path, 200)));
}

}  // namespace

bool is_colour_terminal(int descriptor) { return isatty(descriptor) == 1 && environment("TERM") != "dumb"; }

std::vector<Target> choose_targets(const Options& options, Format fallback,
                                   const std::vector<std::string>& inputs) {
  const Given* format = options.find("format");
  std::vector<Target> targets = {
      {{}, format != nullptr ? format->named<Format>("format", format->single()) : fallback}};
  if (options.is_true("json")) {
    if (format != nullptr && targets[0].format != Format::json)
      format->fail("it contradicts --json; -o writes a second format");
    targets[0].format = Format::json;
  }
  targets[0].options.colour = is_colour_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty();

  std::error_code ignored;
  std::map<std::filesystem::path, std::optional<Format>> taken;
  for (const std::string& input : inputs)
    taken[std::filesystem::weakly_canonical(std::filesystem::absolute(input, ignored), ignored)];
  const Given& files = options.find_or_empty("output");
  for (const std::string& text : files.values) {
    const Target target = file_target(files, text);
    const auto [at, added] = taken.emplace(
        std::filesystem::weakly_canonical(std::filesystem::absolute(target.path), ignored), target.format);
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
    destinations.push_back({target.open(), [target](const Results& results) {
                              return render(results, target.format, target.options);
                            }});
  }
  return destinations;
}

}  // namespace gpubench

#include "app/setup.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "app/version.h"
#include "base/files.h"
#include "base/program.h"
#include "devices/devices.h"
#include "kernels/jit/toolkit.h"
#include "ops/builtin.h"
#include "providers/compiled.h"
#include "providers/kinds.h"

namespace gpubench {
namespace {

constexpr std::int64_t kMostSolutionBytes = 64 << 20;

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

// The place of the last quote of the Python string that starts at `start`.
std::size_t end_of_string(const std::string& code, std::size_t start) {
  std::string quotes(3, code[start]);
  if (code.compare(start, 3, quotes) != 0) quotes.resize(1);
  std::size_t at = start + quotes.size();
  while (at < code.size() && code.compare(at, quotes.size(), quotes) != 0) at += code[at] == '\\' ? 2 : 1;
  return std::min(at + quotes.size(), code.size()) - 1;
}

// What stands between the brackets of a Python file's `def`, without comments and default values.
std::optional<std::string> parameters_in(const std::string& code, const std::string& function) {
  const std::string opening = "\ndef " + function + "(";
  const std::size_t start = ("\n" + code).rfind(opening);
  if (start == std::string::npos) return std::nullopt;
  std::string names;
  bool is_name = true;
  for (std::size_t at = start + opening.size() - 1, depth = 1; at < code.size() && depth > 0; ++at) {
    if (code[at] == '#') at = std::min(code.find('\n', at), code.size() - 1);
    if (code[at] == '"' || code[at] == '\'') at = end_of_string(code, at);
    const char letter = code[at];
    depth += std::string_view("([{").find(letter) != std::string::npos ? 1 : 0;
    depth -= std::string_view(")]}").find(letter) != std::string::npos ? 1 : 0;
    is_name = letter != '=' && letter != ':' && (is_name || (letter == ',' && depth == 1));
    if (is_name) names += letter;
  }
  return names;
}

}  // namespace

std::shared_ptr<Catalogue> make_catalogue(Catalogue::Loader loader) {
  return std::make_shared<Catalogue>(builtin_ops(), std::move(loader));
}

ProviderSource find_provider(const Given& given, const std::string& text) {
  const SourceKind kind = kind_of_source(text).id;
  if (kind == SourceKind::built_in) return {canonical_name(text), true};
  const std::filesystem::path header = text.substr(0, given.path_length(text));
  if (header.extension() == ".cuh" || header.extension() == ".h")
    given.fail(fmt::format("'{}' is a header; name a .cu or .cpp file that includes it", shortened(text)));
  if (const std::optional<std::string> folder = given.folder_named(text))
    return {.source = *folder, .solution = true};
  if (kind == SourceKind::python_module) {
    // gpubench.run puts the parameters of a callable in brackets after its name.
    const std::size_t bracket = text.find('(');
    return {.source = text,
            .parameters = bracket != std::string::npos ? std::optional(text.substr(bracket)) : std::nullopt};
  }
  if (kind == SourceKind::solution) {
    const std::string file = given.readable_file(text);
    if (text.ends_with(".py") &&
        read_text_file(file, kMostSolutionBytes).find("ModelNew") == std::string::npos)
      given.fail(fmt::format("'{0}' names no function, and has no class ModelNew; write {0}:FUNCTION",
                             shortened(text)));
    return {.source = file, .solution = true};
  }
  if (kind == SourceKind::unknown) {
    given.fail(unknown_name_message("provider", text, names_in(builtin_providers(), &BuiltinProvider::name)) +
               ", FILE.cu, FILE.cpp, FILE.so, FILE.py:FUNCTION, MODULE:FUNCTION, SOLUTION.py, SOLUTION.json, "
               "FOLDER");
  }
  SourceParts parts = parts_of_source(text);
  for (std::string& file : parts.files) file = given.readable_file(file);
  ProviderSource found{join(parts.files, "+") + parts.ending, false, kind == SourceKind::compiled};
  if (kind == SourceKind::python_file)
    found.parameters = parameters_in(contents_of(parts.files[0]), parts.ending.substr(1));
  return found;
}

WorkerParts native_worker_parts() {
  const std::shared_ptr<Catalogue> catalogue = make_catalogue();
  const AheadCompiler ahead{[](const AheadBuild& build, Device&) {
                              return kind_of_source(build.provider.source).id == SourceKind::compiled ? 1 : 0;
                            },
                            [](const AheadBuild& build, Device& device) {
                              if (!needs_python(build.provider))
                                compile_only(sources_of(build.provider), build.problem, device);
                              return false;
                            }};
  return {open_device, catalogue,
          [catalogue](const ProviderSpec& spec) { return native_provider(spec, *catalogue); }, ahead};
}

std::vector<std::string> python_worker_for(const std::vector<Job>& jobs, const Options& run) {
  std::vector<ProviderSpec> seen;  // Each is asked once, since that reads its files.
  const auto is_new_python = [&seen](const ProviderSpec& spec) {
    return std::ranges::count(seen, spec) == 0 && needs_python(seen.emplace_back(spec));
  };
  const auto has_python = [&](const Job& job) { return std::ranges::any_of(job.providers, is_new_python); };
  const std::string python = python_program(run);
  if (std::ranges::any_of(jobs, [](const Job& job) { return !job.op->info().built_in(); }))
    return python_worker_with_judge(python);
  if (std::ranges::any_of(jobs, has_python) && find_program(python)) return python_worker(python);
  return {};
}

Sanitizer choose_sanitizer(const std::vector<Job>& jobs, const Options& run) {
  const std::string named = environment(kSanitizerVariable);
  const std::vector<std::string> usual = kernels::nvidia_program_paths("compute-sanitizer");
  const std::vector<std::string> native = {std::filesystem::read_symlink("/proc/self/exe"), kWorkerFlag};
  const std::vector<std::string> python = python_worker_for(jobs, run);
  for (const std::string& candidate : named.empty() ? usual : std::vector{named}) {
    if (const std::optional<std::filesystem::path> program = find_program(candidate))
      return {*program, python.empty() ? native : python};
  }
  return {};
}

Results results_header(const Plan& plan, const Options& run, const std::vector<std::string>& words) {
  Results header{.version = kVersion,
                 .commit = kCommit,
                 .command = words,
                 .started = utc_now(),
                 .shard = plan.shard,
                 .settings = plan.settings};
  for (const char* name : {"GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1",
                           "BUILD_SOURCEVERSION", "GIT_COMMIT"}) {
    if (header.ci_commit.empty()) header.ci_commit = environment(name);
  }
  const Given& tags = run.find_or_empty("tag");
  for (const std::string& tag : tags.values) {
    const std::size_t equals = tag.find('=');
    if (equals == std::string::npos || equals == 0)
      tags.fail(fmt::format("'{}' is not KEY=VALUE", shortened(tag)));
    header.tags[tag.substr(0, equals)] = tag.substr(equals + 1);
  }
  return header;
}

std::string version_line() {
  const std::string architectures = cuda_architectures();
  return fmt::format("gpubench {} (commit {}, {})\n", kVersion, kCommit,
                     architectures.empty() ? "host-only build" : "CUDA architectures " + architectures);
}

void notice(const std::string& text) { write_all(STDERR_FILENO, "gpubench: " + printable(text) + "\n"); }

}  // namespace gpubench

// Runs nvcc or the host's compiler on a user's sources, and caches the libraries by their contents.

#include "providers/compiled.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/program.h"
#include "kernels/jit/jit.h"
#include "kernels/jit/toolkit.h"

namespace gpubench {

const std::vector<EmbeddedFile>& plugin_files();

namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr std::size_t kMostErrorBytes = 8000;

// A folder of this process alone, so that several runs can share a cache.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const fs::path& parent) {
    std::string name = parent / "gpubench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw ProviderError(
          fmt::format("cannot write to {}: {}; set GPUBENCH_CACHE", parent.string(), errno_text()),
          FailureKind::compile);
    path_ = name;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

fs::path cache_folder() {
  if (fs::path folder = kernels::cache_folder(); !folder.empty()) return folder;
  // Not a fixed name under /tmp, where another user could plant a library.
  static const TemporaryFolder for_this_process(fs::temp_directory_path());
  return for_this_process.path();
}

std::optional<fs::path> find_compiler(DeviceKind kind) {
  const bool cuda = kind == DeviceKind::cuda;
  Words candidates = cuda ? kernels::nvidia_program_paths("nvcc") : Words{"c++", "g++", "clang++"};
  candidates.insert(candidates.begin(), environment(cuda ? "CUDACXX" : "CXX"));
  for (const std::string& candidate : candidates) {
    if (std::optional<fs::path> program = find_program(candidate)) return program;
  }
  return std::nullopt;
}

Words compiler_command(const DeviceInfo& device) {
  const bool cuda = device.id.kind == DeviceKind::cuda;
  const std::optional<fs::path> program = find_compiler(device.id.kind);
  if (!program) {
    throw ProviderError(
        cuda ? "there is no nvcc; install the wheel with its extra [nvcc], or set CUDACXX to a toolkit's"
             : "there is no C++ compiler on PATH; set CXX to one",
        FailureKind::compile);
  }
  // Hidden symbols let two versions of a file use the same names.
  if (!cuda) return {*program, "-std=c++17", "-O3", "-shared", "-fPIC", "-fvisibility=hidden"};
  // The `a` targets add the card's own instructions, such as wgmma.
  const std::string target =
      std::to_string(device.compute_capability) + (device.compute_capability >= 90 ? "a" : "");
  Words command = {*program,
                   "-std=c++17",
                   "-O3",
                   "-shared",
                   "-Xcompiler=-fPIC,-fvisibility=hidden",
                   "-Xptxas=-v",
                   "-lineinfo",
                   fmt::format("-gencode=arch=compute_{0},code=sm_{0}", target)};
  // The nvcc of NVIDIA's Python packages looks for its runtime in lib64, which they do not have.
  const fs::path libraries = program->parent_path().parent_path() / "lib";
  if (fs::exists(libraries / "libcudart_static.a")) command.push_back("-L" + libraries.string());
  return command;
}

// The prerequisites in the Makefile rules that a compiler writes for -MD, one a line.
std::string prerequisites_in(const std::string& rules) {
  std::string paths;
  std::string word;
  for (std::size_t at = 0; at <= rules.size(); ++at) {
    const char letter = at < rules.size() ? rules[at] : '\n';
    const bool escape = (letter == '\\' || letter == '$') && at + 1 < rules.size() &&
                        std::string_view(" #$\n").find(rules[at + 1]) != std::string_view::npos;
    if (escape && rules[++at] != '\n') {
      word += rules[at];
    } else if (!escape && letter != ' ' && letter != '\n') {
      word += letter;
    } else if (!word.empty()) {
      // A rule's target ends in a colon, before which nvcc puts a space.
      if (!word.ends_with(':') && rules.compare(at, 2, " :") != 0) paths += word + '\n';
      word.clear();
    }
  }
  return paths;
}

std::string digest_of_files(const std::string& paths) {
  std::string digests;
  for (const std::string& path : split(paths, '\n')) digests += path + digest_of(contents_of(path));
  return digest_of(digests);
}

ProviderError compile_error(const ProgramRun& run) {
  // A later `pip install torch` changes the runtime's headers, and leaves the extra's nvcc as it is.
  const bool mixed = run.output.find("toolkit headers are incompatible") != std::string::npos;
  const std::string hint = mixed ? " (if nvcc came with the extra [nvcc], install that again)" : "";
  return ProviderError("it does not compile" + hint + ":\n" + run.output.substr(0, kMostErrorBytes),
                       FailureKind::compile);
}

// Whether the same files would fail again. A missing header or library may come, and a compiler may have been
// killed or have lacked space, all of which are fatal errors or have no line.
bool is_error_in_source(const std::string& log) {
  const std::size_t at = log.find(": error");
  return at != std::string::npos && at > 0 &&
         std::string_view("0123456789)>").find(log[at - 1]) != std::string::npos &&
         log.find("fatal error") == std::string::npos && log.find("catastrophic") == std::string::npos &&
         log.find("collect2") == std::string::npos;
}

// A compiler that is given several sources writes the rule of the last alone, so each is then asked by
// itself. Objects and libraries among the flags count too.
std::string files_used(const Words& command, const fs::path& rule) {
  Words others = command;
  std::erase_if(others, is_source_file);
  std::string paths = prerequisites_in(contents_of(rule));
  for (const std::string& word : std::span(command).subspan(1)) {
    std::error_code ignored;
    if (fs::is_regular_file(word, ignored)) paths += word + '\n';
    if (!is_source_file(word) || others.size() + 1 == command.size()) continue;
    Words alone = others;
    alone.insert(alone.end(), {word, "-M", "-MF", rule});
    if (const ProgramRun run = run_program(alone); !run.succeeded) throw compile_error(run);
    paths += prerequisites_in(contents_of(rule));
  }
  return paths;
}

// A cache that cannot be written costs the provider, and not the run.
void store(const fs::path& file, const std::string& text) {
  try {
    Output(file).write(text);
  } catch (const MachineError& error) {
    throw ProviderError(std::string(error.what()) + "; set GPUBENCH_CACHE", FailureKind::compile);
  }
}

fs::path write_headers(const fs::path& cache) {
  std::string texts;
  for (const EmbeddedFile& header : plugin_files()) texts += header.text;
  fs::path folder = cache / ("include-" + digest_of(texts));
  fs::create_directories(folder / "gpubench");
  for (const EmbeddedFile& header : plugin_files()) {
    const fs::path file = folder / "gpubench" / header.name;
    if (contents_of(file) != header.text) store(file, std::string(header.text));
  }
  return folder;
}

// What nvcc needs for a source that includes gpubench/adapter.h.
Words default_stream_flags() {
  Words flags;
  for (const std::string& line : split(text_of(plugin_files(), "_default_stream.h"), '\n')) {
    if (line.starts_with("GPUBENCH_WRAP(")) flags.push_back("-Xlinker=--wrap=" + split(line, ',')[1]);
  }
  return flags;
}

// The most registers and spills that ptxas reports for any of the file's kernels.
Details resources_in(const std::string& log) {
  Details details;
  for (const auto& [key, suffix] :
       {std::pair("registers", " registers"), std::pair("spill_bytes", " bytes spill stores")}) {
    long most = -1;
    for (std::size_t at = log.find(suffix); at != std::string::npos; at = log.find(suffix, at + 1)) {
      most = std::max(most, std::strtol(&log[log.rfind(' ', at - 1) + 1], nullptr, 10));
    }
    if (most >= 0) details[key] = std::to_string(most);
  }
  return details;
}

}  // namespace

std::string contents_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

bool is_source_file(const std::string& word) {
  return !word.starts_with('-') && std::ranges::count(Words{".c", ".cc", ".cpp", ".cxx", ".cu"},
                                                      fs::path(word).extension().string()) > 0;
}

fs::path cached_file(const std::string& text, const std::string& extension) {
  fs::path file = cache_folder() / ("adapter-" + digest_of(text) + extension);
  if (contents_of(file) != text) store(file, text);
  return file;
}

Compiled compile_cached(const fs::path& source, const Words& flags, const DeviceInfo& device) {
  const fs::path cache = cache_folder();
  const fs::path headers = write_headers(cache);
  Words command = compiler_command(device);
  const auto compiler_age = fs::last_write_time(command[0]).time_since_epoch().count();
  // The user's flags come last, where libraries must stand and where they override ours.
  command.insert(command.end(), {"-I" + headers.string(), source});
  command.insert(command.end(), flags.begin(), flags.end());
  const std::string key = digest_of(fmt::format("{}\n{}\n{}\n{}\n{}\n{}", join(command, "\n"), compiler_age,
                                                flags.empty() ? "" : fs::current_path().string(),
                                                environment("NVCC_PREPEND_FLAGS"),
                                                environment("NVCC_APPEND_FLAGS"), environment("CPATH")));
  const fs::path used = cache / (key + ".files");
  const auto product = [&] { return cache / (key + digest_of_files(contents_of(used))); };
  fs::path stem = product();
  const auto stored = [&](const char* extension) { return fs::path(stem).concat(extension); };
  if (fs::exists(stored(".error"))) throw ProviderError(contents_of(stored(".error")), FailureKind::compile);

  // A library that has been cut short would crash whoever loads it, and pass for the user's mistake.
  const auto checksum = [](const fs::path& file) { return digest_of(contents_of(file)); };

  if (contents_of(stored(".sum")) != checksum(stored(".so")) + checksum(stored(".log"))) {
    const TemporaryFolder scratch(cache);
    const fs::path rule = scratch.path() / "rule";
    Words sources = command;
    std::erase_if(sources, std::not_fn(is_source_file));
    const std::string before = digest_of_files(join(sources, "\n"));
    Words building = command;
    building.insert(building.end(), {"-MD", "-MF", rule, "-o", scratch.path() / "library.so"});
    const ProgramRun run = run_program(building);
    if (digest_of_files(join(sources, "\n")) != before)
      throw ProviderError("it changed while it was being compiled; run again", FailureKind::compile);
    if (!run.succeeded && !(fs::exists(rule) && is_error_in_source(run.output))) throw compile_error(run);
    store(used, files_used(command, rule));
    stem = product();
    if (!run.succeeded) {
      store(stored(".error"), compile_error(run).what());
      throw compile_error(run);
    }
    store(stored(".log"), run.output);
    store(stored(".sum"), checksum(scratch.path() / "library.so") + digest_of(run.output));
    fs::rename(scratch.path() / "library.so", stored(".so"));
  }
  return {stored(".so"), resources_in(contents_of(stored(".log")))};
}

void require_that_it_compiles(const fs::path& source, const Words& flags, DeviceKind kind) {
  constexpr int kHopper = 90;
  try {
    if (find_compiler(kind)) compile_cached(source, flags, {.id = {kind}, .compute_capability = kHopper});
  } catch (const ProviderError& error) {
    // The card is only a guess, so what the assembler refuses may be right for another.
    if (std::string_view(error.what()).find("\nptxas fatal") == std::string_view::npos) throw;
  }
}

std::vector<std::string> Sources::flags_beside(const std::filesystem::path& file, bool has_adapter) const {
  std::vector<std::string> words(files.begin(), files.end());
  std::erase(words, file.string());
  if (has_adapter && runs_on == DeviceKind::cuda)
    std::ranges::copy(default_stream_flags(), std::back_inserter(words));
  std::ranges::copy(flags, std::back_inserter(words));
  return words;
}

}  // namespace gpubench

// --watch: finds the files of a run, and runs it again when one of them changes.

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "app/cli/planner.h"
#include "base/error.h"
#include "providers/compiled.h"

namespace gpubench {
namespace {

namespace fs = std::filesystem;

// Editors replace files, and network file systems report no events, so it looks at each file in turn.
class WatchedFiles {
 public:
  // A path ends in "/" if the folder was listed, and in "/." if only its existence was tested. Any other
  // folder is left out, since it changes with each temporary file of an editor.
  void add(const std::string& path) {
    if (std::error_code ignored;
        path.ends_with('/') || path.ends_with("/.") || !fs::is_directory(path, ignored))
      stamps_.try_emplace(path, stamp_of(path));
  }

  void add_patterns(const Request& request) {
    providers_.clear();
    for (const Options& sweep : request.sweeps) {
      if (const Given* given = sweep.find("providers")) providers_.push_back(*given);
    }
    matches_ = matches();
  }

  void add_run(const PlannedRun& run) {
    for (const std::string& path : run.inputs) add(path);
    std::set<fs::path> seen;
    for (const Job& job : run.sweep.jobs) {
      for (const ProviderSpec& provider : job.providers) {
        for (const fs::path& file : sources_of(provider).files) {
          if (is_source_file(file)) add_with_headers(file, provider.compiler_flags, seen);
        }
        for (const std::string& flag : provider.compiler_flags) {
          if (is_source_file(flag)) add_with_headers(flag, provider.compiler_flags, seen);
        }
      }
    }
  }

  // Whether an error is about the contents of a file, which an edit may mend.
  bool is_place_of(const std::string& message) const {
    return std::ranges::any_of(stamps_,
                               [&](const auto& file) { return message.starts_with(file.first + ":"); });
  }

  // Returns once a file has changed, and its editor has finished writing.
  void await_change() {
    constexpr int kLookEveryUs = 40'000;
    while (!has_changed()) usleep(kLookEveryUs);
    do {
      usleep(kLookEveryUs);
    } while (has_changed());
  }

 private:
  using Stamp = std::array<std::int64_t, 4>;

  // It leaves out what editors and Python keep beside a file.
  static std::int64_t hash_of_names(const std::string& folder) {
    std::size_t hash = 0;
    std::error_code failed;
    for (fs::directory_iterator at(folder, failed); at != fs::directory_iterator(); at.increment(failed)) {
      const std::string name = at->path().filename();
      if (!name.starts_with('.') && !name.starts_with('#') && !name.ends_with('~') && name != "__pycache__")
        hash += std::hash<std::string>{}(name);
    }
    return static_cast<std::int64_t>(hash);
  }

  static Stamp stamp_of(const std::string& path) {
    struct stat now {};
    stat(path.substr(0, path.size() - (path.ends_with("/.") ? 2 : 0)).c_str(), &now);
    if (path.ends_with("/.")) return {now.st_mode};
    if (path.ends_with('/')) return {now.st_mode, hash_of_names(path)};
    return {static_cast<std::int64_t>(now.st_ino), now.st_size, now.st_ctim.tv_sec, now.st_ctim.tv_nsec};
  }

  // A compiler lists the headers only of a source that compiles, and a broken header is the one to be edited.
  void add_with_headers(const fs::path& file, const std::vector<std::string>& flags,
                        std::set<fs::path>& seen) {
    std::error_code ignored;
    if (!fs::is_regular_file(file, ignored) || !seen.insert(fs::canonical(file, ignored)).second) return;
    add(file);
    std::istringstream text(contents_of(file));
    for (std::string line; std::getline(text, line);) {
      const std::size_t open = line.find_first_of("\"<", line.find("include", line.find('#')));
      if (open == std::string::npos) continue;
      const std::string name = line.substr(open + 1, line.find_first_of("\">", open + 1) - open - 1);
      add_with_headers(file.parent_path() / name, flags, seen);
      for (const std::string& flag : flags) {
        if (flag.starts_with("-I")) add_with_headers(fs::path(flag.substr(2)) / name, flags, seen);
      }
    }
  }

  std::vector<std::optional<std::vector<std::string>>> matches() const {
    std::vector<std::optional<std::vector<std::string>>> all;
    for (const Given& given : providers_) {
      for (const std::string& entry : given.entries_with_paths()) all.push_back(matches_of(given, entry));
    }
    return all;
  }

  bool has_changed() {
    const auto before = std::pair(std::exchange(matches_, matches()), stamps_);
    for (auto& [path, stamp] : stamps_) stamp = stamp_of(path);
    return before.first != matches_ || before.second != stamps_;
  }

  std::map<std::string, Stamp> stamps_;
  std::vector<Given> providers_;
  std::vector<std::optional<std::vector<std::string>>> matches_;  // of each of their entries
};

}  // namespace

int watch(Planner& planner, const std::function<int()>& execute) {
  WatchedFiles files;
  planner.pool.file_read = [&](const std::string& path) { files.add(path); };
  planner.requested = [&](const Request& request) { files.add_patterns(request); };
  planner.planned = [&](const PlannedRun& run) { files.add_run(run); };
  for (bool is_first = true;; is_first = false) {
    try {
      if (const int status = execute(); status > kSignalBase) return status;
    } catch (const UsageError& error) {
      if (is_first && !files.is_place_of(error.what())) throw;
      notice(error.what());
    }
    notice("waiting for a file to change; Ctrl-C ends it");
    files.await_change();
  }
}

}  // namespace gpubench

#include "kernels/jit/toolkit.h"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace gpubench::kernels {
namespace {

using Paths = std::vector<std::string>;

constexpr int kOldestCuda = 12;
constexpr int kNewestKnownCuda = 13;

void append(Paths& paths, const Paths& more) { paths.insert(paths.end(), more.begin(), more.end()); }

// `folder` is taken as it is, whatever characters it has.
Paths files_matching(const std::string& folder, const std::string& pattern) {
  if (folder.empty()) return {};
  std::string escaped;
  for (const char letter : folder) escaped += letter == '/' ? "/" : std::string{'\\', letter};
  glob_t found{};
  Paths paths;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is only so with GLOB_TILDE
  if (glob((escaped + pattern).c_str(), GLOB_BRACE, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// Of the library that has this symbol.
std::string folder_of(const void* symbol) {
  Dl_info library{};
  const bool found = dladdr(symbol, &library) != 0;
  return found ? std::filesystem::path(library.dli_fname).parent_path() : "";
}

// A relative entry would let the working folder supply a library.
Paths absolute_folders_in(const char* variable) {
  Paths folders;
  std::istringstream list(environment(variable));
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.push_back(folder);
  }
  return folders;
}

// The folders that may have a `bin` and a `lib` of NVIDIA's.
Paths installations() {
  Paths folders = {environment("CUDA_HOME"), environment("CUDA_PATH"), "/usr/local/cuda",
                   GPUBENCH_BUILD_TOOLKIT};
  // pip puts NVIDIA's packages beside ours. The wheel's command names those that its Python sees elsewhere.
  append(folders, files_matching(folder_of(reinterpret_cast<void*>(&installations)), "/../nvidia/*"));
  append(folders, absolute_folders_in("GPUBENCH_INSTALLED_NVIDIA"));
  // An active environment, of venv or of conda.
  for (const std::string& programs : absolute_folders_in("PATH"))
    append(folders, files_matching(programs, "/..{/lib/python3*/{site,dist}-packages/nvidia/*,}"));
  return folders;
}

// With no driver, code can still be compiled.
int newest_usable_cuda() {
  auto* get_version = driver_function<int(int*)>("cuDriverGetVersion");
  int version = 0;
  return get_version != nullptr && get_version(&version) == 0 ? version / 1000 : kNewestKnownCuda;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one
  return value != nullptr ? value : "";
}

void load_beside(const void* symbol, const std::string& pattern) {
  for (const std::string& file : files_matching(folder_of(symbol), "/" + pattern))
    dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

void* driver_symbol(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

Paths nvidia_library_paths(const std::string& name) {
  const Paths folders = installations();
  Paths paths;
  for (int cuda = newest_usable_cuda(); cuda >= kOldestCuda; --cuda) {
    const std::string file = "lib" + name + ".so." + std::to_string(cuda);
    // The copy that PyTorch has loaded comes first, since two copies of CUPTI cannot share a process.
    const bool loaded = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
    paths.insert(loaded ? paths.begin() : paths.end(), file);
    for (const std::string& folder : folders)
      append(paths, files_matching(folder, "/{lib64,lib,extras/CUPTI/lib64}/" + file));
  }
  return paths;
}

Paths nvidia_program_paths(const std::string& name) {
  Paths paths = {name};
  for (const std::string& folder : installations()) append(paths, files_matching(folder, "/bin/" + name));
  return paths;
}

}  // namespace gpubench::kernels

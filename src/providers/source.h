#pragma once

#include <string>
#include <vector>

#include "core/catalogue.h"
#include "core/job.h"

namespace gpubench {

enum class SourceKind {
  built_in,
  python_built_in,
  cuda_file,
  cpp_file,
  library,
  python_file,
  python_module,
  unknown
};

// By its spelling alone.
SourceKind kind_of_source(const std::string& source);

bool needs_python(const std::string& source);

// Empty if it names no file.
std::string file_of_source(const std::string& source);

struct BuiltinProvider {
  std::string name;
  std::string summary;
  bool on_host = false;               // all of them run on CUDA
  std::vector<std::string> packages;  // of Python's, which it needs
};

// Those that need no package are written in each family of src/ops, and the others in
// python/gpubench/adapters.
const std::vector<BuiltinProvider>& builtin_providers();

// Resolves any provider that needs no Python. Compiling and loading wait for its first case. The catalogue
// must outlive it.
Provider native_provider(const ProviderSpec& spec, const Catalogue& catalogue);

}  // namespace gpubench

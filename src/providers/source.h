#pragma once

#include <string>
#include <vector>

#include "core/provider.h"
#include "core/settings.h"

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

struct PythonBuiltin {
  std::string name;
  std::string summary;
  std::vector<std::string> packages;
  bool on_host = false;
};

// They are written in python/gpubench/adapters.
const std::vector<PythonBuiltin>& python_builtins();

// Any provider that needs no Python. Compiling and loading wait for its first case.
Provider native_provider(const ProviderSpec& spec);

}  // namespace gpubench

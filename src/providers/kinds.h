// The kinds of provider: how each is written in --providers, and what loads it.

#pragma once

#include <string>
#include <vector>

#include "core/op.h"

namespace gpubench {

enum class SourceKind {
  built_in,
  compiled,
  library,
  python_file,
  python_module,
  solution,  // to a problem file: FILE.py with a ModelNew, FILE.json, or FOLDER/ of those
  unknown
};

// `a.cpp+b.cu:f` has two files, and the ending ":f".
struct SourceParts {
  std::vector<std::string> files;
  std::string ending;
};

struct ProviderKind {
  SourceKind id;
  bool (*matches)(const std::string& source);
  SourceParts (*parts)(const std::string& source);
  Provider (*load)(const ProviderSpec&, const Catalogue&);  // null if Python loads it
  bool compiles_at_first_launch = false;
};

// By the spelling of `source` alone.
const ProviderKind& kind_of_source(const std::string& source);
SourceParts parts_of_source(const std::string& source);

// Whether it is a Python provider, or a PyTorch extension, which its files tell.
bool needs_python(const ProviderSpec& spec);

struct BuiltinProvider {
  std::string name;
  std::string summary;
  bool on_host = false;               // all of them run on CUDA
  std::vector<std::string> packages;  // of Python's, which it needs
};

// Those that need no package are written in each family of src/ops, and the others in
// python/gpubench/_providers/kinds.py.
const std::vector<BuiltinProvider>& builtin_providers();

// Resolves any provider that needs no Python. Compiling and loading wait for its first case. The catalogue
// must outlive it.
Provider native_provider(const ProviderSpec& spec, const Catalogue& catalogue);

// The provider that `load` gives. What it does to the environment, the working folder and the umask is undone
// after each of its steps, and done again before the next. Providers with one `owner` share those changes,
// and keep them for good if its code `stays_loaded`, since that does not start twice.
Provider kept_apart(const std::string& owner, bool stays_loaded, const std::function<Provider()>& load);

// It gives this reason for every case.
Provider unsupported_provider(const std::string& reason);

}  // namespace gpubench

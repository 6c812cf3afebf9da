#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/provider.h"

namespace gpubench {

struct BuiltinProvider {
  std::string name;
  std::string summary;
  bool on_host = false;  // all of them run on CUDA
  Provider provider;     // answers Unsupported on a device that it lacks
};

const std::vector<BuiltinProvider>& builtin_providers();

// By name, in any spelling; null if there is none.
const BuiltinProvider* find_builtin_provider(std::string_view name);

}  // namespace gpubench

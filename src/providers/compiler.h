#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/provider.h"

namespace gpubench {

struct Compiled {
  std::filesystem::path library;
  Details details;  // registers and spills, where the compiler reports them
};

// A plug-in for this device. It is compiled again only if the compiler, the flags, or any file that it is
// made from has changed. Throws ProviderError with the compiler's own lines.
Compiled compile_cached(const std::filesystem::path& source, const std::vector<std::string>& flags,
                        const DeviceInfo& device);

// For a file whose kind of device the run lacks. Throws the same if it has a compiler here, and a fault.
void require_that_it_compiles(const std::filesystem::path& source, const std::vector<std::string>& flags,
                              DeviceKind kind);

}  // namespace gpubench

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/embedded.h"
#include "core/provider.h"

namespace gpubench {

struct Compiled {
  std::filesystem::path library;
  Details details;  // registers and spills, where the compiler reports them
};

// A plug-in for this device. It is compiled again only if the compiler, the flags, the source or a file that
// it includes has changed. Throws ProviderError with the compiler's own lines.
Compiled compile_cached(const std::filesystem::path& source, const std::vector<std::string>& flags,
                        const DeviceInfo& device);

// plugin.h, and the starters of `gpubench new`.
const std::vector<EmbeddedFile>& plugin_files();

}  // namespace gpubench

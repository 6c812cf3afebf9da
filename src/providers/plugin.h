#pragma once

#include <filesystem>

#include "core/provider.h"

namespace gpubench {

// Throws ProviderError if the library does not load or is no plug-in of a known version.
Provider load_plugin(const std::filesystem::path& library, const Details& details);

}  // namespace gpubench

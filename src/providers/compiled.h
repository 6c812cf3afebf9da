// Providers that are compiled from a user's C++ or CUDA sources, and the plug-ins that they become.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/op.h"

namespace gpubench {

// All that a compiled provider is made from.
struct Sources {
  std::vector<std::filesystem::path> files;
  std::string function;  // empty if it names none
  std::vector<std::string> flags;
  DeviceKind runs_on = DeviceKind::host;

  // For compiling one of the files, or an adapter that includes it.
  std::vector<std::string> flags_beside(const std::filesystem::path& file, bool has_adapter) const;
};

Sources sources_of(const ProviderSpec& spec);

struct Compiled {
  std::filesystem::path library;
  Details details;  // registers and spills, where the compiler reports them
};

// Empty if it cannot be read.
std::string contents_of(const std::filesystem::path& path);

// Whether a compiler would take this argument for a source.
bool is_source_file(const std::string& word);

// A file of the cache that holds this text.
std::filesystem::path cached_file(const std::string& text, const std::string& extension);

// A plug-in for this device. It is compiled again only if the compiler, the flags, or any file that it is
// made from has changed. Throws ProviderError with the compiler's own lines.
Compiled compile_cached(const std::filesystem::path& source, const std::vector<std::string>& flags,
                        const DeviceInfo& device);

// For a file that cannot run on this device. If its compiler is installed, its errors are thrown all the
// same.
void require_that_it_compiles(const std::filesystem::path& source, const std::vector<std::string>& flags,
                              DeviceKind kind);

// Throws ProviderError if the library does not load or is no plug-in of a known version.
Provider load_plugin(const std::filesystem::path& library, const Details& details);

// For sources that are no PyTorch extension. If they are no plug-in either, an adapter is written for each
// problem, which calls their launcher or kernel. Compiling waits for the first case.
Provider compiled_provider(const Sources& sources);

// Compiles what that provider would, with the adapter for the problem if one is given, and loads nothing.
void compile_only(const Sources& sources, const Problem* problem, Device& device);

// If the provider is a PyTorch extension's sources, what python/gpubench/_providers needs to know of
// them, as JSON.
std::optional<std::string> describe_extension(const ProviderSpec& spec);

}  // namespace gpubench

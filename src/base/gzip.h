#pragma once

// zlib is loaded when it is first needed: every system has the library, but not its header.
// These throw MachineError where it is missing.

#include <cstdint>
#include <string>
#include <string_view>

namespace gpubench {

inline bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1F\x8B"); }

// It stops soon after `enough_bytes`. Throws UsageError, which starts with `source`, for damaged data.
std::string gunzip(std::string_view bytes, std::int64_t enough_bytes, const std::string& source);

std::string gzip(std::string_view text);

}  // namespace gpubench

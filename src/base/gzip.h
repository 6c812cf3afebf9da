#pragma once

// zlib is loaded when it is first needed: every system has the library, but not its header.
// These throw MachineError where it is missing.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace gpubench {

inline bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1F\x8B"); }

// Reads a file or a pipe piece by piece, and decompresses it if it is gzip.
class GzipReader {
 public:
  GzipReader(const Descriptor& file, std::string source);

  // It is empty at the end, and lasts until the next call. Throws UsageError, which starts with `source`.
  std::string_view next_piece();

 private:
  std::shared_ptr<void> stream_;
  std::string source_;
  std::string piece_;
};

// A file that holds these bytes, and is read from its start.
Descriptor file_in_memory(std::string_view bytes);

// It stops soon after `enough_bytes`. Throws UsageError, which starts with `source`, for damaged data.
std::string gunzip(std::string_view bytes, std::int64_t enough_bytes, const std::string& source);

std::string gzip(std::string_view text);

}  // namespace gpubench

#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace gpubench {

// A file or pipe as UTF-8 with "\n" line ends and no byte-order mark, whichever editor or shell saved it.
// It may be compressed with gzip, and `max_bytes` then holds for the text too.
// Throws UsageError, which starts with the path, if it is unreadable, over `max_bytes`, or not text.
std::string read_text_file(const std::filesystem::path& path, std::int64_t max_bytes);

// The same for bytes that are already in memory. `source` names them in errors.
std::string decode_text(std::string_view bytes, const std::string& source);

bool is_utf8(std::string_view bytes);

// With U+FFFD in place of whatever is not UTF-8.
std::string as_utf8(std::string_view bytes);

// The number, from 1, of the line that holds text[offset].
int line_at(std::string_view text, std::size_t offset);

}  // namespace gpubench

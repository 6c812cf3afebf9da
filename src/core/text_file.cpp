#include "core/text_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "core/error.h"

namespace gpubench {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

enum class Encoding { utf8, utf16_little, utf16_big, utf32 };

// With no byte-order mark, the zero half of the first character, which is ASCII, gives the encoding away.
Encoding encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return Encoding::utf32;
  if (bytes.starts_with("\xFF\xFE")) return Encoding::utf16_little;
  if (bytes.starts_with("\xFE\xFF")) return Encoding::utf16_big;
  if (bytes.size() < 2 || (bytes[0] == 0) == (bytes[1] == 0)) return Encoding::utf8;
  return bytes[0] == 0 ? Encoding::utf16_big : Encoding::utf16_little;
}

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<char32_t, 3> kFirstOfLength = {0x80, 0x800, 0x10000};
  constexpr std::array<char32_t, 4> kLeadBits = {0, 0xC0, 0xE0, 0xF0};
  const auto trailing = std::ranges::upper_bound(kFirstOfLength, code) - kFirstOfLength.begin();
  text += static_cast<char>(kLeadBits[trailing] | (code >> (6 * trailing)));
  for (auto i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

// An unpaired surrogate is passed on, to be refused with its line number when the UTF-8 is checked.
std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& source) {
  if (bytes.size() % 2 != 0) throw UsageError(source + ": the file is UTF-16, and ends inside a character");
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto high = static_cast<unsigned char>(bytes[big_endian ? at : at + 1]);
    return high * 0x100U + static_cast<unsigned char>(bytes[big_endian ? at + 1 : at]);
  };
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 2 < bytes.size() && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code - 0xD800) << 10) + (unit(at) - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

// The bytes in the first character, or 0 if it is NUL or not well-formed UTF-8 (RFC 3629, section 4).
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead == 0 ? 0 : 1;
  const std::size_t length = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

void require_utf8(std::string_view text, const std::string& source) {
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t length = character_length(text.substr(at));
    if (length == 0) {
      throw UsageError(fmt::format("{}:{}: byte 0x{:02X} is not UTF-8 or UTF-16 text; save the file as UTF-8",
                                   source, line_at(text, at), static_cast<unsigned char>(text[at])));
    }
    at += length;
  }
}

// CRLF and a lone CR both become LF.
void unify_line_ends(std::string& text) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
}

std::string limit_text(std::int64_t bytes) {
  constexpr std::int64_t kMebibyte = 1 << 20;
  return bytes % kMebibyte == 0 ? fmt::format("{} MiB", bytes / kMebibyte) : fmt::format("{} bytes", bytes);
}

[[noreturn]] void throw_unreadable(const std::filesystem::path& path) {
  const std::string cause = errno_text();
  throw UsageError(fmt::format("{}: cannot read: {}", path.string(), cause));
}

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

}  // namespace

int line_at(std::string_view text, std::size_t offset) {
  return 1 + static_cast<int>(std::ranges::count(text.substr(0, offset), '\n'));
}

std::string decode_text(std::string bytes, const std::string& source) {
  const Encoding encoding = encoding_of(bytes);
  if (encoding == Encoding::utf32) throw UsageError(source + ": the file is UTF-32; save it as UTF-8");
  std::string text = encoding == Encoding::utf8 ? std::move(bytes)
                                                : from_utf16(bytes, encoding == Encoding::utf16_big, source);
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  unify_line_ends(text);
  require_utf8(text, source);
  return text;
}

// Reads in pieces and counts, because a pipe has no size to ask for and may never end.
std::string read_text_file(const std::filesystem::path& path, std::int64_t max_bytes) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw_unreadable(path);
  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (std::feof(file.get()) == 0) {
    bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw_unreadable(path);
    if (std::ssize(bytes) > max_bytes) {
      throw UsageError(
          fmt::format("{}: the file is over the limit of {}", path.string(), limit_text(max_bytes)));
    }
  }
  return decode_text(std::move(bytes), path.string());
}

}  // namespace gpubench

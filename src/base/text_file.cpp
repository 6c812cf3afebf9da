#include "base/text_file.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/gzip.h"

namespace gpubench {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

// With no byte-order mark, the zero half of the first character, which is ASCII, gives UTF-16 away.
const char* encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xFE\xFF") || (bytes.size() > 1 && bytes[0] == 0)) return "UTF-16BE";
  return bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == 0) ? "UTF-16LE" : "UTF-8";
}

// Converts as much as is well formed, and leaves the rest in `bytes`.
std::string convert_to_utf8(std::string_view& bytes, const char* encoding) {
  std::string text(encoding == "UTF-8"sv ? bytes.size() : bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  bytes.remove_prefix(bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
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

// Such text needs no conversion, which spares a large file its copy.
bool is_plain_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char byte) { return byte > 0 && byte < 0x80; }) &&
         bytes.find('\r') == std::string_view::npos;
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

bool is_utf8(std::string_view bytes) { return as_utf8(bytes) == bytes; }

// The JSON library judges, because iconv accepts code points beyond Unicode's last.
std::string as_utf8(std::string_view bytes) {
  using nlohmann::json;
  if (std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; })) return std::string(bytes);
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
}

std::string decode_text(std::string_view bytes, const std::string& source) {
  std::string text = convert_to_utf8(bytes, encoding_of(bytes));
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  unify_line_ends(text);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos || !bytes.empty()) {
    throw UsageError(fmt::format("{}:{}: byte 0x{:02X} is not UTF-8 or UTF-16 text; save the file as UTF-8",
                                 source, line_at(text, zero),
                                 zero != std::string::npos ? 0 : static_cast<unsigned char>(bytes[0])));
  }
  return text;
}

// Reads in pieces and counts, because a pipe has no size to ask for and may never end.
std::string read_text_file(const std::filesystem::path& path, std::int64_t max_bytes) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw_unreadable(path);
  std::string bytes;
  std::error_code unknown;
  if (const auto size = std::filesystem::file_size(path, unknown); !unknown)
    bytes.reserve(std::min<std::uintmax_t>(size, max_bytes));
  std::array<char, 1 << 16> piece{};
  while (std::feof(file.get()) == 0 && std::ssize(bytes) <= max_bytes) {
    bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw_unreadable(path);
  }
  if (std::ssize(bytes) <= max_bytes && is_gzip(bytes)) bytes = gunzip(bytes, max_bytes, path.string());
  if (std::ssize(bytes) > max_bytes)
    throw UsageError(
        fmt::format("{}: the file is over the limit of {}", path.string(), limit_text(max_bytes)));
  return is_plain_ascii(bytes) ? std::move(bytes) : decode_text(bytes, path.string());
}

}  // namespace gpubench

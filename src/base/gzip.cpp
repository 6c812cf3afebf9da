#include "base/gzip.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/shared_library.h"

namespace gpubench {
namespace {

template <class Result, class... Arguments>
Result call_zlib(const char* name, Arguments... arguments) {
  static const SharedLibrary zlib({"libz.so.1"});
  if (!zlib.loaded()) throw MachineError("gzip files need zlib: " + zlib.error());
  return zlib.find<Result(Arguments...)>(name)(arguments...);
}

}  // namespace

// Only zlib's functions for files are used, because unlike the others they need none of its structures.
Descriptor file_in_memory(std::string_view bytes) {
  Descriptor file(memfd_create("gpubench-gzip", MFD_CLOEXEC));
  if (!file || !write_all(file.get(), bytes)) throw MachineError("cannot hold gzip data: " + errno_text());
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

GzipReader::GzipReader(const Descriptor& file, std::string source)
    : stream_(call_zlib<void*>("gzdopen", dup(file.get()), "rb"),
              [](void* stream) { call_zlib<int>("gzclose", stream); }),
      source_(std::move(source)),
      piece_(1 << 16, '\0') {}

std::string_view GzipReader::next_piece() {
  constexpr int kSystemError = -1;
  const int count =
      call_zlib<int>("gzread", stream_.get(), piece_.data(), static_cast<unsigned>(piece_.size()));
  if (count > 0) return {piece_.data(), static_cast<std::size_t>(count)};
  const std::string cause = errno_text();
  int error = 0;
  call_zlib<const char*>("gzerror", stream_.get(), &error);
  if (error == kSystemError) throw UsageError(source_ + ": cannot read: " + cause);
  if (error != 0 || count < 0) throw UsageError(source_ + ": its gzip data is damaged or cut short");
  return {};
}

std::string gunzip(std::string_view bytes, std::int64_t enough_bytes, const std::string& source) {
  GzipReader reader(file_in_memory(bytes), source);
  std::string text;
  for (std::string_view piece; std::ssize(text) <= enough_bytes && !(piece = reader.next_piece()).empty();)
    text += piece;
  return text;
}

std::string gzip(std::string_view text) {
  const Descriptor file = file_in_memory("");
  void* stream = call_zlib<void*>("gzdopen", dup(file.get()), "wb");
  const auto written = call_zlib<std::size_t>("gzfwrite", text.data(), sizeof(char), text.size(), stream);
  const bool whole = call_zlib<int>("gzclose", stream) == 0 && written == text.size();
  std::string bytes(lseek(file.get(), 0, SEEK_END), '\0');
  if (!whole || pread(file.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    throw MachineError("cannot compress the output: " + errno_text());
  return bytes;
}

}  // namespace gpubench

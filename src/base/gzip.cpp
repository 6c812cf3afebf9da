#include "base/gzip.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "base/descriptor.h"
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

// These of zlib's functions work on files, and unlike the others they need none of its structures.
Descriptor file_in_memory(std::string_view bytes) {
  Descriptor file(memfd_create("gpubench-gzip", MFD_CLOEXEC));
  if (!file || !write_all(file.get(), bytes)) throw MachineError("cannot hold gzip data: " + errno_text());
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

}  // namespace

std::string gunzip(std::string_view bytes, std::int64_t enough_bytes, const std::string& source) {
  void* stream = call_zlib<void*>("gzdopen", dup(file_in_memory(bytes).get()), "rb");
  std::string text;
  std::array<char, 1 << 16> piece{};
  int count = 0;
  do {
    text.append(piece.data(), count);
    count = call_zlib<int>("gzread", stream, piece.data(), static_cast<unsigned>(piece.size()));
  } while (count > 0 && std::ssize(text) <= enough_bytes);
  if (call_zlib<int>("gzclose", stream) != 0 || count < 0)
    throw UsageError(source + ": its gzip data is damaged or cut short");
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

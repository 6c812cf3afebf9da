#include "base/descriptor.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace gpubench {

Descriptor::~Descriptor() {
  const int cause = errno;  // of whatever failure is unwinding
  if (number_ >= 0) close(number_);
  errno = cause;
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // some CI runners hand over a non-blocking pipe
      pollfd room{descriptor, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool LineReader::read_more(int descriptor) {
  std::array<char, 1 << 14> piece{};
  const ssize_t count = read(descriptor, piece.data(), piece.size());
  if (count > 0) pending_.append(piece.data(), count);
  return count > 0 || (count < 0 && errno == EINTR);
}

std::optional<std::string> LineReader::next_line() {
  const std::size_t end = pending_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = pending_.substr(0, end);
  pending_.erase(0, end + 1);
  return line;
}

}  // namespace gpubench

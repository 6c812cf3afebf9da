#include "base/output.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/gzip.h"

namespace gpubench {
namespace {

namespace fs = std::filesystem;

// Also follows a link to a file that does not exist yet.
fs::path follow_links(fs::path path) {
  std::error_code ignored;
  for (int hops = 0; hops < 40 && fs::is_symlink(path, ignored); ++hops)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

fs::path temporary_for(const fs::path& file) {
  return file.parent_path() / fmt::format(".gpubench-{}.tmp", getpid());
}

}  // namespace

Output Output::standard() {
  Output output;
  const int flags = fcntl(STDOUT_FILENO, F_GETFL);
  if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY) output.fail(EBADF);
  return output;
}

Output::Output(const fs::path& path) : name_(path.string()) {
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail(errno);
  if (S_ISDIR(status.st_mode) || !path.has_filename()) fail(EISDIR);
  if (exists && access(path.c_str(), W_OK) != 0) fail(errno);
  // A name such as /dev/stdout stands for an open file, which a rename would cut off from its holder.
  if (exists && (!S_ISREG(status.st_mode) || name_.starts_with("/dev/std") || name_.starts_with("/dev/fd/") ||
                 name_.starts_with("/proc/")))
    return;
  file_ = follow_links(path);
  // Only trying tells: root passes every permission check, even on a read-only or virtual file system.
  const bool creatable =
      static_cast<bool>(Descriptor(open(temporary_for(file_).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)));
  if (!creatable && !exists) fail(errno);
  unlink(temporary_for(file_).c_str());
}

void Output::fail(int cause) const {
  throw MachineError(
      fmt::format("cannot write {}: {}", name_.empty() ? "standard output" : name_, errno_text(cause)));
}

// Returns false if the file can only be rewritten in place: its folder is closed, or it is a mount point.
bool Output::replace_file(std::string_view text) const {
  const fs::path temporary = temporary_for(file_);
  const Descriptor out(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!out && (errno == EACCES || errno == EROFS)) return false;
  struct stat old {};
  if (out && stat(file_.c_str(), &old) == 0) fchmod(out.get(), old.st_mode & ALLPERMS);
  if (out && write_all(out.get(), text) && fsync(out.get()) == 0 &&
      rename(temporary.c_str(), file_.c_str()) == 0)
    return true;
  const int cause = errno;
  unlink(temporary.c_str());
  if (cause != EBUSY) fail(cause);
  return false;
}

void Output::write(std::string_view text) const {
  if (name_.empty()) {
    if (!write_all(STDOUT_FILENO, text)) fail(errno);
    return;
  }
  std::string compressed;
  if (name_.ends_with(".gz")) text = compressed = gzip(text);
  if (!file_.empty() && replace_file(text)) return;
  const Descriptor out(open(name_.c_str(), O_WRONLY | O_CLOEXEC | (file_.empty() ? O_APPEND : O_TRUNC)));
  if (!out || !write_all(out.get(), text)) fail(errno);
}

}  // namespace gpubench

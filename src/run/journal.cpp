#include "run/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace gpubench {

Journal::Journal(const std::filesystem::path& beside) {
  for (int attempt = 1; !beside.empty() && !file_; ++attempt) {
    const std::string name = beside.string() + ".partial" + (attempt > 1 ? std::to_string(attempt) : "");
    file_ = Descriptor(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file_) path_ = name;
    if (!file_ && errno != EEXIST) return;
  }
}

void Journal::append(const std::string& line) {
  if (file_ && !write_all(file_.get(), line + "\n")) file_ = {};
}

void Journal::remove() {
  if (!path_.empty()) unlink(path_.c_str());
  file_ = {};
}

}  // namespace gpubench

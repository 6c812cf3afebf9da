#include "run/journal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

namespace gpubench {
namespace {

bool is_taken(const std::filesystem::path& name) {
  struct stat status {};
  return lstat(name.c_str(), &status) == 0;
}

bool is_name_of(const Descriptor& file, const std::filesystem::path& name) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.get(), &opened) == 0 && lstat(name.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

void Journal::start(const std::filesystem::path& beside, const std::string& first_line) {
  if (beside.empty()) return;
  path_ = beside.string() + ".partial";
  if (is_taken(path_)) {
    int number = 2;
    while (is_taken(path_.string() + std::to_string(number))) ++number;
    earlier_ = path_.string() + std::to_string(number);
    if (std::rename(path_.c_str(), earlier_.c_str()) != 0) path_ = std::exchange(earlier_, {});
  }
  file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  append(first_line);
}

void Journal::add_row(const std::string& line) { rows_ += append(line) ? 1 : 0; }

// Nothing may follow a line that was cut off.
bool Journal::append(const std::string& line) {
  failed_ = failed_ || !write_all(file_.get(), line + "\n");
  return !failed_;
}

void Journal::remove() {
  // Another run with the same output may have taken the name since.
  if (is_name_of(file_, path_)) unlink(path_.c_str());
  if (rows_ == 0 && !earlier_.empty() && !is_taken(path_))
    static_cast<void>(std::rename(earlier_.c_str(), path_.c_str()));
}

}  // namespace gpubench

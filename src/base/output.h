#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace gpubench {

// A place that receives one whole text: a file, standard output, a FIFO or a device.
class Output {
 public:
  // These check that writing will be possible, and change nothing. They throw MachineError.
  static Output standard();
  explicit Output(const std::filesystem::path& path);

  // A file is replaced atomically, through any symbolic link. Throws MachineError, also for a closed pipe.
  // A name that ends in .gz gets the text compressed.
  void write(std::string_view text) const;

  // The regular file that write() replaces; empty for anything else.
  const std::filesystem::path& file() const { return file_; }

 private:
  Output() = default;
  [[noreturn]] void fail(int cause) const;
  bool replace_file(std::string_view text) const;

  std::string name_;  // as the user gave it; empty for standard output
  std::filesystem::path file_;
};

}  // namespace gpubench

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
  void write(std::string_view text) const;

  // The regular file that write() replaces; empty for anything else.
  std::filesystem::path file() const;

 private:
  enum class Kind { descriptor, stream, replaced_file, rewritten_file };

  Output() = default;
  void check_descriptor() const;
  void check_file();
  void write_in_place(std::string_view text) const;
  void replace(std::string_view text) const;

  std::string name_;  // as the user gave it
  std::filesystem::path target_;
  Kind kind_ = Kind::descriptor;
  int descriptor_ = -1;
};

}  // namespace gpubench

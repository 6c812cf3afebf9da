#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace gpubench {

// Owns a file descriptor; -1 is none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Returns false, with errno set, if not all of it could be written.
bool write_all(int descriptor, std::string_view text);

// Splits what arrives on a descriptor into lines.
class LineReader {
 public:
  // Reads once, which may wait. Returns false at the end of the input.
  bool read_more(int descriptor);
  std::optional<std::string> next_line();

 private:
  std::string pending_;
};

}  // namespace gpubench

#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace gpubench {

// A file of the source tree that is compiled in; see cmake/Embed.cmake.
struct EmbeddedFile {
  std::string_view name;
  std::string_view text;

  std::string stem() const { return std::string(name.substr(0, name.rfind('.'))); }
};

// The name must be among them.
inline std::string text_of(const std::vector<EmbeddedFile>& files, std::string_view name) {
  return std::string(std::ranges::find(files, name, &EmbeddedFile::name)->text);
}

}  // namespace gpubench

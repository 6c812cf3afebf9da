#pragma once

#include <filesystem>
#include <string>

#include "base/descriptor.h"

namespace gpubench {

// The finished rows on disk, as FILE.partial, in case the run is killed before it writes FILE.
class Journal {
 public:
  // It never overwrites the journal of an earlier run. If none can be made, it keeps nothing.
  explicit Journal(const std::filesystem::path& beside);

  void append(const std::string& line);
  void remove();

  // Empty if there is no journal, or if a write to it failed.
  std::filesystem::path path() const { return file_ ? path_ : ""; }

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace gpubench

#include "base/error.h"

#include <fmt/core.h>

#include <system_error>

#include "base/names.h"

namespace gpubench {

OutOfMemory out_of_memory(std::int64_t needed_bytes, std::int64_t free_bytes) {
  return OutOfMemory{fmt::format("needs {} of memory, and {} is free",
                                 bytes_to_text(static_cast<double>(needed_bytes)),
                                 bytes_to_text(static_cast<double>(free_bytes)))};
}

std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace gpubench

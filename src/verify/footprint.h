#pragma once

#include <cstdint>

#include "core/case.h"

namespace gpubench {

// The least device memory in which a case can be checked and timed, without its providers' own scratch.
std::int64_t least_memory_bytes(const Case& problem);

}  // namespace gpubench

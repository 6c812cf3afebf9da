#pragma once

#include "core/op.h"

namespace gpubench {

// The ops of every family that CMakeLists.txt lists.
Ops builtin_ops();

}  // namespace gpubench

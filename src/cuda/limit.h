#pragma once

#include "core/device.h"
#include "cuda/runtime.h"

namespace gpubench {

// See Device::move_bytes().
void launch_limit(void* to, const void* from, Traffic traffic, cudaStream_t stream, LimitShape shape);

}  // namespace gpubench

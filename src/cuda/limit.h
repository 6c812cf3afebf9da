#pragma once

#include "core/device.h"
#include "cuda/runtime.h"

namespace gpubench {

// See Device::move_bytes().
void launch_limit(void* to, const void* from, Traffic traffic, cudaStream_t stream, LimitShape shape);

// Fills memory with normally distributed fp32 values.
void fill_with_noise(void* memory, std::int64_t bytes, cudaStream_t stream);

}  // namespace gpubench

#pragma once

// Kernels that stand beside ours in the GPU tests.

#include <cuda_runtime_api.h>

#include <cstdint>

namespace gpubench {

// Lets its dependent start at once, sleeps for 100 µs, and only then writes `value` to every word.
void launch_late_producer(std::uint32_t* words, int count, std::uint32_t value, cudaStream_t stream);

// Spins for this long, launched through the runtime or through the driver.
void launch_spin(int microseconds, bool through_driver, cudaStream_t stream);

}  // namespace gpubench

#pragma once

// How a kernel overlaps its waits: with the kernel before it, with its other loads, and with other blocks.

#include <algorithm>
#include <cstdint>

namespace gpubench::kernels {

// For __launch_bounds__: the blocks that give an SM `wanted` threads, or as many as it can hold.
constexpr int blocks_of_sm(int wanted, int threads) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 800 && __CUDA_ARCH__ != 900 && __CUDA_ARCH__ != 1000 && \
    __CUDA_ARCH__ != 1030
  constexpr int kMostThreads = 1536;
#else
  constexpr int kMostThreads = 2048;
#endif
  return std::min(wanted, kMostThreads) / threads;
}

// Lets the next kernel start, if its launch is dependent.
__device__ __forceinline__ void trigger_dependents() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// What a kernel knows of its dependent launch. With no dependent launch, it is 0.
// Only the blocks that start while the previous kernel runs gain from a prefetch; in later ones it costs.
struct Overlap {
  std::uint32_t early_blocks;

  // Calls prefetch() if that helps, waits until the previous kernel's writes are visible, and lets the next
  // kernel start. Nothing may be loaded or stored before it returns. A trigger before the wait would let a
  // whole series of small kernels onto the card at once, which with a warm cache is slower than no overlap.
  template <class Prefetch>
  __device__ __forceinline__ void begin(const Prefetch& prefetch) const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    if (early_blocks == 0) return;
    if (blockIdx.x < early_blocks) prefetch();
    asm volatile("griddepcontrol.wait;" ::: "memory");
    trigger_dependents();
#else
    static_cast<void>(prefetch);
#endif
  }
};

// L2 is the point of coherence, so a line fetched too early is still updated by its writer.
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// ptxas saves registers by issuing a later load only after the first have been used, and the thread then
// waits for memory twice. It moves no load past a loop, even this one, which never runs.
__device__ __forceinline__ void keep_loads_together() {
#pragma unroll 1
  for (unsigned i = 1; i < blockDim.y; ++i) __nanosleep(0);
}

}  // namespace gpubench::kernels

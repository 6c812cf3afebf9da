#pragma once

// Every instruction before its loads adds to a small case's time, so the block's size is a constant, and a
// plain launch has no code for the options of a Launch.

#include "kernels/elementwise/aligned.h"
#include "kernels/elementwise/cache_hints.cuh"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

template <class Pass, int kPerThread, bool kWithOptions>
__global__ void aligned_kernel(const __grid_constant__ AlignedItems<typename Pass::Shape> items,
                               Overlap overlap) {
  using Shape = typename Pass::Shape;
  constexpr bool kTakesHints = kWithOptions && Shape::kColumns > 1;
  // Behind a branch, a second column's loads can end up after the first one's arithmetic. So a thread with no
  // second column loads its first again.
  constexpr bool kLoadsAlways = Shape::kColumns == 1 && kPerThread > 1;
  const std::uint32_t first = blockIdx.x * (kPerThread * kAlignedThreads) + threadIdx.x;
  if (first >= items.count) return;
  const auto for_each_item = [&](const auto& use) {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const std::uint32_t index = first + k * kAlignedThreads;
      if (k == 0 || index < items.count) use(index, k);
    }
  };
  typename AlignedItems<Shape>::Sources from[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const std::uint32_t index = first + k * kAlignedThreads;
    from[k] = items.sources(kLoadsAlways && index >= items.count ? first : index);
  }
  if constexpr (kWithOptions) {
    overlap.begin([&] {
      for_each_item([&](std::uint32_t /*index*/, int k) {
#pragma unroll
        for (const char* address : from[k].address) prefetch_to_l2(address);
      });
    });
  }
  Vector in[kPerThread][Shape::kInputs];
  if constexpr (kLoadsAlways) {
    static_for<kPerThread>([&](auto k) { from[k].fetch(in[k]); });
  } else {
    for_each_item([&](std::uint32_t /*index*/, int k) { from[k].fetch(in[k]); });
  }
  if constexpr (kPerThread * Shape::kInputs > 2) keep_loads_together();
  for_each_item([&](std::uint32_t index, int k) {
    Vector out[Shape::kOutputs];
    Pass::apply(in[k], out, items.parameters);
    if (!kTakesHints || !items.keep_output) return items.store(index, out);
    static_for<Shape::kOutputs>(
        [&](auto i) { store_to_keep<Shape::output_bytes(i)>(items.output_address(index, i), out[i]); });
  });
  if (!kTakesHints || !items.discard_input) return;
  __syncwarp();
  for_each_item([&](std::uint32_t /*index*/, int k) {
#pragma unroll
    for (const char* address : from[k].address) {
      if (misalignment<kCacheLineBytes>(address) == 0) discard_line(address);
    }
  });
}

// For a plain launch whose tensors nearly fill L2.
template <class Pass>
__global__ void looping_kernel(const __grid_constant__ AlignedItems<typename Pass::Shape> items,
                               Overlap /*overlap*/) {
#pragma unroll 1
  for (std::uint32_t index = blockIdx.x * kLoopingThreads + threadIdx.x; index < items.count;
       index += gridDim.x * kLoopingThreads) {
    Vector in[Pass::Shape::kInputs];
    Vector out[Pass::Shape::kOutputs];
    items.sources(index).fetch(in);
    Pass::apply(in, out, items.parameters);
    items.store(index, out);
  }
}

}  // namespace gpubench::kernels

#pragma once

// Every instruction before its loads adds to a small case's time, so the block's size is a constant, and a
// plain launch has no code for a dependent one.

#include "kernels/elementwise/launches.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

template <class Pass, int kPerThread, bool kDependent>
__global__ void aligned_kernel(const __grid_constant__ AlignedItems<Pass> items, Overlap overlap) {
  const std::uint32_t first = blockIdx.x * (kPerThread * kAlignedThreads) + threadIdx.x;
  if (first >= items.count) return;
  const auto for_each_item = [&](const auto& use) {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const std::uint32_t index = first + k * kAlignedThreads;
      if (k == 0 || index < items.count) use(index, k);
    }
  };
  typename AlignedItems<Pass>::Sources from[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) from[k] = items.sources(first + k * kAlignedThreads);
  if constexpr (kDependent) {
    overlap.begin([&] {
      for_each_item([&](std::uint32_t /*index*/, int k) {
#pragma unroll
        for (const char* address : from[k].address) prefetch_to_l2(address);
      });
    });
  }
  Vector in[kPerThread][Pass::kInputs];
  for_each_item([&](std::uint32_t /*index*/, int k) { from[k].fetch(in[k]); });
  if constexpr (kPerThread * Pass::kInputs > 2) keep_loads_together();
  for_each_item([&](std::uint32_t index, int k) { items.finish(index, in[k]); });
}

template <class Pass>
Status launch_items(const AlignedItems<Pass>& items, const Card& card, Launch launch) {
  const auto launch_with = [&]<int kPerThread>(std::integral_constant<int, kPerThread>) {
    return launch_kernel(
        launch.dependent ? aligned_kernel<Pass, kPerThread, true> : aligned_kernel<Pass, kPerThread, false>,
        card, {divide_up(items.count, kPerThread * kAlignedThreads), kAlignedThreads}, launch, items);
  };
  if constexpr (most_items_per_thread(item_bytes<Pass>(), false) == 2) {
    if (exceeds_one_wave(card, items.count)) return launch_with(std::integral_constant<int, 2>{});
  }
  return launch_with(std::integral_constant<int, 1>{});
}

}  // namespace gpubench::kernels

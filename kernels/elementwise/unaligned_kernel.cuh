#pragma once

#include "kernels/elementwise/items.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

// A shifted item stores part of the one before it. Lane 0 recomputes the previous warp's last item for lane
// 1 and stores nothing, so no vector is split between warps.
constexpr int kShiftedItemsPerWarp = kWarp - 1;

template <class Pass, class Item, int kPerThread>
__global__ void unaligned_kernel(Overlap overlap, const __grid_constant__ Items<typename Pass::Shape> items) {
  using Shape = typename Pass::Shape;
  const std::uint32_t lane = threadIdx.x % kWarp;
  Item item[kPerThread];
  std::uint32_t index[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const std::uint32_t thread = (blockIdx.x * kPerThread + k) * blockDim.x + threadIdx.x;
    index[k] = Item::kShifted ? max(thread - thread / kWarp, 1U) - 1 : thread;
    item[k].locate(items, index[k]);
  }
  const auto for_each_item = [&](const auto& use) {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (index[k] < items.count) use(item[k]);
    }
  };
  const auto prefetch = [&] {
    for_each_item([&](const Item& one) {
#pragma unroll
      for (int i = 0; i < Shape::kInputs; ++i) prefetch_to_l2(one.input_address(items, i));
    });
  };
  overlap.begin(prefetch);

  if constexpr (!Item::kShifted) {
    // With no branch round them, the gate's arithmetic can start before the other load arrives. Three loads
    // need the branch, or the assembler delays the last one to save registers.
    if (Shape::kInputs < 3 && index[0] >= items.count) return;
    for_each_item([&](Item& one) { one.fetch(items); });
  } else if (__all_sync(~0U, index[kPerThread - 1] < items.clear_count)) {
    // The whole warp takes one path, or it would wait for memory twice.
#pragma unroll
    for (Item& one : item) one.fetch(items);
  } else {
    prefetch();
    for_each_item([&](Item& one) { one.fetch_pieces(items); });
  }

#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    if (!Item::kShifted && index[k] >= items.count) return;
    Vector out[Shape::kOutputs];
    Vector previous[Shape::kOutputs];
    item[k].compute(Pass{}, items, out);
    if constexpr (Item::kShifted) {
#pragma unroll
      for (int i = 0; i < Shape::kOutputs; ++i) {
#pragma unroll
        for (int w = 0; w < Shape::output_bytes(i) / 4; ++w)
          previous[i].word[w] = __shfl_up_sync(~0U, out[i].word[w], 1);
      }
      if (index[k] >= items.count || lane == 0) continue;
    }
    item[k].store(items, previous, out);
  }
}

}  // namespace gpubench::kernels

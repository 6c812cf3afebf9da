#pragma once

#include "kernels/elementwise/items.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

// A shifted item stores part of the one before it. Lane 0 recomputes the previous warp's last item for lane
// 1 and stores nothing, so no vector is split between warps.
constexpr int kShiftedItemsPerWarp = kWarp - 1;

template <class Pass, class Item, int kPerThread>
__global__ void elementwise_kernel(Overlap overlap, const __grid_constant__ Items<Pass> items) {
  const std::uint32_t lane = threadIdx.x % kWarp;
  Item item[kPerThread];
  bool active[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const std::uint32_t thread = (blockIdx.x * kPerThread + k) * blockDim.x + threadIdx.x;
    const std::uint32_t index = Item::kShifted ? thread / kWarp * kShiftedItemsPerWarp + lane - 1 : thread;
    active[k] = index < items.count;
    item[k].place = items.per_row.divide(index);
  }
  overlap.begin([&] {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (!active[k] || !item[k].has_input(items)) continue;
#pragma unroll
      for (int i = 0; i < Pass::kInputs; ++i) prefetch_to_l2(item[k].address(items, i));
    }
  });
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    if (active[k]) item[k].fetch(items);
  }
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    if (!Item::kShifted && !active[k]) return;
    Vector out[Pass::kOutputs];
    Vector previous[Pass::kOutputs];
    item[k].compute(items, out);
    if constexpr (Item::kShifted) {
#pragma unroll
      for (int i = 0; i < Pass::kOutputs; ++i) {
#pragma unroll
        for (int w = 0; w < Pass::output_bytes(i) / 4; ++w)
          previous[i].word[w] = __shfl_up_sync(~0U, out[i].word[w], 1);
      }
      if (!active[k] || lane == 0) continue;
    }
    item[k].store(items, previous, out);
  }
}

template <class Pass>
constexpr int input_bytes_per_item() {
  int bytes = 0;
  for (int i = 0; i < Pass::kInputs; ++i) bytes += Pass::input_bytes(i);
  return bytes;
}

template <class Pass, class Item>
Status launch_items(const Items<Pass>& items, const Card& card, Launch launch) {
  constexpr int kInputBytes = input_bytes_per_item<Pass>();
  ElementwiseTuning tuning = tune_elementwise(card, items.count, kInputBytes);
  auto* kernel = elementwise_kernel<Pass, Item, 1>;
  if constexpr (kInputBytes < 32) {
    if (tuning.items_per_thread == 2) kernel = elementwise_kernel<Pass, Item, 2>;
  } else {
    tuning.items_per_thread = 1;
  }
  const int per_block =
      tuning.threads / kWarp * (Item::kShifted ? kShiftedItemsPerWarp : kWarp) * tuning.items_per_thread;
  return launch_kernel(kernel, card, {divide_up(items.count, per_block), tuning.threads}, launch, items);
}

struct RunOnGpu {
  Launch launch;

  template <class Pass>
  Status operator()(const Work<Pass>& work) const {
    const Card card = current_card();
    Status status = Status::ok;
    for_each_launch(work, kMaxItemsPerLaunch, [&](const Items<Pass>& items, bool aligned) {
      if (status != Status::ok) return;
      status = aligned ? launch_items<Pass, AlignedItem<Pass>>(items, card, launch)
                       : launch_items<Pass, ShiftedItem<Pass>>(items, card, launch);
    });
    return status;
  }
};

}  // namespace gpubench::kernels

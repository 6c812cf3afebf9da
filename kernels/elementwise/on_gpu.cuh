#pragma once

#include "kernels/elementwise/aligned_kernel.cuh"
#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/unaligned_kernel.cuh"

namespace gpubench::kernels {

struct RunOnGpu {
  Launch launch;

  template <class Pass>
  static Status aligned(const Items<AnyShape>& items, const Card& card, Launch launch) {
    using Shape = typename Pass::Shape;
    constexpr int kMost = most_items_per_thread(kItemShape<Shape>.bytes(), false);
    const int per_thread = exceeds_one_wave(card, items.count) ? kMost : 1;
    auto* plain = per_thread == 1 ? aligned_kernel<Pass, 1, false> : aligned_kernel<Pass, kMost, false>;
    auto* dependent = per_thread == 1 ? aligned_kernel<Pass, 1, true> : aligned_kernel<Pass, kMost, true>;
    return launch_kernel(launch.dependent ? dependent : plain, card,
                         {divide_up(items.count, per_thread * kAlignedThreads), kAlignedThreads}, launch,
                         AlignedItems<Shape>(items));
  }

  template <class Pass, class Item>
  static Status unaligned(const Items<AnyShape>& items, const Card& card, Launch launch) {
    using Shape = typename Pass::Shape;
    constexpr ItemBytes kBytes = kItemShape<Shape>.bytes();
    constexpr int kMost = Item::kShifted ? most_items_per_thread(kBytes, true) : 1;
    const ElementwiseTuning tuning = tune_elementwise(card, items.count, kBytes, kMost);
    auto* kernel =
        tuning.items_per_thread == 1 ? unaligned_kernel<Pass, Item, 1> : unaligned_kernel<Pass, Item, kMost>;
    const int per_block =
        tuning.threads / kWarp * (Item::kShifted ? kShiftedItemsPerWarp : kWarp) * tuning.items_per_thread;
    return launch_kernel(kernel, card, {divide_up(items.count, per_block), tuning.threads}, launch,
                         trimmed<Shape>(items));
  }

  Status operator()(const Work& work, const Launchers& launchers) const {
    return launch_work(work, launchers, current_card(), kMaxItemsPerLaunch, launch);
  }
};

}  // namespace gpubench::kernels

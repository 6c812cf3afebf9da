#pragma once

#include "kernels/elementwise/aligned_kernel.cuh"
#include "kernels/elementwise/unaligned_kernel.cuh"

namespace gpubench::kernels {

struct RunOnGpu {
  Launch launch;

  template <class Pass>
  Status operator()(const Work<Pass>& work) const {
    const Card card = current_card();
    Status status = Status::ok;
    for_each_launch(work, card, kMaxItemsPerLaunch, [&](const auto& items, auto... item) {
      if (status == Status::ok) status = launch_items(items, item..., card, launch);
    });
    return status;
  }
};

}  // namespace gpubench::kernels

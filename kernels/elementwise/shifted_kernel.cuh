#pragma once

#include "kernels/elementwise/shifted.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

template <class Pass, class Shifted = ShiftedItems<typename Pass::Shape>>
__global__ void __launch_bounds__(kShiftedThreads,
                                  blocks_of_sm(resident_shifted_threads(Pass::Shape::kCarries),
                                               kShiftedThreads))
    shifted_kernel(const __grid_constant__ Shifted items, Overlap overlap) {
  using Shape = typename Pass::Shape;
  constexpr int kPerThread = Shifted::kPerThread;
  std::uint32_t first = (blockIdx.x + 1 - items.first_plain_block) * Shifted::kPerBlock + threadIdx.x;
  bool at_edge = false;
  if (blockIdx.x < items.first_plain_block) {
    first = items.first_item_of(blockIdx.x) + threadIdx.x;
    at_edge = blockIdx.x < items.edge_blocks;
    overlap.begin([&] {
      for (int i = 0; i < Shape::kInputs && !at_edge; ++i)
        prefetch_to_l2(items.input[i] + items.input_offset(items.place_of(first), i));
    });
  }
  typename Shifted::Place place[kPerThread];
  static_for<kPerThread>([&](auto k) { place[k] = items.place_of(first + k * kShiftedThreads); });
  typename Shifted::Loads loads[kPerThread];
  if (!at_edge) {
    static_for<kPerThread>([&](auto k) { items.fetch(place[k], loads[k]); });
  } else {
    static_for<kPerThread>([&](auto k) { items.fetch_pieces(place[k], loads[k]); });
  }

  static_for<kPerThread>([&](auto k) {
    Vector in[Shape::kInputs];
    Vector out[Shape::kOutputs];
    Vector previous[Shape::kOutputs];
    loads[k].values(in);
    Pass::apply(in, out, items.parameters);
    if constexpr (Shape::kCarries) {
      static_assert(kPerThread == 1);
      __shared__ __align__(16) Vector handed_on[kShiftedThreads + 1];
      if (items.carries) {
        handed_on[threadIdx.x + 1] = out[Shifted::kFirstCarried];
        __syncthreads();
        previous[Shifted::kFirstCarried] = handed_on[threadIdx.x];
      }
    }
    items.store(place[k], previous, out, threadIdx.x == 0, threadIdx.x == kShiftedThreads - 1);
  });
}

}  // namespace gpubench::kernels

#include "kernels/elementwise/aligned_kernel.cuh"
#include "kernels/elementwise/dispatch.h"
#include "kernels/elementwise/shifted_kernel.cuh"

namespace gpubench::kernels {
namespace {

// Inlined, these two would be compiled for each pass rather than for each shape.
template <class Shape>
[[gnu::noinline]] Status launch_aligned(void (*kernel)(AlignedItems<Shape>, Overlap), int per_thread,
                                        const Items& items, const Card& card, Launch launch) {
  AlignedItems<Shape> aligned(items);
  aligned.keep_output = launch.keep_output;
  aligned.discard_input = launch.discard_input && aligned.reads_whole_lines(items.per_row);
  const std::uint32_t blocks = divide_up(aligned.count, per_thread * kAlignedThreads);
  return launch_kernel(kernel, card,
                       {launch.keep_output ? blocks_between_products(card, blocks) : blocks, kAlignedThreads},
                       launch, aligned);
}

template <class Shifted>
[[gnu::noinline]] Status launch_shifted(void (*kernel)(Shifted, Overlap), const Items& items,
                                        const Card& card, Launch launch) {
  Shifted shifted(items);
  if (launch.dependent) shifted.first_plain_block = shifted.blocks;
  return launch_kernel(kernel, card, {shifted.blocks, kShiftedThreads}, launch, shifted);
}

// A looping grid overlaps less of its arithmetic with its loads, so only the lightest gate has one.
template <class Pass>
constexpr bool kMayLoop = false;
template <class Number>
constexpr bool
    kMayLoop<ForwardPass<ops::silu_and_mul::Math, ops::silu_and_mul::Multiplier, Number, Feed::apart>> = true;

struct RunOnGpu {
  Launch launch;

  template <class Pass>
  static Status aligned(const Items& items, const Card& card, Launch launch) {
    using Shape = typename Pass::Shape;
    constexpr int kMost = most_aligned_items_per_thread(Shape::kBytes, Shape::kColumns);
    const int per_thread = suits_most_items(card, items.rows * items.per_row, Shape::kColumns) ? kMost : 1;
    const bool with_options = launch.dependent || launch.keep_output || launch.discard_input;
    if constexpr (kMayLoop<Pass>) {
      const AlignedItems<Shape> aligned(items);
      if (!with_options &&
          suits_looping(card, std::int64_t{aligned.count} * (Shape::kBytes.read + Shape::kBytes.written))) {
        const auto wave = static_cast<std::uint32_t>(card.resident_threads() / kLoopingThreads);
        return launch_kernel(looping_kernel<Pass>, card, {wave, kLoopingThreads}, launch, aligned);
      }
    }
    auto* plain = per_thread == 1 ? aligned_kernel<Pass, 1, false> : aligned_kernel<Pass, kMost, false>;
    auto* other = per_thread == 1 ? aligned_kernel<Pass, 1, true> : aligned_kernel<Pass, kMost, true>;
    return launch_aligned<Shape>(with_options ? other : plain, per_thread, items, card, launch);
  }

  template <class Pass>
  static Status shifted(const Items& items, const Card& card, Launch launch) {
    return launch_shifted(shifted_kernel<Pass>, items, card, launch);
  }

  Status operator()(const Work& work, const Launchers& launchers) const {
    return launch_work(work, launchers, current_card(), kMaxItemsPerLaunch, launch);
  }
};

}  // namespace

Status forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
               Launch launch) {
  return dispatch_forward(op, parameters, extent, x, y, RunOnGpu{launch});
}

Status backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                Operands<Output> dx, Launch launch) {
  return dispatch_backward(op, parameters, extent, x, dy, dx, RunOnGpu{launch});
}

Status clamp_position(DType dtype, std::int64_t count, const void* x, void* y, Launch launch) {
  return dispatch_clamp_position(dtype, count, x, y, RunOnGpu{launch});
}

}  // namespace gpubench::kernels

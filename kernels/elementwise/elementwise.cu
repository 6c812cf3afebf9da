#include "kernels/elementwise/aligned_kernel.cuh"
#include "kernels/elementwise/dispatch.h"
#include "kernels/elementwise/unaligned_kernel.cuh"

namespace gpubench::kernels {
namespace {

// A kernel with one item a thread, and with as many as its shape allows.
template <class Kernel>
struct OneOrMost {
  Kernel* one;
  Kernel* most;
};

template <class Shape>
constexpr int kMostAligned = most_items_per_thread(kItemShape<Shape>.bytes(), false);

template <class Shape, class Item>
constexpr int kMostUnaligned = Item::kShifted ? most_items_per_thread(kItemShape<Shape>.bytes(), true) : 1;

// Inlined, these two would be compiled for each pass rather than for each shape.
template <class Shape>
[[gnu::noinline]] Status launch_aligned(OneOrMost<void(AlignedItems<Shape>, Overlap)> kernels,
                                        const Items<AnyShape>& items, const Card& card, Launch launch) {
  const int per_thread = exceeds_one_wave(card, items.count) ? kMostAligned<Shape> : 1;
  AlignedItems<Shape> aligned(items);
  aligned.keep_output = launch.keep_output;
  aligned.discard_input = launch.discard_input && aligned.reads_whole_lines(items.per_row.divisor());
  return launch_kernel(per_thread == 1 ? kernels.one : kernels.most, card,
                       {divide_up(items.count, per_thread * kAlignedThreads), kAlignedThreads}, launch,
                       aligned);
}

template <class Shape, class Item>
[[gnu::noinline]] Status launch_unaligned(OneOrMost<void(Overlap, Items<Shape>)> kernels,
                                          const Items<AnyShape>& items, const Card& card, Launch launch) {
  constexpr ItemBytes kBytes = kItemShape<Shape>.bytes();
  const ElementwiseTuning tuning = tune_elementwise(card, items.count, kBytes, kMostUnaligned<Shape, Item>);
  const int per_block =
      tuning.threads / kWarp * (Item::kShifted ? kShiftedItemsPerWarp : kWarp) * tuning.items_per_thread;
  return launch_kernel(tuning.items_per_thread == 1 ? kernels.one : kernels.most, card,
                       {divide_up(items.count, per_block), tuning.threads}, launch, trimmed<Shape>(items));
}

struct RunOnGpu {
  Launch launch;

  template <class Pass>
  static Status aligned(const Items<AnyShape>& items, const Card& card, Launch launch) {
    using Shape = typename Pass::Shape;
    constexpr int kMost = kMostAligned<Shape>;
    const bool with_options = launch.dependent || launch.keep_output || launch.discard_input;
    return launch_aligned<Shape>(
        {with_options ? aligned_kernel<Pass, 1, true> : aligned_kernel<Pass, 1, false>,
         with_options ? aligned_kernel<Pass, kMost, true> : aligned_kernel<Pass, kMost, false>},
        items, card, launch);
  }

  template <class Pass, class Item>
  static Status unaligned(const Items<AnyShape>& items, const Card& card, Launch launch) {
    using Shape = typename Pass::Shape;
    return launch_unaligned<Shape, Item>(
        {unaligned_kernel<Pass, Item, 1>, unaligned_kernel<Pass, Item, kMostUnaligned<Shape, Item>>}, items,
        card, launch);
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

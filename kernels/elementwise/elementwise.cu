// Chooses an elementwise kernel and its grid for each plain call of the library.

#include "kernels/elementwise/kernels.cuh"
#include "kernels/elementwise/launches.h"
#include "kernels/jit/jit.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {
namespace {

// Inlined, these two would be compiled for each pass rather than for each shape.
template <class Shape>
[[gnu::noinline]] Status launch_aligned(void (*kernel)(AlignedPacks<Shape>, Overlap), int per_thread,
                                        const Packs& packs, const Card& card, Launch launch) {
  AlignedPacks<Shape> aligned(packs);
  aligned.keep_output = launch.keep_output;
  aligned.discard_input = launch.discard_input && aligned.reads_whole_lines(packs.per_row);
  const std::uint32_t blocks = divide_up(aligned.count, per_thread * kAlignedThreads);
  return launch_kernel(kernel, card,
                       {launch.keep_output ? blocks_between_products(card, blocks) : blocks, kAlignedThreads},
                       launch, aligned);
}

template <class Shifted>
[[gnu::noinline]] Status launch_shifted(void (*kernel)(Shifted, Overlap), const Packs& packs,
                                        const Card& card, Launch launch) {
  Shifted shifted(packs);
  if (launch.dependent) shifted.first_plain_block = shifted.blocks;
  return launch_kernel(kernel, card, {shifted.blocks, kShiftedThreads}, launch, shifted);
}

// A looping grid overlaps less of its arithmetic with its loads, so only the cheapest gated op has one.
template <class Pass>
constexpr bool kMayLoop = false;
template <class Number>
constexpr bool kMayLoop<ForwardPass<FunctorOf<ops::silu_and_mul>, Number, InputLayout::split>> = true;

// The kernels of a pass. A built-in op's are in the library, and a user's are compiled at their first call.
template <class Pass>
struct KernelsOf {
  template <int kPerThread>
  static auto* aligned(Activation /*op*/, bool with_options) {
    return with_options ? aligned_kernel<Pass, kPerThread, true> : aligned_kernel<Pass, kPerThread, false>;
  }
  static auto* shifted(Activation /*op*/) { return shifted_kernel<Pass>; }
};

template <template <class, class, InputLayout, int> class Pass, class Number, InputLayout kLayout,
          int kVector>
struct KernelsOf<Pass<AddedFunctor, Number, kLayout, kVector>> {
  using Added = Pass<AddedFunctor, Number, kLayout, kVector>;

  template <int kPerThread>
  static auto* aligned(Activation op, bool with_options) {
    return as_kernel<AlignedPacks<typename Added::Shape>, Overlap>(
        compiled(op, "aligned_kernel<PassOf<Functor, %, DType(%), InputLayout(%), %>, %, %>", kPerThread,
                 with_options));
  }
  static auto* shifted(Activation op) {
    return as_kernel<ShiftedPacks<typename Added::Shape>, Overlap>(
        compiled(op, "shifted_kernel<PassOf<Functor, %, DType(%), InputLayout(%), %>>"));
  }

  static const void* compiled(Activation op, const char* pattern, auto... more) {
    return kernel_for(op, "kernels/elementwise/kernels.cuh", pattern,
                      {std::is_same_v<Added, BackwardPass<AddedFunctor, Number, kLayout, kVector>>,
                       static_cast<int>(Number::kDType), static_cast<int>(kLayout), kVector, more...});
  }
};

struct RunOnGpu {
  Launch launch;

  template <class Pass>
  static Status aligned(const Packs& packs, const Card& card, Launch launch) {
    using Shape = typename Pass::Shape;
    constexpr int kMost = most_aligned_packs_per_thread(Shape::kBytes, Shape::kColumns);
    const int per_thread = suits_most_packs(card, packs.rows * packs.per_row, Shape::kColumns) ? kMost : 1;
    const bool with_options = launch.dependent || launch.keep_output || launch.discard_input;
    if constexpr (kMayLoop<Pass>) {
      const AlignedPacks<Shape> aligned(packs);
      if (!with_options &&
          suits_looping(card, std::int64_t{aligned.count} * (Shape::kBytes.read + Shape::kBytes.written))) {
        const auto wave = static_cast<std::uint32_t>(card.resident_threads() / kLoopingThreads);
        return launch_kernel(looping_kernel<Pass>, card, {wave, kLoopingThreads}, launch, aligned);
      }
    }
    auto* kernel = per_thread == 1 ? KernelsOf<Pass>::template aligned<1>(packs.op, with_options)
                                   : KernelsOf<Pass>::template aligned<kMost>(packs.op, with_options);
    return launch_aligned<Shape>(kernel, per_thread, packs, card, launch);
  }

  template <class Pass>
  static Status shifted(const Packs& packs, const Card& card, Launch launch) {
    return launch_shifted(KernelsOf<Pass>::shifted(packs.op), packs, card, launch);
  }

  Status operator()(const Work& work, const Launchers& launchers) const {
    return launch_work(work, launchers, current_card(), kMaxPacksPerLaunch, launch);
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

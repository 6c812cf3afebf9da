#pragma once

#include "kernels/attention/block.cuh"
#include "kernels/launch.cuh"

namespace gpubench::kernels::attention {

template <class V, Pass kPass>
__device__ __forceinline__ void run_block(const Problem& problem, std::uint32_t block) {
  const auto heads = static_cast<std::uint32_t>(problem.batch.heads);
  const Assignment work = assign<V::kHeldTiles>(problem.batch, kPass, block / heads);
  if (work.steps > 0) Block<V, kPass>(problem, work, static_cast<int>(block % heads)).run();
}

// Two blocks of the forward share an SM, so one multiplies while the other weighs, loads or stores.
// The backward's two passes are one launch, so that the second finds the tensors in L2.
template <class V, bool kBackward>
__global__ void __launch_bounds__(V::kThreads, kBackward ? 1 : 2)
    attention_kernel(Overlap overlap, const __grid_constant__ Problem problem) {
  overlap.begin([] {});
  // The search through the offsets then waits for memory once, and not at each of its steps.
  if (4 * threadIdx.x <= problem.batch.sequences) prefetch_to_l2(problem.batch.offsets + 4 * threadIdx.x);
  if constexpr (!kBackward) {
    run_block<V, Pass::out>(problem, blockIdx.x);
  } else if (blockIdx.x % 2 == 0) {
    run_block<V, Pass::dkv>(problem, blockIdx.x / 2);
  } else {
    run_block<V, Pass::dq>(problem, blockIdx.x / 2);
  }
}

template <class V, bool kBackward>
Status launch_variant(const Problem& problem, const Card& card, Launch launch) {
  constexpr int kPasses = kBackward ? 2 : 1;
  constexpr int kSharedBytes = V::shared_bytes(kPasses);
  auto* kernel = attention_kernel<V, kBackward>;
  if (cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes) != cudaSuccess)
    return Status::launch_failed;
  const auto blocks =
      static_cast<std::uint32_t>(count_slots(problem.batch, V::kHeldTiles) * problem.batch.heads * kPasses);
  return launch_kernel(kernel, card, {blocks, V::kThreads, 1, kSharedBytes}, launch, problem);
}

template <class Number, int kHeadDim, bool kBackward>
Status launch_tuned(const Problem& problem, Launch launch) {
  const Card card = current_card();
  if (problem.has_bias())
    return launch_variant<Variant<Number, kHeadDim, true, kNarrowAttention>, kBackward>(problem, card,
                                                                                        launch);
  using Wide = Variant<Number, kHeadDim, false, kWideAttention>;
  const std::int64_t wide_blocks = count_slots(problem.batch, Wide::kHeldTiles) * problem.batch.heads;
  if (suits_wide_attention(card, wide_blocks, Wide::shared_bytes(kBackward ? 2 : 1), most_shared_bytes()))
    return launch_variant<Wide, kBackward>(problem, card, launch);
  return launch_variant<Variant<Number, kHeadDim, false, kNarrowAttention>, kBackward>(problem, card, launch);
}

template <bool kBackward>
Status launch_attention(const Problem& problem, Launch launch) {
  Status status = Status::ok;
  if (problem.is_empty()) return status;
  visit_16_bit(problem.batch.dtype, [&]<class Number>(Number) {
    status = problem.batch.head_dim == 64 ? launch_tuned<Number, 64, kBackward>(problem, launch)
                                          : launch_tuned<Number, 128, kBackward>(problem, launch);
  });
  return status;
}

}  // namespace gpubench::kernels::attention

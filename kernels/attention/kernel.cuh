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

// Blocks share an SM, so one multiplies while another weighs, loads or stores.
// The backward's two passes are one launch, so that the second finds the tensors in L2.
template <class V, bool kBackward>
__global__ void __launch_bounds__(V::kThreads, attention_blocks_per_sm(V::kHeadDim, V::kBias, kHasWgmma))
    attention_kernel(Overlap overlap, const __grid_constant__ Problem problem) {
  overlap.begin([] {});
  if constexpr (!kBackward) {
    run_block<V, Pass::out>(problem, blockIdx.x);
  } else if (blockIdx.x % 2 == 0) {
    run_block<V, Pass::dkv>(problem, blockIdx.x / 2);
  } else {
    run_block<V, Pass::dq>(problem, blockIdx.x / 2);
  }
}

// Of one pass.
template <class V>
std::int64_t count_blocks(const Problem& problem) {
  return count_slots(problem.batch, V::kHeldTiles) * problem.batch.heads;
}

// As much as leaves room for two blocks on an SM; each has a kilobyte reserved.
inline int spare_shared_bytes(int taken) {
  return std::max(std::min(most_shared_bytes(), kHopperSharedBytes / 2 - 1024) - taken, 0);
}

template <class V, bool kBackward>
Status launch_variant(Problem problem, const Card& card, Launch launch) {
  constexpr int kPasses = kBackward ? 2 : 1;
  constexpr int kFixedBytes = V::shared_bytes(kPasses);
  const int spare = spare_shared_bytes(kFixedBytes);
  plan_time_cache(problem, spare);
  const int shared_bytes = kFixedBytes + time_cache_bytes(problem.cached_times);
  auto* kernel = attention_kernel<V, kBackward>;
  if (cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kFixedBytes + spare) !=
      cudaSuccess)
    return Status::launch_failed;
  const auto blocks = static_cast<std::uint32_t>(count_blocks<V>(problem) * kPasses);
  return launch_kernel(kernel, card, {blocks, V::kThreads, 1, static_cast<std::size_t>(shared_bytes)}, launch,
                       problem);
}

template <class Number, int kHeadDim, bool kBackward>
Status launch_tuned(const Problem& problem, Launch launch) {
  const Card card = current_card();
  if constexpr (!kBackward && suits_wide_attention_with_bias(kHeadDim)) {
    using Wide = Variant<Number, kHeadDim, true, kWideAttention>;
    const bool has_room =
        time_cache_bytes(wanted_times(problem)) <= spare_shared_bytes(Wide::shared_bytes(1));
    if (problem.has_bias() && has_room && suits_wide_attention(card, count_blocks<Wide>(problem)))
      return launch_variant<Wide, false>(problem, card, launch);
  }
  if (problem.has_bias())
    return launch_variant<Variant<Number, kHeadDim, true, kPlainAttention>, kBackward>(problem, card, launch);
  if constexpr (kBackward) {
    return launch_variant<Variant<Number, kHeadDim, false, kPlainAttention>, true>(problem, card, launch);
  } else {
    using Wide = Variant<Number, kHeadDim, false, kWideAttention>;
    using Deep = Variant<Number, kHeadDim, false, kDeepAttention>;
    const bool wide = Deep::shared_bytes(1) > most_shared_bytes() ||
                      suits_wide_attention(card, count_blocks<Wide>(problem));
    return wide ? launch_variant<Wide, false>(problem, card, launch)
                : launch_variant<Deep, false>(problem, card, launch);
  }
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

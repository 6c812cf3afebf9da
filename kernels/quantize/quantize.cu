#include "kernels/launch.cuh"
#include "kernels/quantize/groups.h"
#include "kernels/quantize/reduce.cuh"

namespace gpubench::kernels {
namespace {

// A thread's share of a group, from its loads to its stores.
template <class Values, bool kAligned, int kPerThread>
struct HeldItems {
  const Groups<Values>& groups;
  GroupPlace place;
  GroupItem<Values, kAligned> item[kPerThread];

  __device__ __forceinline__ HeldItems(Overlap overlap, const Groups<Values>& launch, std::uint32_t group,
                                       int member, int team)
      : groups(launch), place(place_of(launch, group)) {
    bool clear = true;
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      item[k].locate(place, member + k * team);
      clear &= item[k].is_clear_of_end(groups, place);
    }
    overlap.begin([&] { prefetch(); });
    // The whole warp takes one path, or it would wait for memory twice.
    if (kAligned || __all_sync(~0U, clear)) {
#pragma unroll
      for (auto& one : item) one.fetch(groups, place, true);
    } else {
      prefetch();
#pragma unroll
      for (auto& one : item) one.fetch(groups, place, false);
    }
  }

  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (const auto& one : item) {
#pragma unroll
      for (int i = 0; i < Values::kInputs; ++i) {
        if (one.exists()) prefetch_to_l2(groups.input[i].data + one.offset(groups, place, i));
      }
    }
  }

  __device__ __forceinline__ float compute() {
    keep_loads_together();
    float amax = 0;
#pragma unroll
    for (auto& one : item) amax = fmaxf(amax, one.compute());
    return amax;
  }

  __device__ __forceinline__ void store(float scale) {
    const float inverse = fast_reciprocal(scale);
#pragma unroll
    for (auto& one : item) one.store(groups, place, inverse);
  }
};

// Small groups: some lanes of a warp share each one.
template <class Values, bool kAligned, int kPerThread>
__global__ void quantize_by_lanes(Overlap overlap, const __grid_constant__ Groups<Values> groups) {
  const std::uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const std::uint32_t group = thread >> groups.team_shift;
  const int team = 1 << groups.team_shift;
  const int member = static_cast<int>(thread) & (team - 1);
  HeldItems<Values, kAligned, kPerThread> items(overlap, groups, group, member, team);
  float scale = groups.fixed_scale != nullptr ? *groups.fixed_scale : 0;
  const float amax = items.compute();
  if (groups.fixed_scale == nullptr) {
    scale = fp8_scale(lanes_max(amax, team));
    if (member == 0 && group < groups.count) groups.scales[group] = scale;
  }
  items.store(scale);
}

// Large groups: a block or a cluster for each.
template <class Values, bool kAligned, int kPerThread>
__global__ void __launch_bounds__(kMaxTeamThreads)
    quantize_by_blocks(Overlap overlap, const __grid_constant__ Groups<Values> groups) {
  const std::uint32_t blocks = 1U << groups.team_shift;
  const ClusterMax cluster(blocks);
  const std::uint32_t group = blockIdx.x >> groups.team_shift;
  const std::uint32_t member = (blockIdx.x & (blocks - 1)) * blockDim.x + threadIdx.x;
  HeldItems<Values, kAligned, kPerThread> items(overlap, groups, group, member, blocks * blockDim.x);
  const float scale = fp8_scale(cluster.of(items.compute(), member));
  if (member == 0) groups.scales[group] = scale;
  items.store(scale);
}

// Groups that no cluster's registers hold are read twice.
template <class Values>
__global__ void __launch_bounds__(kMaxTeamThreads)
    quantize_by_streaming(Overlap overlap, const __grid_constant__ Groups<Values> groups) {
  overlap.begin([] {});
  const GroupPlace place = place_of(groups, blockIdx.x);
  float amax = 0;
  stream_items<false>(groups, place, threadIdx.x, blockDim.x,
                      [&](auto& /*item*/, float largest) { amax = fmaxf(amax, largest); });
  const float scale = fp8_scale(block_max(amax));
  if (threadIdx.x == 0) groups.scales[blockIdx.x] = scale;
  stream_items<false>(groups, place, threadIdx.x, blockDim.x, [&](auto& item, float /*largest*/) {
    item.store(groups, place, fast_reciprocal(scale));
  });
}

template <class Values, bool kAligned>
Status launch_groups(Groups<Values> groups, Launch launch) {
  Card card = current_card();
  // Clusters need Hopper's instructions in the code, which all of this file's kernels have or lack alike.
  card.major = compiled_major(reinterpret_cast<const void*>(quantize_by_streaming<Values>));
  const QuantizeTuning tuning = tune_quantize(
      card, groups.count, divide_up(groups.group_columns, kGroupItemColumns), Values::kInputs, kAligned);
  if (tuning.team == Team::lanes) {
    groups.team_shift = std::countr_zero(static_cast<unsigned>(tuning.threads));
    const std::uint32_t threads = groups.count * tuning.threads;
    const int per_block =
        tune_elementwise(card, threads,
                         {16 * Values::kInputs * tuning.items_per_thread, 8 * tuning.items_per_thread})
            .threads;
    auto* kernel = tuning.items_per_thread == 1 ? quantize_by_lanes<Values, kAligned, 1>
                                                : quantize_by_lanes<Values, kAligned, 2>;
    return launch_kernel(kernel, card, {divide_up(threads, per_block), per_block}, launch, groups);
  }
  groups.team_shift = std::countr_zero(static_cast<unsigned>(tuning.cluster));
  auto* kernel = tuning.team == Team::stream    ? quantize_by_streaming<Values>
                 : tuning.items_per_thread == 1 ? quantize_by_blocks<Values, kAligned, 1>
                 : tuning.items_per_thread == 2
                     ? quantize_by_blocks<Values, kAligned, 2>
                     : quantize_by_blocks<Values, kAligned, most_group_items_per_thread(kAligned)>;
  return launch_kernel(kernel, card, {groups.count * tuning.cluster, tuning.threads, tuning.cluster}, launch,
                       groups);
}

struct RunOnGpu {
  Launch launch;

  template <class Values>
  Status operator()(const Groups<Values>& groups, bool aligned) const {
    return aligned ? launch_groups<Values, true>(groups, launch)
                   : launch_groups<Values, false>(groups, launch);
  }
};

}  // namespace

Status silu_and_mul_fp8(Extent extent, Operands<Input> x, Output y, Scaling scaling, Launch launch) {
  return dispatch_fp8<SiluAndMulValues>(Form::gate_then_up, extent, x, y, scaling, RunOnGpu{launch});
}

Status quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch launch) {
  return dispatch_fp8<StoredValues>(Form::unary, extent, {x}, y, scaling, RunOnGpu{launch});
}

}  // namespace gpubench::kernels

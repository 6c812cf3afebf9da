#include "kernels/launch.cuh"
#include "kernels/quantize/groups.h"
#include "kernels/quantize/reduce.cuh"

namespace gpubench::kernels {
namespace {

// Loads and computes this thread's items of a group, and returns their largest magnitude.
template <class Values, class Item, int kPerThread>
__device__ __forceinline__ float hold_items(Overlap overlap, const Groups<Values>& groups,
                                            const GroupPlace& place, std::uint32_t member, std::uint32_t team,
                                            Item (&item)[kPerThread]) {
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) item[k].locate(place, member + k * team);
  overlap.begin([&] {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (item[k].columns <= 0) continue;
#pragma unroll
      for (int i = 0; i < Values::kInputs; ++i)
        prefetch_to_l2(groups.input[i].data + item[k].offset(groups, place, i));
    }
  });
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) item[k].fetch(groups, place);
  float amax = 0;
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) amax = fmaxf(amax, item[k].compute());
  return amax;
}

// Small groups: some lanes of a warp share each one.
template <class Values, bool kAligned, int kPerThread>
__global__ void quantize_by_lanes(Overlap overlap, const __grid_constant__ Groups<Values> groups) {
  const std::uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const std::uint32_t team = 1U << groups.team_shift;
  const std::uint32_t group = thread >> groups.team_shift;
  const std::uint32_t member = thread & (team - 1);
  const GroupPlace place = place_of(groups, group);
  GroupItem<Values, kAligned> item[kPerThread];
  const float amax = hold_items(overlap, groups, place, member, team, item);
  float inverse_scale;
  if (groups.fixed_scale != nullptr) {
    inverse_scale = 1 / *groups.fixed_scale;
  } else {
    const float scale = fp8_scale(lanes_max(amax, static_cast<int>(team)));
    if (member == 0 && group < groups.count) groups.scales[group] = scale;
    inverse_scale = fast_reciprocal(scale);
  }
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) item[k].store(groups, place, inverse_scale);
}

// Large groups: a block or a cluster for each. What its registers cannot hold is read a second time.
template <class Values, bool kAligned, int kPerThread>
__global__ void __launch_bounds__(kMaxTeamThreads, 2)
    quantize_by_blocks(Overlap overlap, const __grid_constant__ Groups<Values> groups) {
  const ClusterMax cluster;
  const std::uint32_t team = ClusterMax::blocks() * blockDim.x;
  const std::uint32_t group = blockIdx.x >> groups.team_shift;
  const std::uint32_t member = (blockIdx.x & (ClusterMax::blocks() - 1)) * blockDim.x + threadIdx.x;
  const GroupPlace place = place_of(groups, group);
  const auto for_each_surplus = [&](const auto& use) {
    for (std::int64_t at = member + kPerThread * team; at * kGroupItemColumns < place.columns; at += team) {
      GroupItem<Values, kAligned> surplus;
      surplus.locate(place, at);
      surplus.fetch(groups, place);
      use(surplus, surplus.compute());
    }
  };
  GroupItem<Values, kAligned> item[kPerThread];
  float amax = hold_items(overlap, groups, place, member, team, item);
  for_each_surplus([&](auto& /*surplus*/, float largest) { amax = fmaxf(amax, largest); });
  const float scale = fp8_scale(cluster.of(amax));
  if (member == 0) groups.scales[group] = scale;
  const float inverse_scale = fast_reciprocal(scale);
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) item[k].store(groups, place, inverse_scale);
  for_each_surplus([&](auto& surplus, float /*largest*/) { surplus.store(groups, place, inverse_scale); });
}

template <class Values, bool kAligned>
Status launch_groups(Groups<Values> groups, Launch launch) {
  const Card card = current_card();
  const QuantizeTuning tuning =
      tune_quantize(card, divide_up(groups.group_columns, kGroupItemColumns), Values::kInputs);
  if (tuning.block_team) {
    groups.team_shift = std::countr_zero(static_cast<unsigned>(tuning.cluster));
    auto* kernel = tuning.items_per_thread == 2 ? quantize_by_blocks<Values, kAligned, 2>
                                                : quantize_by_blocks<Values, kAligned, 4>;
    return launch_kernel(kernel, card, {groups.count * tuning.cluster, tuning.team_threads, tuning.cluster},
                         launch, groups);
  }
  groups.team_shift = std::countr_zero(static_cast<unsigned>(tuning.team_threads));
  const std::uint32_t threads = groups.count * tuning.team_threads;
  const int per_block = tune_elementwise(card, threads, 32).threads;
  auto* kernel = tuning.items_per_thread == 1   ? quantize_by_lanes<Values, kAligned, 1>
                 : tuning.items_per_thread == 2 ? quantize_by_lanes<Values, kAligned, 2>
                                                : quantize_by_lanes<Values, kAligned, 4>;
  return launch_kernel(kernel, card, {divide_up(threads, per_block), per_block}, launch, groups);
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

#pragma once

// The kernels of groups.h and whole_rows.h, and the way that they divide the live rows of experts.

#include "kernels/grouped/fragments.cuh"
#include "kernels/grouped/groups.h"
#include "kernels/grouped/specialization.cuh"
#include "kernels/grouped/whole_rows.h"

namespace gpubench::kernels {

// Through a shuffle, ptxas knows that all the lanes have the same number, and so that a loop over it keeps
// them together.
__device__ __forceinline__ std::uint32_t warp_in_block() { return __shfl_sync(~0U, threadIdx.x / kWarp, 0); }

// The work of the live rows, as items that are numbered in order through all the experts. Any warp can find
// any item, so all get equal shares however skewed the routing. Each lane keeps where one expert's items end,
// or with more experts than lanes, where a chunk of 32 experts' do.
class LiveItems {
 public:
  struct Place {
    RowRange rows;       // the live ones of the item's expert
    std::uint32_t item;  // among that expert's
  };

  // It has no items.
  __device__ __forceinline__ explicit LiveItems(const Experts& experts) : experts_(experts) {}

  // The whole block must call it. items_of(rows) counts the items of an expert with so many live rows.
  template <class ItemsOf>
  __device__ __forceinline__ LiveItems(const Experts& experts, const ItemsOf& items_of) : experts_(experts) {
    const auto items = [&](std::uint32_t expert) {
      own_ = experts.rows_of(min(expert, experts.count - 1));
      return expert < experts.count ? items_of(own_.count) : 0;
    };
    const std::uint32_t lane = threadIdx.x % kWarp;
    if (experts.count <= kWarp) {
      end_ = running_sum(items(lane));
      return;
    }
    const std::uint32_t chunks = divide_up<std::uint32_t>(experts.count, kWarp);
#pragma unroll 1
    for (std::uint32_t chunk = warp_in_block(); chunk < chunks; chunk += blockDim.x / kWarp)
      end_in_chunk(chunk * kWarp + lane) = running_sum(items(chunk * kWarp + lane));
    __syncthreads();
    end_ = running_sum(lane < chunks ? end_in_chunk(lane * kWarp + kWarp - 1) : 0);
  }

  // The whole warp must call these, with one number.
  __device__ __forceinline__ bool has(std::uint32_t item) const { return __any_sync(~0U, item < end_); }

  __device__ __forceinline__ Place find(std::uint32_t item) const {
    std::uint32_t expert = skip_ended(end_, item);
    if (experts_.count <= kWarp) {
      const std::uint32_t first =
          experts_.prefix ? __shfl_sync(~0U, own_.first, expert) : expert * experts_.most;
      return {{first, __shfl_sync(~0U, own_.count, expert)}, item};
    }
    expert = expert * kWarp + skip_ended(end_in_chunk(expert * kWarp + threadIdx.x % kWarp), item);
    return {experts_.rows_of(expert), item};
  }

 private:
  static __device__ __forceinline__ std::uint32_t& end_in_chunk(std::uint32_t expert) {
    __shared__ std::uint32_t ends[kMostExperts];
    return ends[expert];
  }

  // Counts the lanes whose items end before this one, and takes their items off its number.
  static __device__ __forceinline__ std::uint32_t skip_ended(std::uint32_t end, std::uint32_t& item) {
    const bool has_ended = end <= item;
    item -= __reduce_max_sync(~0U, has_ended ? end : 0);
    return __popc(__ballot_sync(~0U, has_ended));
  }

  static __device__ __forceinline__ std::uint32_t running_sum(std::uint32_t value) {
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      asm volatile(
          "{ .reg .pred p; .reg .u32 before; shfl.sync.up.b32 before|p, %0, %1, 0, -1; @p add.u32 %0, %0, "
          "before; }"
          : "+r"(value)
          : "r"(step));
    }
    return value;
  }

  const Experts& experts_;
  RowRange own_;  // of this lane's expert
  std::uint32_t end_ = 0;
};

// Calls use(row) in the whole block, for each of its rows. With no experts, a block's row is its x.
template <class Use>
__device__ __forceinline__ void for_each_row_of_block(const Experts& experts, const Use& use) {
  const bool dense = experts.counts == nullptr;
  const LiveItems live =
      dense ? LiveItems(experts) : LiveItems(experts, [](std::uint32_t rows) { return rows; });
#pragma unroll 1
  for (std::uint32_t number = blockIdx.x; dense ? number < gridDim.x : live.has(number);
       number += gridDim.x) {
    const LiveItems::Place at = dense ? LiveItems::Place{{}, number} : live.find(number);
    use(at.rows.first + at.item);
  }
}

__device__ __forceinline__ void zero_padding(const Groups& groups) {
  if (groups.has_padding)
    groups.padding.zero_missing_rows(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

__device__ __forceinline__ Groups without_experts(Groups groups) {
  groups.scales.by_expert = false;
  return groups;
}

// The blocks that an SM must hold, which bounds the registers. With every choice left open, a kernel needs
// more.
template <class Spec, class Fragment>
constexpr int least_blocks(int threads) {
  const int wanted =
      std::is_same_v<Spec, Unspecialized> ? Fragment::kGeneralThreads : Fragment::kSpecializedThreads;
  return blocks_of_sm(wanted, threads);
}

// Some lanes of a warp that share a group. kLanes is 0 if only the launch knows how many.
template <int kLanes, int kBandRows>
struct LaneGroup {
  int shift;

  __device__ __forceinline__ explicit LaneGroup(const Groups& groups)
      : shift(kLanes > 0 ? std::countr_zero(unsigned{kLanes}) : groups.log2_sharers) {}

  // For a thread of those that these rows have. There must be at least one row.
  template <class Fragment>
  __device__ __forceinline__ Fragment fragment(const Groups& groups, RowRange rows,
                                               std::uint32_t thread) const {
    const auto [row, in_row] = place_in_bands(thread, groups.threads_per_row, kBandRows);
    return Fragment(groups,
                    {rows.first + min(row, rows.count - 1), in_row >> shift, in_row & ((1U << shift) - 1),
                     in_row, row < rows.count},
                    1 << shift);
  }
  __device__ __forceinline__ float operator()(float amax) const {
    return kLanes == kWarp ? warp_max(amax) : lanes_max<(kLanes > 0 ? kLanes : kWarp)>(amax, 1 << shift);
  }
};

// Small groups: some lanes of a warp for each. kThreads is 0 if only the launch knows the block's size.
template <class Spec, class Fragment, int kLanes, int kBandRows = 1, int kThreads = 0>
__global__ void __launch_bounds__(kAlignedThreads, least_blocks<Spec, Fragment>(kAlignedThreads))
    groups_by_lanes(Overlap overlap, const __grid_constant__ Groups given) {
  const Groups groups = without_experts(Spec::with_constants(given));
  const LaneGroup<kLanes, kBandRows> lanes(groups);
  const std::uint32_t thread = blockIdx.x * (kThreads > 0 ? kThreads : blockDim.x) + threadIdx.x;
  auto fragment = lanes.template fragment<Fragment>(groups, {0, groups.rows}, thread);
  overlap.begin([&] { fragment.prefetch(); });
  fragment.load();
  fragment.template finish<typename Spec::Functor>(lanes);
  zero_padding(groups);
}

// Large groups: a block or a cluster for each. With an AlignedFragment, a group must be a whole row.
template <class Spec, class Fragment>
__global__ void __launch_bounds__(kMaxGroupThreads, least_blocks<Spec, Fragment>(kMaxGroupThreads))
    groups_by_blocks(Overlap overlap, const __grid_constant__ Groups given) {
  const Groups groups = without_experts(Spec::with_constants(given));
  const std::uint32_t blocks = 1U << groups.log2_sharers;
  const ClusterMax cluster(blocks);
  const std::uint32_t rank = (blockIdx.x & (blocks - 1)) * blockDim.x + threadIdx.x;
  const std::uint32_t group = blockIdx.x >> groups.log2_sharers;
  const Divider::Result at =
      Fragment::kCodeBits != 0 ? Divider::Result{group, 0} : groups.per_row.divide(group);
  Fragment fragment(groups, {at.quotient, at.remainder, rank, rank, true}, blocks * blockDim.x);
  overlap.begin([&] { fragment.prefetch(); });
  fragment.load();
  fragment.template finish<typename Spec::Functor>([&](float amax) { return cluster.of(amax, rank); });
  zero_padding(groups);
}

struct LargeGroups {
  Experts experts;
  Groups groups;
};

// Rows of experts that are one group each, and that a block's registers hold.
template <class Spec, class Fragment>
__global__ void __launch_bounds__(kMaxGroupThreads, 2)
    expert_groups_by_blocks(Overlap overlap, const __grid_constant__ LargeGroups work) {
  const Groups& groups = Spec::with_constants(work.groups);
  overlap.begin([] {});
  for_each_row_of_block(work.experts, [&](std::uint32_t row) {
    Fragment fragment(groups, {row, 0, threadIdx.x, threadIdx.x, true}, blockDim.x);
    fragment.load();
    fragment.template finish<typename Spec::Functor>(block_max);
    __syncthreads();
  });
}

// Any other large groups. The grid's y counts a row's groups. With more registers, an SM holds a block fewer.
template <class Spec, int kInputs>
__global__ void __maxnreg__(56)
    groups_by_streaming(Overlap overlap, const __grid_constant__ LargeGroups work) {
  const Groups& groups = Spec::with_constants(work.groups);
  overlap.begin([] {});
  for_each_row_of_block(work.experts, [&](std::uint32_t row) {
    stream_group<kInputs, false, typename Spec::Functor>(groups, {groups, row, blockIdx.y, true}, threadIdx.x,
                                                         blockDim.x, block_max);
    __syncthreads();
  });
  zero_padding(groups);
}

struct ExpertGroups {
  Experts experts;
  std::uint32_t warps;  // of the grid
  std::uint32_t warps_of_block;
  std::uint32_t guessed_warps;  // in all
  Divider guessed;              // the warps' worth of each segment that is taken to be live
  Groups groups;
};

// Small groups of experts, where an item is a warp's worth. The rows are not known until the counts have come
// from memory, so the kernel spends that wait in fetching the likeliest to L2: the first of each expert, or
// of each 128 prefix rows.
template <class Spec, class Fragment, int kLanes, int kBandRows = 1, int kMostThreads = kMaxGroupThreads>
__global__ void __launch_bounds__(kMostThreads, std::is_void_v<typename Spec::Functor>
                                                    ? 2
                                                    : least_blocks<Spec, Fragment>(kMostThreads))
    expert_groups_by_lanes(Overlap overlap, const __grid_constant__ ExpertGroups work) {
  const Groups groups = Spec::with_constants(work.groups);
  Experts experts = work.experts;
  if ((Spec::kFeatures & kPrefixRows) == 0) experts.prefix = false;
  const LaneGroup<kLanes, kBandRows> lanes(groups);
  const auto fragment_of = [&](RowRange rows, std::uint32_t item) {
    return lanes.template fragment<Fragment>(groups, rows, item * kWarp + threadIdx.x % kWarp);
  };
  const std::uint32_t warp = blockIdx.x * work.warps_of_block + warp_in_block();
  if (warp < work.guessed_warps) {
    if (warp * kWarp < experts.count) prefetch_to_l2(experts.counts + warp * kWarp);
    const auto [segment, item] = work.guessed.divide(warp);
    const std::uint32_t segment_rows = experts.prefix ? kPrefixAlignment : experts.most;
    fragment_of({segment * segment_rows, segment_rows}, item).prefetch();
    // These warm the TLB for the outputs, and the constant cache for the parameters that describe them.
    if (threadIdx.x == 0) {
      prefetch_to_l2(groups.output);
      if (groups.rule.is_computed()) prefetch_to_l2(groups.scales.data);
    }
  }
  overlap.begin([] {});
  const LiveItems live(experts, [&](std::uint32_t rows) {
    return warps_in_bands(rows, groups.threads_per_row.divisor(), kBandRows);
  });
#pragma unroll 1
  for (std::uint32_t number = warp; live.has(number); number += work.warps) {
    const auto [rows, item] = live.find(number);
    auto fragment = fragment_of(rows, item);
    fragment.load();
    fragment.template finish<typename Spec::Functor>(lanes);
  }
}

struct ExpertRows {
  Experts experts;
  WholeRows rows;
};

template <RowPass kPass, class OnlyFunctor = void>
__global__ void __launch_bounds__(kAlignedThreads)
    whole_rows_kernel(Overlap overlap, const __grid_constant__ ExpertRows work) {
  overlap.begin([] {});
  for_each_row_of_block(work.experts, [&](std::uint32_t row) {
    const float part = pass_over_row<kPass, OnlyFunctor>(work.rows, row, threadIdx.x, blockDim.x);
    if (work.rows.dweights == nullptr) return;
    const float dweight = block_sum(part);
    if (threadIdx.x == 0) work.rows.dweights[row] = dweight;
    __syncthreads();
  });
}

// What follows are lean kernels for SiLU to fp8, in a case that the card holds at once. The time is then one
// thread's latency, so a thread takes half a pack where it can, and all the parameters fit the first line.
// That leaves room only for the usual call: dense codes, and unrounded scales in rows. A part is the columns
// that a thread loads at once.
template <class Geometry>
struct SmallFp8 {
  const char* input[2];
  char* codes;
  float* scales;
  std::uint32_t input_gap;  // from the end of a row to the next
  Geometry geometry;
};

struct WarpGroups {
  std::uint32_t parts;  // of all the rows
  Quotient row_of;
};

struct RowGroups {
  std::uint32_t parts;  // of a row
  std::uint32_t threads;
};

static_assert(sizeof(SmallFp8<WarpGroups>) <= 48 && sizeof(SmallFp8<RowGroups>) <= 48);

// A thread's parts, which are numbered through all the rows.
template <class Number, int kColumns, int kParts>
struct SmallFragment {
  std::uint32_t part[kParts];
  Vector in[kParts][2];

  template <bool kDependent, class Work>
  __device__ __forceinline__ void load(const Work& work, std::uint32_t row, Overlap overlap) {
    const auto source = [&](int k, int i) {
      return work.input[i] + (row * work.input_gap + part[k] * 2 * kColumns);
    };
    if constexpr (kDependent)
      overlap.begin([&] { static_for<2>([&](auto i) { prefetch_to_l2(source(0, i)); }); });
    static_for<2 * kParts>(
        [&](auto n) { in[n / 2][n % 2] = load_aligned<2 * kColumns>(source(n / 2, n % 2)); });
  }

  // Stores the codes, and gives the scale.
  template <class GroupMax>
  __device__ __forceinline__ float finish(char* codes, const GroupMax& group_max) const {
    float y[kParts][kColumns];
    float amax = 0;
    static_for<kParts>([&](auto k) {
      float x[2][kColumns];
      static_for<2>([&](auto i) { decode_vector<Number, 2 * kColumns>(in[k][i], x[i]); });
      values_of<FunctorOf<ops::silu_and_mul>, ForCodes, kColumns>(x[0], x[1], {}, y[k]);
      for (const float value : y[k]) amax = fmaxf(amax, fabsf(value));
    });
    constexpr ScaleRule kRule{
        .kind = ScaleRule::Kind::ratio, .per_amax = 1 / E4m3::kLargest, .least = kLeastFp8Scale};
    const Scale scale = kRule.of<false>(group_max(amax), 1);
    static_for<kParts>([&](auto k) {
      for (float& value : y[k]) value *= scale.factor;
      store_aligned<kColumns>(codes + part[k] * kColumns, encode_vector<E4m3, kColumns>(y[k]));
    });
    return bits_as<float>(scale.stored);
  }
};

template <class Number, bool kDependent>
__global__ void small_fp8_by_warps(const __grid_constant__ SmallFp8<WarpGroups> work, Overlap overlap) {
  const std::uint32_t part = blockIdx.x * kAlignedThreads + threadIdx.x;
  if (part >= work.geometry.parts) return;
  SmallFragment<Number, 4, 1> fragment{{part}};
  fragment.template load<kDependent>(work, work.geometry.row_of(part), overlap);
  const float scale = fragment.finish(work.codes, warp_max);
  if (part % kWarp == 0) work.scales[part / kWarp] = scale;
}

// kBlocks is a constant, because cluster instructions slow a kernel even in a launch with no cluster.
template <class Number, bool kDependent, int kBlocks, int kColumns, int kParts>
__global__ void __launch_bounds__(kMostBlockThreads)
    small_fp8_by_rows(const __grid_constant__ SmallFp8<RowGroups> work, Overlap overlap) {
  const auto [parts, threads] = work.geometry;
  const std::uint32_t row = blockIdx.x / kBlocks;
  const std::uint32_t rank = blockIdx.x % kBlocks * threads + threadIdx.x;
  SmallFragment<Number, kColumns, kParts> fragment;
  // A thread past the row's end repeats the last part, which changes neither the scale nor the codes.
  for (int k = 0; k < kParts; ++k) fragment.part[k] = row * parts + min(rank + k * threads, parts - 1);
  fragment.template load<kDependent>(work, row, overlap);
  const ClusterMax cluster(kBlocks);
  const float scale = fragment.finish(work.codes, [&](float amax) { return cluster.of(amax, rank); });
  if (rank == 0) work.scales[row] = scale;
}

}  // namespace gpubench::kernels

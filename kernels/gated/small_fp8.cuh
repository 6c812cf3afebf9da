#pragma once

// SiLU to fp8 for a case that the card holds at once. Its time is one thread's latency, so a thread takes
// half an item where it can, and reads one line of arguments before its loads.

#include "kernels/gated/recipes.cuh"
#include "kernels/gated/reduce.cuh"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

// A part is the columns that a thread loads at once.
struct SmallFp8 {
  const char* input[2];
  std::uint32_t input_row_bytes[2];
  std::uint32_t parts;    // of a row
  std::uint32_t threads;  // of a block
  std::uint32_t output_row_bytes;
  char* output;
  char* scales;
  std::uint32_t scale_row_bytes;
  std::uint32_t scale_group_bytes;
  ScaleRule rule;
  std::uint32_t one = 1;
};

// A kernel with a cluster's instructions starts more slowly even in a plain launch, so each team has its own.
template <class Number, SmallTeam kTeam, int kColumns, int kParts = 1>
__global__ void __launch_bounds__(kMostBlockThreads)
    small_fp8_kernel(Overlap overlap, const __grid_constant__ SmallFp8 work) {
  constexpr bool kByWarps = kTeam == SmallTeam::warp;
  constexpr std::uint32_t kBlocks = kTeam == SmallTeam::cluster ? kMaxCluster : 1;
  const std::uint64_t row = kByWarps ? blockIdx.y : blockIdx.x / kBlocks;
  const std::uint32_t member = (kByWarps ? blockIdx.x : blockIdx.x % kBlocks) * work.threads + threadIdx.x;
  if (kByWarps && member >= work.parts) return;
  // A thread past the row's end repeats the last part, which changes neither the scale nor the codes.
  const auto part = [&](int k) { return kByWarps ? member : min(member + k * work.threads, work.parts - 1); };
  const auto source = [&](int i, int k) {
    return work.input[i] + row * work.input_row_bytes[i] + part(k) * 2 * kColumns;
  };
  overlap.begin([&] { static_for<2>([&](auto i) { prefetch_to_l2(source(i, 0)); }); });
  Vector in[kParts][2];
  static_for<2 * kParts>(
      [&](auto n) { in[n / 2][n % 2] = load_aligned<2 * kColumns>(source(n % 2, n / 2)); });

  // All of this happens while the loads are on their way.
  keep_loads_together(kByWarps ? work.one : work.one * blockDim.y);
  const ClusterMax cluster(kBlocks);
  char* codes = work.output + row * work.output_row_bytes;
  char* scale_to = work.scales + row * work.scale_row_bytes +
                   (kByWarps ? std::uint64_t{member / kWarp} * work.scale_group_bytes : 0);
  ScaleRule rule = work.rule;
  rule.kind = ScaleRule::Kind::ratio;

  float y[kParts][kColumns];
  float amax = 0;
  static_for<kParts>([&](auto k) {
    float x[2][kColumns];
    static_for<2>([&](auto i) { decode_vector<Number, 2 * kColumns>(in[k][i], x[i]); });
    values_of<ops::silu_and_mul, kColumns>(x[0], x[1], {}, y[k]);
    for (const float value : y[k]) amax = fmaxf(amax, fabsf(value));
  });
  const Scale scale = rule.of<false>(kByWarps ? warp_max(amax) : cluster.of(amax, member), 1);
  static_for<kParts>([&](auto k) {
    for (float& value : y[k]) value *= scale.factor;
    store_aligned<kColumns>(codes + part(k) * kColumns, encode_vector<E4m3, kColumns>(y[k]));
  });
  if ((kByWarps ? member % kWarp : member) == 0) store_piece<std::uint32_t>(scale_to, scale.stored);
}

template <class Number>
auto* small_fp8_kernel_for(const SmallFp8Tuning& tuning) {
  if (tuning.team == SmallTeam::warp) return small_fp8_kernel<Number, SmallTeam::warp, 4>;
  if (tuning.team == SmallTeam::cluster) return small_fp8_kernel<Number, SmallTeam::cluster, 8>;
  if (tuning.columns_per_thread == 4) return small_fp8_kernel<Number, SmallTeam::block, 4>;
  if (tuning.columns_per_thread == 8) return small_fp8_kernel<Number, SmallTeam::block, 8>;
  return small_fp8_kernel<Number, SmallTeam::block, 8, 2>;
}

// Gives nothing if the call is not one of these. Its rows must be aligned.
inline std::optional<Status> launch_small_fp8(const Groups& groups, const Card& card, Launch launch) {
  if (!SiluToFp8<DType::bf16>::fits(groups) && !SiluToFp8<DType::fp16>::fits(groups)) return std::nullopt;
  const std::optional<SmallFp8Tuning> tuning =
      tune_small_fp8(card, groups.rows, groups.columns, groups.group_columns);
  if (!tuning) return std::nullopt;
  const SmallFp8 work{{groups.input[0], groups.input[1]},
                      {groups.input_row_bytes[0], groups.input_row_bytes[1]},
                      static_cast<std::uint32_t>(groups.columns / std::min(tuning->columns_per_thread, 8)),
                      static_cast<std::uint32_t>(tuning->threads),
                      groups.output_row_bytes,
                      groups.output,
                      groups.scales.data,
                      groups.scales.per_row,
                      groups.scales.per_group,
                      groups.rule};
  auto* kernel =
      groups.dtype == DType::bf16 ? small_fp8_kernel_for<Bf16>(*tuning) : small_fp8_kernel_for<Fp16>(*tuning);
  const auto blocks = static_cast<std::uint32_t>(tuning->blocks);
  const Grid grid = tuning->team == SmallTeam::warp
                        ? Grid{.blocks = blocks, .threads = tuning->threads, .blocks_in_y = groups.rows}
                        : Grid{blocks * groups.rows, tuning->threads, tuning->blocks};
  return launch_kernel(kernel, card, grid, launch, work);
}

}  // namespace gpubench::kernels

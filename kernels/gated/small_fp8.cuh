#pragma once

// SiLU to fp8 for a case that the card holds at once. Its time is one thread's latency, so a thread takes
// half an item where it can, and reads one line of arguments before its loads.

#include "kernels/gated/recipes.cuh"
#include "kernels/gated/reduce.cuh"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

// The grid's y counts rows. A part is the columns that a thread loads at once.
struct SmallFp8 {
  const char* input[2];
  std::uint32_t input_row_bytes[2];
  std::uint32_t parts;    // of a row
  std::uint32_t threads;  // of a block
  std::uint32_t blocks;   // of a row
  std::uint32_t output_row_bytes;
  char* output;
  char* scales;
  std::uint32_t scale_row_bytes;
  std::uint32_t scale_group_bytes;
  ScaleRule rule;
};

// A group is a whole row, or else the columns of one warp.
template <class Number, int kColumns, int kParts, bool kWholeRow>
__global__ void __launch_bounds__(kWholeRow ? kMostBlockThreads : kAlignedThreads)
    small_fp8_kernel(Overlap overlap, const __grid_constant__ SmallFp8 work) {
  const std::uint32_t member = blockIdx.x * work.threads + threadIdx.x;
  if (!kWholeRow && member >= work.parts) return;
  // A thread past the row's end repeats the last part, which changes neither the scale nor the codes.
  const auto part = [&](int k) { return min(member + k * work.blocks * work.threads, work.parts - 1); };
  const auto source = [&](int i, int k) {
    return work.input[i] + std::uint64_t{blockIdx.y} * work.input_row_bytes[i] + part(k) * 2 * kColumns;
  };
  overlap.begin([&] { static_for<2>([&](auto i) { prefetch_to_l2(source(i, 0)); }); });
  Vector in[kParts][2];
  static_for<2 * kParts>(
      [&](auto n) { in[n / 2][n % 2] = load_aligned<2 * kColumns>(source(n % 2, n / 2)); });

  // All of this happens while the loads are on their way.
  const ClusterMax cluster(kWholeRow ? work.blocks : 1);
  char* codes = work.output + std::uint64_t{blockIdx.y} * work.output_row_bytes;
  char* scale_to = work.scales + std::uint64_t{blockIdx.y} * work.scale_row_bytes +
                   (kWholeRow ? 0 : std::uint64_t{member / kWarp} * work.scale_group_bytes);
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
  const Scale scale = rule.of<false>(kWholeRow ? cluster.of(amax, member) : warp_max(amax), 1);
  static_for<kParts>([&](auto k) {
    for (float& value : y[k]) value *= scale.factor;
    store_aligned<kColumns>(codes + part(k) * kColumns, encode_vector<E4m3, kColumns>(y[k]));
  });
  if ((kWholeRow ? member : member % kWarp) == 0) store_piece<std::uint32_t>(scale_to, scale.stored);
}

template <class Number>
auto* small_fp8_kernel_for(const SmallFp8Tuning& tuning) {
  return !tuning.whole_row                ? small_fp8_kernel<Number, 4, 1, false>
         : tuning.columns_per_thread == 4 ? small_fp8_kernel<Number, 4, 1, true>
         : tuning.columns_per_thread == 8 ? small_fp8_kernel<Number, 8, 1, true>
                                          : small_fp8_kernel<Number, 8, 2, true>;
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
                      static_cast<std::uint32_t>(tuning->blocks),
                      groups.output_row_bytes,
                      groups.output,
                      groups.scales.data,
                      groups.scales.per_row,
                      groups.scales.per_group,
                      groups.rule};
  auto* kernel =
      groups.dtype == DType::bf16 ? small_fp8_kernel_for<Bf16>(*tuning) : small_fp8_kernel_for<Fp16>(*tuning);
  return launch_kernel(kernel, card,
                       {.blocks = work.blocks,
                        .threads = tuning->threads,
                        .cluster = tuning->whole_row ? tuning->blocks : 1,
                        .blocks_in_y = groups.rows},
                       launch, work);
}

}  // namespace gpubench::kernels

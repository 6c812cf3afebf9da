// Chooses a grouped kernel and its grid for each routed or quantised call of the library.

#include "kernels/grouped/calls.h"
#include "kernels/grouped/instances.cuh"
#include "kernels/grouped/tuning.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {
namespace {

// Whether an AlignedFragment of so many columns can take an aligned launch, with `lanes` for a group.
bool suits_aligned_fragment(const Groups& groups, int columns, int lanes) {
  const std::uint32_t stored_bytes = std::min(columns * bits_of(groups.code) / 8, 16U);
  const bool fills_lanes = groups.per_row.divisor() == 1 || groups.group_columns == lanes * columns;
  return fills_lanes && groups.columns % columns == 0 &&
         misalignment<16>(groups.output) % stored_bytes == 0 && groups.output_row_bytes % stored_bytes == 0;
}

// `threads` share a group.
void set_mapping(Groups& groups, Mapping& mapping, int threads) {
  mapping.aligned = mapping.aligned && suits_aligned_fragment(groups, mapping.columns, threads);
  groups.threads_per_row = Divider(groups.per_row.divisor() * threads);
  groups.last_part = groups.columns / mapping.columns - 1;
}

// Lanes share a group as if it were this wide.
int padded_group(const Groups& groups) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(groups.group_columns, kPackColumns))));
}

bool is_light(const Groups& groups) {
  return groups.formula.op == Activation::silu_and_mul && groups.code != Code::e2m1;
}

// For a matrix, or an expert, of so many rows.
int band_rows_for(const Groups& groups, Mapping mapping, std::int64_t rows) {
  const bool by_rows = groups.scales.per_group <= (groups.scales.in_bytes ? 1U : 4U);
  if (!mapping.compiled || by_rows) return 1;
  return rows_of_band(std::int64_t{groups.group_columns} << groups.scales.word_shift, rows);
}

// Gives each thread `wanted` columns, if a kernel with so many suits the launch. A band needs two packs, or a
// warp would read too little of each row.
void set_lanes(Groups& groups, Mapping& mapping, int wanted, int band_rows) {
  const int padded = padded_group(groups);
  if (band_rows > 1 && wanted == kPackColumns) wanted *= 2;
  if (mapping.aligned && wanted <= padded && padded / wanted <= kWarp &&
      suits_aligned_fragment(groups, wanted, padded / wanted))
    mapping.columns = wanted;
  mapping.lanes = std::max(padded / mapping.columns, 1);
  groups.log2_sharers = std::countr_zero(static_cast<unsigned>(mapping.lanes));
  set_mapping(groups, mapping, mapping.lanes);
  if (mapping.aligned && mapping.columns > kPackColumns)
    mapping.band_rows = std::min(band_rows, kWarp / mapping.lanes);
}

std::uint32_t warps_for(const Groups& groups, Mapping mapping, std::int64_t rows) {
  return warps_in_bands(static_cast<std::uint32_t>(rows), groups.threads_per_row.divisor(),
                        mapping.band_rows);
}

std::uint32_t blocks_for_rows(const Card& card, int threads, std::uint32_t rows, const GroupedLaunch& how) {
  return how.experts.counts == nullptr ? rows : blocks_for_live_rows(card, threads, rows, how.expected_rows);
}

Status launch_large_groups(void (*kernel)(Overlap, LargeGroups), int threads, const Groups& groups,
                           const Card& card, const GroupedLaunch& how) {
  return launch_kernel(kernel, card,
                       {.blocks = blocks_for_rows(card, threads, groups.rows, how),
                        .threads = threads,
                        .blocks_in_y = groups.per_row.divisor()},
                       how.launch, {how.experts, groups});
}

Status launch_streaming(const Groups& groups, Mapping mapping, const Card& card, const GroupedLaunch& how) {
  const int threads = threads_for_packs(divide_up(groups.group_columns, kPackColumns), kMaxGroupThreads);
  return launch_large_groups(streaming_kernel(groups, mapping), threads, groups, card, how);
}

Status launch_experts_by_blocks(Groups groups, Mapping mapping, const Card& card, const GroupedLaunch& how) {
  mapping.columns = 2 * kPackColumns;
  const int threads = divide_up(groups.columns, mapping.columns * kWarp) * kWarp;
  if (groups.per_row.divisor() > 1 || bits_of(groups.code) != 8 || threads > kMaxGroupThreads)
    return launch_streaming(groups, mapping, card, how);
  set_mapping(groups, mapping, threads);
  if (!mapping.aligned) return launch_streaming(groups, mapping, card, how);
  return launch_large_groups(expert_block_kernel(groups, mapping), threads, groups, card, how);
}

Status launch_experts(Groups groups, Mapping mapping, const Card& card, const GroupedLaunch& how) {
  const Experts& experts = how.experts;
  if (groups.group_columns > kWarp * kPackColumns)
    return launch_experts_by_blocks(groups, mapping, card, how);
  const ExpertWork work{groups.rows, how.expected_rows, experts.count,
                        experts.prefix ? kPrefixAlignment : experts.most,
                        std::int64_t{groups.per_row.divisor()} * padded_group(groups)};
  // An expert's threads, and all the experts' warps, are counted in 31 bits.
  const std::int64_t most_threads = (experts.most + kWarp) * work.columns / kPackColumns;
  if (most_threads * divide_up(work.experts, kWarp) > INT32_MAX)
    return launch_streaming(groups, mapping, card, how);

  const std::int64_t expert_rows = divide_up(work.likely_rows(), work.experts);
  set_lanes(groups, mapping, expert_columns_per_thread(card, work),
            band_rows_for(groups, mapping, expert_rows));
  // An expert's last warp may be short.
  const bool has_short_warps = mapping.band_rows > 1 || groups.threads_per_row.divisor() % kWarp != 0;
  const std::int64_t items = warps_for(groups, mapping, work.likely_rows()) +
                             (has_short_warps ? work.experts * warps_for(groups, mapping, 1) : 0);
  const std::int64_t wave = card.resident_threads() / kWarp * (mapping.columns > kPackColumns ? 3 : 4) / 4;
  const std::uint32_t guessed = warps_for(groups, mapping, rows_to_guess(work));
  const std::int64_t segments = std::min(work.rows / work.segment_rows, work.experts);
  const std::int64_t guessed_warps = std::min(guessed * segments, kColumnsInWait / (kWarp * mapping.columns));
  const std::int64_t warps =
      warps_for_experts(work, items, wave, is_light(groups) || groups.code == Code::input_dtype);
  const int threads = expert_threads(card, work);
  const std::uint32_t warps_of_block = threads / kWarp;
  const auto blocks = static_cast<std::uint32_t>(divide_up(warps, warps_of_block));
  return launch_kernel(expert_kernel(groups, mapping, threads), card, {blocks, threads}, how.launch,
                       {how.experts, blocks * warps_of_block, warps_of_block,
                        static_cast<std::uint32_t>(guessed_warps), Divider(std::max(guessed, 1U)), groups});
}

Status launch_lanes(Groups groups, Mapping mapping, const Card& card, Launch launch) {
  const int wanted =
      columns_per_lane(card, std::int64_t{groups.rows} * groups.columns, is_light(groups), mapping.compiled);
  set_lanes(groups, mapping, mapping.columns > kPackColumns ? mapping.columns : wanted,
            band_rows_for(groups, mapping, groups.rows));
  const std::uint32_t threads = warps_for(groups, mapping, groups.rows) * kWarp;
  const int bits_per_column = 16 * mapping.inputs + static_cast<int>(bits_of(groups.code));
  const int per_block = threads_for_lanes(card, threads, bits_per_column * mapping.columns / 8);
  // A few rows have too few threads of their own to zero the rest of their tiles in good time.
  const auto for_padding = static_cast<std::uint32_t>(
      std::min<std::int64_t>(groups.padding.words / 2, card.resident_threads() / 4));
  return launch_kernel(lane_kernel(groups, mapping, per_block), card,
                       {divide_up(std::max(threads, for_padding), per_block), per_block}, launch, groups);
}

Status launch_dense(Groups groups, Mapping mapping, const Card& card, const GroupedLaunch& how) {
  const std::uint32_t count = groups.rows * groups.per_row.divisor();
  const std::int64_t packs = divide_up(groups.group_columns, kPackColumns);
  QuantizeTuning tuning;
  const auto tune = [&] {
    tuning = tune_quantize(card, count, packs, mapping.inputs, mapping.aligned);
    mapping.columns = tuning.packs_per_thread * kPackColumns;
  };
  tune();
  if (tuning.scope == Scope::lanes) return launch_lanes(groups, mapping, card, how.launch);
  // An aligned kernel takes only rows that are one group each, and the library has few for the most packs.
  if (groups.per_row.divisor() > 1 || !suits_aligned_fragment(groups, mapping.columns, 0) ||
      (!mapping.compiled && block_kernel(groups, mapping) == nullptr)) {
    mapping.aligned = false;
    tune();
  }
  if (tuning.scope == Scope::streaming) return launch_streaming(groups, mapping, card, how);
  groups.log2_sharers = std::countr_zero(static_cast<unsigned>(tuning.cluster));
  set_mapping(groups, mapping, tuning.threads * tuning.cluster);
  return launch_kernel(block_kernel(groups, mapping), card,
                       {count * tuning.cluster, tuning.threads, tuning.cluster}, how.launch, groups);
}

template <class Number, bool kDependent>
Status launch_small_fp8_of(const Groups& groups, SmallFp8Tuning tuning, const Card& card, Launch launch) {
  const auto work = [&]<class Geometry>(Geometry geometry) {
    return SmallFp8<Geometry>{{groups.input[0], groups.input[1]},
                              groups.output,
                              reinterpret_cast<float*>(groups.scales.data),
                              groups.input_row_bytes[0] - 2 * groups.columns,
                              geometry};
  };
  const std::uint32_t parts = groups.columns / std::min(tuning.columns_per_thread, 8);
  if (tuning.scope == SmallFp8Scope::warp) {
    return launch_kernel(small_fp8_by_warps<Number, kDependent>, card,
                         {divide_up(groups.rows * parts, kAlignedThreads), kAlignedThreads}, launch,
                         work(WarpGroups{groups.rows * parts, Quotient(parts)}));
  }
  auto* kernel = tuning.scope == SmallFp8Scope::cluster
                     ? small_fp8_by_rows<Number, kDependent, kMaxCluster, 8, 1>
                 : tuning.columns_per_thread == 4 ? small_fp8_by_rows<Number, kDependent, 1, 4, 1>
                 : tuning.columns_per_thread == 8 ? small_fp8_by_rows<Number, kDependent, 1, 8, 1>
                                                  : small_fp8_by_rows<Number, kDependent, 1, 8, 2>;
  return launch_kernel(kernel, card, {groups.rows * tuning.cluster, tuning.threads, tuning.cluster}, launch,
                       work(RowGroups{parts, static_cast<std::uint32_t>(tuning.threads)}));
}

bool is_usual_fp8_call(const Groups& groups) {
  const std::uint32_t scales = groups.per_row.divisor();
  const bool rows_fit = groups.output_row_bytes == static_cast<std::uint32_t>(groups.columns) &&
                        groups.scales.per_row == 4 * scales &&
                        groups.input_row_bytes[0] == groups.input_row_bytes[1] &&
                        std::int64_t{groups.rows} * groups.input_row_bytes[0] <= kMaxRowSpread;
  return (Bf16ToFp8::fits(groups) || Fp16ToFp8::fits(groups)) && groups.rule.carry == 0 &&
         (groups.rows == 1 || rows_fit) && (scales == 1 || groups.scales.per_group == 4);
}

// Gives nothing if the call is not for a small_fp8 kernel. Its rows must be aligned.
std::optional<Status> launch_small_fp8(const Groups& groups, const Card& card, Launch launch) {
  const std::optional<SmallFp8Tuning> tuning =
      tune_small_fp8(card, groups.rows, groups.columns, groups.group_columns);
  if (!tuning || !is_usual_fp8_call(groups)) return std::nullopt;
  const auto launch_of = [&]<class Number>(Number) {
    return launch.dependent ? launch_small_fp8_of<Number, true> : launch_small_fp8_of<Number, false>;
  };
  return (groups.dtype == DType::bf16 ? launch_of(Bf16{}) : launch_of(Fp16{}))(groups, *tuning, card, launch);
}

// A user's formula has only compiled kernels. A built-in op has the library's too, in case there is no NVRTC.
template <class Run>
Status compiled_or_not(Activation op, bool specialize, const Run& run) {
  if (added_formula(op) != nullptr) return run(true);
  const Status status = run(specialize);
  return status == Status::compile_failed ? run(false) : status;
}

Status launch_groups(const Groups& groups, int inputs, bool aligned, const GroupedLaunch& how) {
  Card card = current_card();
  // Clusters need Hopper's instructions in the code, which all of this file's kernels have or lack alike.
  card.major = compiled_major(reinterpret_cast<const void*>(groups_by_streaming<Unspecialized, 1>));
  const bool dense = how.experts.counts == nullptr;
  if (dense && aligned && inputs == 2) {
    if (const std::optional<Status> status = launch_small_fp8(groups, card, how.launch)) return *status;
  }
  return compiled_or_not(
      groups.formula.op, how.launch.specialize && aligned && inputs == 2, [&](bool compiled) {
        const Mapping mapping{inputs, aligned, compiled, how.experts.prefix ? kPrefixRows : 0};
        return dense ? launch_dense(groups, mapping, card, how) : launch_experts(groups, mapping, card, how);
      });
}

Status launch_whole_rows(const WholeRows& rows, RowPass pass, const GroupedLaunch& how) {
  const Card card = current_card();
  const int threads = threads_for_packs(divide_up(rows.columns, kPackColumns), kAlignedThreads);
  const bool specialize = how.launch.specialize && pass == RowPass::backward_by_vectors;
  return compiled_or_not(rows.formula.op, specialize, [&](bool compiled) {
    return launch_kernel(row_kernel(rows.formula.op, pass, compiled), card,
                         {blocks_for_rows(card, threads, rows.rows, how), threads}, how.launch,
                         {how.experts, rows});
  });
}

constexpr GroupedRunner kOnGpu{launch_groups, launch_whole_rows, kMaxPacksPerLaunch};

}  // namespace

Status routed_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Routing routing,
                      Output y, Launch launch) {
  return kOnGpu.routed_forward(op, parameters, extent, x, routing, y, launch);
}

Status routed_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                       Routing routing, Input dy, Operands<Output> dx, float* dweights, Launch launch) {
  return kOnGpu.routed_backward(op, parameters, extent, x, routing, dy, dx, dweights, launch);
}

Status quantized_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                         Routing routing, Output y, Quantization quantization, Launch launch) {
  return kOnGpu.quantized_forward(op, parameters, extent, x, routing, y, quantization, launch);
}

Status silu_and_mul_fp8(Extent extent, Operands<Input> x, Output y, Scaling scaling, Launch launch) {
  return quantized_forward(Activation::silu_and_mul, {}, extent, x, {}, y, as_quantization(scaling), launch);
}

Status quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch launch) {
  return kOnGpu.quantize_fp8(extent, x, y, scaling, launch);
}

}  // namespace gpubench::kernels

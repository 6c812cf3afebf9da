#pragma once

// Finds the instance of a grouped kernel for a launch: one that is compiled for it at run time, or the
// nearest of those in the library.

#include "kernels/grouped/kernels.cuh"
#include "kernels/jit/jit.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

// How a launch divides its work among threads.
struct Mapping {
  int inputs = 2;
  bool aligned = false;  // for an AlignedFragment
  bool compiled = false;
  int features = 0;            // those that its Groups do not show
  int columns = kPackColumns;  // of a thread
  int lanes = 0;               // of a group, or 0 if blocks share it
  int band_rows = 1;
};

inline int features_of(const Groups& groups, Mapping mapping) {
  const bool ragged = mapping.aligned && groups.last_part + 1 != groups.threads_per_row.divisor();
  return mapping.features | (groups.weights != nullptr ? kWeights : 0) |
         (groups.pack_bytes == 32 ? kInterleaved : 0) | (ragged ? kRaggedRows : 0) |
         (groups.scales.word_shift != 0 ? kScalesInWords : 0) |
         (groups.scales.swizzled ? kSwizzledScales : 0) | (groups.scales.by_expert ? kScalesByExpert : 0) |
         (groups.has_padding ? kPaddedTiles : 0);
}

constexpr const char* kGroupedKernels = "kernels/grouped/kernels.cuh";

// The pattern starts with a Specialization's four numbers.
template <class Parameter>
auto compiled_kernel(const char* pattern, const Groups& groups, Mapping mapping, auto... more) {
  return as_kernel<Overlap, Parameter>(
      kernel_for(groups.formula.op, kGroupedKernels, pattern,
                 {static_cast<int>(groups.dtype), static_cast<int>(groups.code),
                  static_cast<int>(groups.rule.kind), features_of(groups, mapping), more...}));
}

#define GPUBENCH_SPECIALIZATION "Specialization<Functor, DType(%), Code(%), ScaleRule::Kind(%), %>"

// The bits of a code for FragmentOf.
inline int fragment_bits(const Groups& groups, Mapping mapping) {
  return mapping.aligned ? static_cast<int>(bits_of(groups.code)) : 0;
}

// The library has these for callers who compile nothing. Each takes any layout of its scales.
template <class Op, Activation kOp, DType kDType, Code kCode, ScaleRule::Kind kKind,
          int kLayouts = kKind == ScaleRule::Kind::ratio || kKind == ScaleRule::Kind::given
                             ? 0
                             : kScalesInWords | kSwizzledScales | kPaddedTiles>
struct Prebuilt : Specialization<FunctorOf<Op>, kDType, kCode, kKind,
                                 kLayouts | kRaggedRows | kScalesByExpert | kPrefixRows> {
  static bool fits(const Groups& groups) {
    return groups.formula.op == kOp && groups.dtype == kDType && groups.code == kCode &&
           groups.rule.kind == kKind && groups.weights == nullptr;
  }
};

// SiLU's to fp8 also serve quantize_fp8, which has no op.
template <DType kDType, Code kCode, ScaleRule::Kind kKind>
using SiluTo = Prebuilt<ops::silu_and_mul, Activation::silu_and_mul, kDType, kCode, kKind>;

using Bf16ToFp8 = SiluTo<DType::bf16, Code::e4m3, ScaleRule::Kind::ratio>;
using Fp16ToFp8 = SiluTo<DType::fp16, Code::e4m3, ScaleRule::Kind::ratio>;
using Bf16ToStaticFp8 = SiluTo<DType::bf16, Code::e4m3, ScaleRule::Kind::given>;
using Fp16ToStaticFp8 = SiluTo<DType::fp16, Code::e4m3, ScaleRule::Kind::given>;
using Bf16ToInt8 = SiluTo<DType::bf16, Code::int8, ScaleRule::Kind::ratio>;
using Bf16ToMxfp8 = SiluTo<DType::bf16, Code::e4m3, ScaleRule::Kind::power_of_two>;
using Bf16ToMxfp4 = SiluTo<DType::bf16, Code::e2m1, ScaleRule::Kind::power_of_two>;
using Bf16ToNvfp4 = SiluTo<DType::bf16, Code::e2m1, ScaleRule::Kind::e4m3>;
using ClampedToFp8 = Prebuilt<ops::silu_and_mul_clamp, Activation::silu_and_mul_clamp, DType::bf16,
                              Code::e4m3, ScaleRule::Kind::ratio>;

// A row of a table of kernels. The first row that fits a launch wins, so the most specialised come first.
template <class Parameter>
struct Candidate {
  bool (*fits)(const Groups&, Mapping);
  void (*kernel)(Overlap, Parameter);
};

// Gives null if no row fits.
template <class Parameter, std::size_t kRows>
auto first_match(const Candidate<Parameter> (&table)[kRows], const Groups& groups, Mapping mapping) {
  const auto* row = std::find_if(table, table + kRows, [&](auto each) { return each.fits(groups, mapping); });
  return row != table + kRows ? row->kernel : nullptr;
}

// kLanes is 0 in a kernel for any number of lanes.
template <class Spec, class Fragment, int kLanes>
bool fits(const Groups& groups, Mapping is) {
  if constexpr (!std::is_same_v<Spec, Unspecialized>) {
    if (!Spec::fits(groups)) return false;
  }
  return is.inputs == Fragment::kInputCount && is.columns == Fragment::kColumns &&
         (kLanes == 0 || is.lanes == kLanes) && fragment_bits(groups, is) == Fragment::kCodeBits;
}

template <class Spec, class Fragment, int kLanes = 0>
constexpr Candidate<Groups> kByLanes{fits<Spec, Fragment, kLanes>, groups_by_lanes<Spec, Fragment, kLanes>};

template <class Spec, class Fragment, int kLanes = 0>
constexpr Candidate<ExpertGroups> kOfExperts{fits<Spec, Fragment, kLanes>,
                                             expert_groups_by_lanes<Spec, Fragment, kLanes>};

template <class Spec, class Fragment>
constexpr Candidate<Groups> kByBlocks{fits<Spec, Fragment, 0>, groups_by_blocks<Spec, Fragment>};

// An aligned fragment's arguments are its inputs, the bits of a code and its columns. A general one's are its
// inputs and its packs.
template <class... Fp8>
constexpr Candidate<Groups> kLaneKernels[] = {kByLanes<Bf16ToFp8, AlignedFragment<2, 8, 8>, 16>,
                                              kByLanes<Fp8, AlignedFragment<2, 8, 8>>...,
                                              kByLanes<Fp8, AlignedFragment<2, 8, 16>>...,
                                              kByLanes<Fp8, GeneralFragment<2, 1>>...,
                                              kByLanes<Fp8, GeneralFragment<2, 2>>...,
                                              kByLanes<Fp8, AlignedFragment<1, 8, 8>>...,
                                              kByLanes<Fp8, AlignedFragment<1, 8, 16>>...,
                                              kByLanes<Fp8, GeneralFragment<1, 1>>...,
                                              kByLanes<Fp8, GeneralFragment<1, 2>>...,
                                              kByLanes<Bf16ToNvfp4, AlignedFragment<2, 4, 8>, 2>,
                                              kByLanes<Bf16ToNvfp4, AlignedFragment<2, 4, 16>, 1>,
                                              kByLanes<Bf16ToMxfp4, AlignedFragment<2, 4, 8>, 4>,
                                              kByLanes<Bf16ToMxfp4, AlignedFragment<2, 4, 16>, 2>,
                                              kByLanes<Bf16ToMxfp8, AlignedFragment<2, 8, 8>, 4>,
                                              kByLanes<Bf16ToInt8, AlignedFragment<2, 8, 8>, 16>,
                                              kByLanes<ClampedToFp8, AlignedFragment<2, 8, 8>, 16>,
                                              kByLanes<ClampedToFp8, AlignedFragment<2, 8, 16>, 8>,
                                              kByLanes<Unspecialized, AlignedFragment<2, 4, 8>>,
                                              kByLanes<Unspecialized, AlignedFragment<2, 4, 16>>,
                                              kByLanes<Unspecialized, AlignedFragment<2, 8, 8>>,
                                              kByLanes<Unspecialized, AlignedFragment<2, 8, 16>>,
                                              kByLanes<Unspecialized, AlignedFragment<2, 16, 8>>,
                                              kByLanes<Unspecialized, AlignedFragment<2, 16, 16>>,
                                              kByLanes<Unspecialized, GeneralFragment<2, 1>>,
                                              kByLanes<Unspecialized, GeneralFragment<2, 2>>};

inline auto lane_kernel(const Groups& groups, Mapping mapping, int threads) {
  if (!mapping.compiled)
    return first_match(kLaneKernels<Bf16ToFp8, Fp16ToFp8, Bf16ToStaticFp8, Fp16ToStaticFp8>, groups, mapping);
  return compiled_kernel<Groups>("groups_by_lanes<" GPUBENCH_SPECIALIZATION ", FragmentOf<%, %>, %, %, %>",
                                 groups, mapping, fragment_bits(groups, mapping), mapping.columns,
                                 mapping.lanes, mapping.band_rows, threads);
}

template <class... Fp8>
constexpr Candidate<Groups> kBlockKernels[] = {
    kByBlocks<Fp8, AlignedFragment<2, 8, 8>>...,        kByBlocks<Fp8, AlignedFragment<2, 8, 16>>...,
    kByBlocks<Fp8, AlignedFragment<2, 8, 32>>...,       kByBlocks<Fp8, GeneralFragment<2, 1>>...,
    kByBlocks<Fp8, GeneralFragment<2, 2>>...,           kByBlocks<Fp8, AlignedFragment<1, 8, 8>>...,
    kByBlocks<Fp8, AlignedFragment<1, 8, 16>>...,       kByBlocks<Fp8, AlignedFragment<1, 8, 32>>...,
    kByBlocks<Fp8, GeneralFragment<1, 1>>...,           kByBlocks<Fp8, GeneralFragment<1, 2>>...,
    kByBlocks<Unspecialized, AlignedFragment<2, 8, 8>>, kByBlocks<Unspecialized, AlignedFragment<2, 8, 16>>,
    kByBlocks<Unspecialized, GeneralFragment<2, 1>>,    kByBlocks<Unspecialized, GeneralFragment<2, 2>>};

inline auto block_kernel(const Groups& groups, Mapping mapping) {
  if (!mapping.compiled) return first_match(kBlockKernels<Bf16ToFp8, Fp16ToFp8>, groups, mapping);
  return compiled_kernel<Groups>("groups_by_blocks<" GPUBENCH_SPECIALIZATION ", FragmentOf<%, %>>", groups,
                                 mapping, fragment_bits(groups, mapping), mapping.columns);
}

constexpr Candidate<ExpertGroups> kExpertKernels[] = {kOfExperts<Bf16ToFp8, AlignedFragment<2, 8, 8>, 16>,
                                                      kOfExperts<Bf16ToFp8, AlignedFragment<2, 8, 16>, 8>,
                                                      kOfExperts<ClampedToFp8, AlignedFragment<2, 8, 8>, 16>,
                                                      kOfExperts<ClampedToFp8, AlignedFragment<2, 8, 16>, 8>,
                                                      kOfExperts<Unspecialized, AlignedFragment<2, 4, 8>>,
                                                      kOfExperts<Unspecialized, AlignedFragment<2, 4, 16>>,
                                                      kOfExperts<Unspecialized, AlignedFragment<2, 8, 8>>,
                                                      kOfExperts<Unspecialized, AlignedFragment<2, 8, 16>>,
                                                      kOfExperts<Unspecialized, AlignedFragment<2, 16, 8>>,
                                                      kOfExperts<Unspecialized, AlignedFragment<2, 16, 16>>,
                                                      kOfExperts<Unspecialized, GeneralFragment<2, 1>>};

inline auto expert_kernel(const Groups& groups, Mapping mapping, int threads) {
  if (!mapping.compiled) return first_match(kExpertKernels, groups, mapping);
  return compiled_kernel<ExpertGroups>(
      "expert_groups_by_lanes<" GPUBENCH_SPECIALIZATION ", FragmentOf<%, %>, %, %, %>", groups, mapping,
      fragment_bits(groups, mapping), mapping.columns, mapping.lanes, mapping.band_rows, threads);
}

inline auto expert_block_kernel(const Groups& groups, Mapping mapping) {
  if (!mapping.compiled) return expert_groups_by_blocks<Unspecialized, AlignedFragment<2, 8, 16>>;
  return compiled_kernel<LargeGroups>(
      "expert_groups_by_blocks<" GPUBENCH_SPECIALIZATION ", FragmentOf<8, 16>>", groups, mapping);
}

inline auto streaming_kernel(const Groups& groups, Mapping mapping) {
  if (!mapping.compiled)
    return mapping.inputs == 2 ? groups_by_streaming<Unspecialized, 2>
                               : groups_by_streaming<Unspecialized, 1>;
  return compiled_kernel<LargeGroups>("groups_by_streaming<" GPUBENCH_SPECIALIZATION ", 2>", groups, mapping);
}

inline auto row_kernel(Activation op, RowPass pass, bool compiled) {
  if (compiled) {
    return as_kernel<Overlap, ExpertRows>(
        kernel_for(op, kGroupedKernels, "whole_rows_kernel<RowPass(%), Functor>", {static_cast<int>(pass)}));
  }
  return pass == RowPass::forward    ? whole_rows_kernel<RowPass::forward>
         : pass == RowPass::backward ? whole_rows_kernel<RowPass::backward>
                                     : whole_rows_kernel<RowPass::backward_by_vectors>;
}

}  // namespace gpubench::kernels

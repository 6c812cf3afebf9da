#pragma once

// Each gated op stored in each of kernels::kFormats, with its scales.

#include "gpubench/quantization.h"
#include "ops/activation/family.h"
#include "ops/common/builtin_op.h"

namespace gpubench::quantize {

Ops ops();

constexpr auto kRoundingNames = name_list("none", "ceil", "floor", "even");
constexpr auto kLayoutNames = name_list("rows", "columns", "packed", "swizzled");

// How a case stores its result.
struct Storage {
  explicit Storage(const Case& point);

  kernels::Quantization quantization;  // It has no pointers, and its group is 0 if one scale serves all.
  kernels::ScaleTensor scales;
  std::int64_t groups = 0;  // of a row

  DType code() const { return info_of(quantization.format).code; }
  bool has_given() const { return groups == 0 || quantization.format == kernels::Format::nvfp4; }

  // Whether it is what kernels::Scaling can describe.
  bool is_plain_fp8() const;

  kernels::Quantization for_library(const Tensors& tensors) const;
};

constexpr const char* kOnlyPlainFp8 = "it has only fp8, with fp32 scales in the `rows` layout";

struct Operands : activation::Operands {
  Matrix scales;           // or the one given scale
  std::int64_t group = 0;  // the columns that share one of `scales`; 0 if one scale serves all
};

// For a case that is_plain_fp8().
Operands operands_of(const Case& point, const Tensors& tensors);

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);
Prepared prepare_naive(const Problem& problem, Device& device);
Prepared prepare_rowwise(const Problem& problem, Device& device);

}  // namespace gpubench::quantize

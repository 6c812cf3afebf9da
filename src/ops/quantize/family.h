#pragma once

// silu_and_mul stored as fp8, with its scales.

#include "ops/activation/operands.h"
#include "ops/common/builtin_op.h"

namespace gpubench::quantize {

Ops ops();

constexpr kernels::Form kForm = kernels::Form::gate_then_up;

struct Operands : activation::Operands {
  Matrix scales;
  std::int64_t group = 0;     // the columns that share one of `scales`; 0 if one scale serves all
  bool power_of_two = false;  // if so, each scale is rounded up to one
};

bool has_power_of_two_scales(const Case& point);
constexpr const char* kOnlyFp32Scales = "it has only scale_type=fp32";

Operands operands_of(const Case& point, const Tensors& tensors);

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);
Prepared prepare_naive(const Problem& problem, Device& device);
Prepared prepare_rowwise(const Problem& problem, Device& device);

}  // namespace gpubench::quantize

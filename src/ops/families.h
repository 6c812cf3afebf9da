#pragma once

// The kinds of op. A family gives its members their tensors and their hard cases.

#include <memory>
#include <optional>

#include "gpubench/activation.h"
#include "gpubench/parameters.h"
#include "ops/op.h"

namespace gpubench {

constexpr const char* kFp8Op = "silu_and_mul_fp8";
constexpr const char* kClampOp = "clamp_position";

std::unique_ptr<Op> make_activation_op(kernels::Activation activation);
std::unique_ptr<Op> make_fp8_op();
std::unique_ptr<Op> make_clamp_op();

// Empty if the case's op is of another family.
std::optional<kernels::Activation> activation_of(const Case& problem);

// A case's parameters as its kernels take them. The reference uses these rounded values too.
kernels::Parameters parameters_of(const Case& problem);

// The columns of an fp8 case that share a computed scale; 0 if its scale is fixed.
std::int64_t scale_group_of(const Case& problem);

}  // namespace gpubench

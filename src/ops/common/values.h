#pragma once

// The values of floating-point inputs.

#include <cmath>
#include <cstdint>

#include "kernels/math/numbers.h"
#include "ops/common/builtin_op.h"
#include "ops/common/scan_oracle.h"

namespace gpubench {

GPUBENCH_INLINE std::uint64_t float_bits(DType dtype, float value) {
  if (dtype == DType::bf16) return kernels::Bf16::encode(value);
  return dtype == DType::fp16 ? kernels::Fp16::encode(value) : kernels::Fp32::encode(value);
}

// Every 16-bit pattern in turn. fp32 takes them as its high half, over random low halves in odd rows.
GPUBENCH_INLINE std::uint64_t hard_gate(DType dtype, std::int64_t index, std::uint64_t random) {
  const std::uint64_t pattern = index % kHardColumns;
  return dtype != DType::fp32 ? pattern
                              : pattern << 16 | (index / kHardColumns % 2 == 0 ? 0 : random & 0xFFFF);
}

// One value a row, so that each meets every gate.
GPUBENCH_INLINE std::uint64_t hard_up(DType dtype, std::int64_t index, std::uint64_t random) {
  const std::int64_t row = index / kHardColumns % kHardRows;
  const std::uint64_t infinity = float_bits(dtype, INFINITY);
  if (row == 0) return 1;             // the smallest subnormal
  if (row == 1) return infinity - 1;  // the largest finite value
  if (row == 2) return infinity;
  if (row < 5) return float_bits(dtype, normal_value(random));
  const float values[kHardRows - 5] = {1, -1, 0, 1.99F, -0.7F, 7, -7.5F, 1e-3F, 250, -6e4F, NAN};
  return float_bits(dtype, values[row - 5]);
}

// At most 1 where it is finite: a larger dy would let the order of the products decide what overflows.
GPUBENCH_INLINE std::uint64_t hard_gradient(DType dtype, std::uint64_t random) {
  const float values[16] = {1,     1,    1,     1,     -1,    -1, 0.5F,     0.99F,
                            -0.7F, 0.3F, -0.1F, 0.01F, 1e-4F, 0,  INFINITY, NAN};
  return float_bits(dtype, values[random % 16]);
}

// A quarter each of normal values, values round the bends and clamps of activations, tiny values, and
// outliers up to 2^top.
GPUBENCH_INLINE float wide_value(std::uint64_t random, float top) {
  const std::uint64_t kind = mix_bits(random);
  const float share = static_cast<float>(random >> 40) * 0x1p-24F;
  const float sign = (kind & 4) != 0 ? -1.0F : 1.0F;
  if (kind % 4 == 0) return normal_value(random);
  if (kind % 4 == 1) return sign * 12 * share;
  return sign * exp2f(kind % 4 == 2 ? -20 * share : 3 + (top - 3) * share);
}

// What a tensor's elements mean to the op.
enum class Operand {
  gate,
  up,
  gate_then_up,  // the two halves of each row
  up_then_gate,
  interleaved,  // gate at even columns, up at odd ones
  gradient,
};

struct FloatValues {
  DType dtype;
  InputValues values;
  Operand operand;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    if (values.distribution == Distribution::zeros) return 0;
    const bool hard = values.distribution == Distribution::hard;
    if (values.distribution == Distribution::normal || (operand == Operand::gradient && !hard))
      return float_bits(dtype, normal_value(at.random) * static_cast<float>(values.scale));
    if (operand == Operand::gradient) return hard_gradient(dtype, at.random);

    bool is_gate = operand == Operand::gate;
    std::int64_t index = at.index();
    if (operand == Operand::interleaved) {
      is_gate = at.column % 2 == 0;
      index /= 2;
    } else if (operand == Operand::gate_then_up || operand == Operand::up_then_gate) {
      const std::int64_t width = at.columns / 2;
      is_gate = (at.column < width) == (operand == Operand::gate_then_up);
      index = at.row * width + at.column - (at.column < width ? 0 : width);
    }
    // Whole rows of zeros and of tiny results show a quantiser's floor.
    if (!hard && !is_gate && at.row % 8 == 2) return 0;
    if (!hard && !is_gate && at.row % 8 == 5) return float_bits(dtype, normal_value(at.random) * 0x1p-20F);
    // A product of two outliers stays within fp16.
    if (!hard) return float_bits(dtype, wide_value(at.random, is_gate ? 9 : 6.5F));
    return is_gate ? hard_gate(dtype, index, at.random) : hard_up(dtype, index, at.random);
  }
};

}  // namespace gpubench

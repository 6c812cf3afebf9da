#pragma once

// The value of each element, as a function of its place. Nothing is stored to check inputs against.

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "core/contents.h"
#include "kernels/math/numbers.h"

namespace gpubench {

// The finaliser of SplitMix64.
GPUBENCH_INLINE std::uint64_t mix_bits(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
  return x ^ x >> 31;
}

// Box and Muller's transform.
GPUBENCH_INLINE float normal_value(std::uint64_t random) {
  const float radius = static_cast<float>((random >> 40) + 1) * 0x1p-24F;
  const float angle = static_cast<float>(random & 0xFFFFFF) * (6.2831853F * 0x1p-24F);
#ifdef __CUDA_ARCH__
  return sqrtf(fabsf(2 * __logf(radius))) * __cosf(angle);
#else
  return sqrtf(fabsf(2 * logf(radius))) * cosf(angle);
#endif
}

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

GPUBENCH_INLINE std::uint64_t hard_position(DType dtype, std::int64_t index, std::uint64_t random) {
  const std::uint64_t lowest = std::uint64_t{1} << (8 * size_of(dtype) - 1);
  const std::uint64_t values[8] = {lowest, lowest + 1, lowest - 1, ~std::uint64_t{0},
                                   0,      1,          2,          std::uint64_t{1} << 32};
  return index % 16 < 8 ? values[index % 16] : random;
}

// The bits of one input element; those beyond its size do not count.
GPUBENCH_INLINE std::uint64_t input_bits(const Contents& contents, DType dtype, std::int64_t columns,
                                         std::int64_t slot, std::int64_t row, std::int64_t column) {
  std::int64_t index = row * columns + column;
  const std::uint64_t random = mix_bits(contents.seed + (index + (slot << 50)) * 0x9E3779B97F4A7C15ULL);
  const Role role = contents.role;
  if (role == Role::listed) return contents.listed[index];
  // Seconds since 1970, which fp32 cannot hold, half a day apart on average.
  if (role == Role::timestamp) return 1'700'000'000 + column * 43200 + random % 43200;
  // Normal inputs then fill e4m3's range, and some saturate.
  if (role == Role::scale) return float_bits(dtype, 0.01F + static_cast<float>(random % 1024) * 1e-5F);
  if (contents.inputs.distribution == Distribution::zeros) return 0;
  const bool hard = contents.inputs.distribution == Distribution::hard;
  if (role == Role::position) return hard ? hard_position(dtype, index, random) : random % 10000;
  if (!hard) return float_bits(dtype, normal_value(random) * static_cast<float>(contents.inputs.scale));
  if (role == Role::gradient) return hard_gradient(dtype, random);

  bool is_gate = role == Role::gate;
  if (role == Role::interleaved) {
    is_gate = column % 2 == 0;
    index /= 2;
  } else if (role == Role::gate_then_up || role == Role::up_then_gate) {
    const std::int64_t width = columns / 2;
    is_gate = (column < width) == (role == Role::gate_then_up);
    index = row * width + column % width;
  }
  return is_gate ? hard_gate(dtype, index, random) : hard_up(dtype, index, random);
}

}  // namespace gpubench

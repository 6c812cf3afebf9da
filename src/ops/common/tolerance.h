#pragma once

// The accuracy grades, for one element. docs/accuracy.md explains each term.

#include <cmath>
#include <cstdint>

#include "core/accuracy.h"
#include "gpubench/dtype.h"
#include "kernels/math/portable.h"

namespace gpubench {

constexpr double kFp32Epsilon = 0x1p-24;
constexpr double kCancellation = 8 * kFp32Epsilon;
constexpr double kNegligible = 1e-30;
constexpr double kLooseAbsolute = 1e-3;
constexpr double kSaturatedGate = 16;      // Beyond it, even an approximate tanh or sigmoid is at its limit.
constexpr double kCubeOverflows = 0x1p42;  // in fp32

struct NumberFormat {
  double spacing;  // of the values in [1, 2)
  double smallest_normal;
  double largest;
  double standard_ulps;
  double loose_relative;

  // The error of a sigmoid that is approximated, or rounded to this format.
  GPUBENCH_INLINE double rough_sigmoid() const { return fmax(spacing / 2, 0x1p-10); }
  GPUBENCH_INLINE double half_subnormal() const { return spacing * smallest_normal / 2; }
  GPUBENCH_INLINE double ulp(double value) const {
    const double magnitude = fmin(fmax(fabs(value), smallest_normal), largest);
    return spacing * kernels::bits_as<double>(kernels::bits_as<std::uint64_t>(magnitude) & 0x7FFULL << 52);
  }
};

inline NumberFormat format_of(DType dtype) {
  const DTypeInfo& type = info_of(dtype);
  const double spacing = std::ldexp(1.0, -type.mantissa_bits);
  return {spacing, std::ldexp(1.0, 1 - type.exponent_bias), type.largest, type.bits > 16 ? 4.0 : 2.0,
          type.bits <= 8            ? spacing
          : type.mantissa_bits < 10 ? 1.6e-2
                                    : 2e-3};
}

constexpr int kJudgedInputs = 3;

struct Judgement {
  Grade grade = Grade::strict;
  double ulp = 0;
  double abs = 0;
  double rel = 0;
  double expected = 0;
  double got = 0;
  double inputs[kJudgedInputs] = {};
};

// An infinite result stands for every value beyond the largest. A misplaced NaN is infinitely wrong.
GPUBENCH_INLINE double distance(const NumberFormat& format, double expected, double got) {
  if (std::isnan(expected) || std::isnan(got)) return std::isnan(expected) && std::isnan(got) ? 0 : INFINITY;
  if (std::isinf(got)) return fmax(format.largest - (got > 0 ? expected : -expected), 0.0);
  return fabs(got - expected);
}

// The errors of `got`, with the grade still to be given.
GPUBENCH_INLINE Judgement measure_error(const NumberFormat& format, double expected, double got,
                                        double negligible) {
  Judgement judgement{.expected = expected, .got = got};
  const double error = distance(format, expected, got);
  if (error <= negligible) return judgement;
  judgement.abs = error;
  judgement.ulp = error / format.ulp(expected);
  judgement.rel = error / fmin(fmax(fabs(expected), format.smallest_normal), format.largest);
  return judgement;
}

}  // namespace gpubench

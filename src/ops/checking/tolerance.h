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

struct NumberFormat {
  double spacing;  // of the values in [1, 2)
  double smallest_normal;
  double largest;
  double loose_relative;

  GPUBENCH_INLINE double half_subnormal() const { return spacing * smallest_normal / 2; }
  GPUBENCH_INLINE double ulp(double value) const {
    const double magnitude = fmin(fmax(fabs(value), smallest_normal), largest);
    return spacing * kernels::bits_as<double>(kernels::bits_as<std::uint64_t>(magnitude) & 0x7FFULL << 52);
  }
};

GPUBENCH_INLINE NumberFormat format_of(DType dtype) {
  if (dtype == DType::bf16) return {0x1p-7, 0x1p-126, 0x1.FEp127, 1.6e-2};
  if (dtype == DType::fp16) return {0x1p-10, 0x1p-14, 65504, 2e-3};
  if (dtype == DType::fp8_e4m3) return {0x1p-3, 0x1p-6, 448, 0x1p-3};
  return {0x1p-23, 0x1p-126, 0x1.FFFFFEp127, 2e-3};
}

struct Judgement {
  Grade grade = Grade::strict;
  double ulp = 0;
  double abs = 0;
  double rel = 0;
  double expected = 0;
  double got = 0;
  double inputs[3] = {};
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

// An element that is factor·multiplier, where the factor is an activation or its slope.
struct Product {
  double factor;       // its limit, if the gate is infinite
  double ieee_factor;  // what the formula gives in IEEE arithmetic
  double multiplier;
  double cancellation;  // the factor's error when it is computed in fp32 by a formula that cancels
};

GPUBENCH_INLINE Judgement judge_product(DType dtype, const Product& product, double got) {
  const NumberFormat format = format_of(dtype);
  const double expected = product.factor * product.multiplier;
  const bool finite_multiplier = std::isfinite(product.multiplier);
  const double size = finite_multiplier ? fabs(product.multiplier) : 0;
  const double negligible = kNegligible * fmax(size, 1.0);
  Judgement judgement = measure_error(format, expected, got, negligible);
  if (judgement.ulp <= 1) return judgement;

  const Judgement exact{.expected = expected, .got = got};
  if (distance(format, product.ieee_factor * product.multiplier, got) == 0) return exact;
  // A vanishing factor may have been rounded to 0, or past it, before it met an infinity.
  const double factor_error = product.cancellation + format.half_subnormal() + kNegligible;
  const bool any_non_finite = !finite_multiplier && !std::isfinite(got);
  if (any_non_finite && fabs(product.factor) <= kNegligible) return exact;
  // So may a huge one have overflowed before a small multiplier brought it back.
  const bool overflowed =
      fabs(product.factor) > format.largest && distance(format, expected * INFINITY, got) == 0;
  if (overflowed || (any_non_finite && fabs(product.factor) <= factor_error)) {
    return {.grade = Grade::standard, .expected = expected, .got = got};
  }

  const double standard =
      (dtype == DType::fp32 ? 4 : 2) * format.ulp(expected) + size * factor_error + negligible;
  const double loose = kLooseAbsolute + format.loose_relative * fmin(fabs(expected), format.largest);
  judgement.grade = judgement.abs <= standard ? Grade::standard
                    : judgement.abs <= loose  ? Grade::loose
                                              : Grade::wrong;
  return judgement;
}

}  // namespace gpubench

#pragma once

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

// p.first is alpha and p.second the limit. An operand beyond the limit has no gradient.
struct ClampedSwish {
  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    return ScaledSwish::tuned(at_most(x, p.second), p.first);
  }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    const ValueAndSlope swish = ScaledSwish::tuned_with_slope(at_most(x, p.second), p.first);
    return {swish.value, x > p.second ? 0 : swish.slope};
  }

  static GPUBENCH_INLINE float library(float x, Parameters p) {
    return ScaledSwish::library(at_most(x, p.second), p.first);
  }
  static GPUBENCH_INLINE float library_slope(float x, Parameters p) {
    return x > p.second ? 0 : ScaledSwish::library_slope(x, p.first);
  }

  static GPUBENCH_INLINE double reference(double x, Parameters p) {
    return ScaledSwish::reference(x > p.second ? p.second : x, p.first);
  }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters p) {
    return x > p.second ? 0 : ScaledSwish::reference_slope(x, p.first);
  }
};

struct ClampedPlusOne {
  static GPUBENCH_INLINE float value(float up, Parameters p) {
    return at_least(at_most(up, p.second), -p.second) + 1;
  }
  static GPUBENCH_INLINE float slope(float up, Parameters p) { return fabsf(up) > p.second ? 0 : 1; }

  static GPUBENCH_INLINE double reference(double up, Parameters p) {
    return (fabs(up) > p.second ? copysign(static_cast<double>(p.second), up) : up) + 1;
  }
  static GPUBENCH_INLINE double reference_slope(double up, Parameters p) {
    return fabs(up) > p.second ? 0 : 1;
  }
};

struct swigluoai_and_mul : ElementwiseOp<ClampedSwish, Form::interleaved> {
  using Multiplier = ClampedPlusOne;
  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "(u + 1) * g * sigmoid(alpha g), both clamped";
  static constexpr std::string_view kFormula =
      "(g > limit ? limit : g) / (1.0f + expf(-alpha * fminf(g, limit))) *\n"
      "         ((u > limit ? limit : u < -limit ? -limit : u) + 1.0f)";
  static constexpr std::array<ParameterInfo, 2> kParameters{
      {{"alpha", 1.702F, 1e-3F, 1e3F}, {"limit", 7, 0}}};
};

}  // namespace gpubench::kernels::ops

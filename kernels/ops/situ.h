#pragma once

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

// cap·tanh(x/cap). The coefficients are minimax fits.
template <float Parameters::*kCap>
struct SoftCap {
  // A ratio of polynomials is good to 2e-5, and takes one special-function instruction instead of two.
  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    if constexpr (kBytesOf<Number> == 4) {
      return tuned_with_slope(x, p).value;
    } else {
      const float z = at_least(at_most(x * fast_reciprocal(p.*kCap), 6), -6);
      const float denominator = polynomial(z * z, 1.0F, 0.448282563F, 0.0176644463F, 5.67463153e-05F);
      return p.*kCap * z * polynomial(z * z, 1.0F, 0.114983527F, 0.00152283312F) *
             fast_reciprocal(denominator);
    }
  }

  // 1 − e cancels near 0, and 1 − tanh² far from it.
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    const float z = x * fast_reciprocal(p.*kCap);
    const float e = fast_exp2(fabsf(z) * (-2 * kLog2E));
    const float r = fast_reciprocal(1 + e);
    const float near_zero = multiply_add(
        x, z * z * polynomial(z * z, -0.333329466F, 0.133207239F, -0.0526717382F, 0.0164374327F), x);
    return {fabsf(z) < 0.55F ? near_zero : copysignf(p.*kCap, x) * multiply_add(-2 * e, r, 1), 4 * e * r * r};
  }

  static GPUBENCH_INLINE float library(float x, Parameters p) { return p.*kCap * tanhf(x / p.*kCap); }
  static GPUBENCH_INLINE float library_slope(float x, Parameters p) {
    const float t = tanhf(x / p.*kCap);
    return 1 - t * t;
  }

  static GPUBENCH_INLINE double reference(double x, Parameters p) { return p.*kCap * tanh(x / p.*kCap); }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters p) {
    const double c = cosh(x / p.*kCap);
    return 1 / (c * c);
  }
};

// SiLU with a soft cap, p.first, on its linear factor.
struct Situ {
  using Linear = SoftCap<&Parameters::first>;

  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    return Linear::tuned<Number>(x, p) * sigmoid_of_log2(x * kLog2E);
  }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    const ValueAndSlope linear = Linear::tuned_with_slope(x, p);
    const ValueAndSlope sigmoid = sigmoid_and_slope_of_log2(x * kLog2E);
    return {linear.value * sigmoid.value,
            multiply_add(linear.value, sigmoid.slope, linear.slope * sigmoid.value)};
  }

  static GPUBENCH_INLINE float library(float x, Parameters p) {
    return Linear::library(x, p) * library_sigmoid(x);
  }
  static GPUBENCH_INLINE float library_slope(float x, Parameters p) {
    const float sigmoid = library_sigmoid(x);
    return sigmoid * (Linear::library_slope(x, p) + Linear::library(x, p) * (1 - sigmoid));
  }

  static GPUBENCH_INLINE double reference(double x, Parameters p) {
    return Linear::reference(x, p) * reference_sigmoid(x);
  }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters p) {
    return reference_sigmoid(x) *
           (Linear::reference_slope(x, p) + Linear::reference(x, p) * reference_sigmoid(-x));
  }
};

struct situ_and_mul : ElementwiseOp<Situ, Form::gate_then_up> {
  using Multiplier = SoftCap<&Parameters::second>;
  static constexpr std::string_view kSummary = "silu_and_mul with the factors g and u capped by tanh";
  static constexpr std::string_view kFormula =
      "gate_cap * tanhf(g / gate_cap) / (1.0f + expf(-g)) * (up_cap * tanhf(u / up_cap))";
  static constexpr ParameterInfos kParameters{{{"gate_cap", 4, 1e-2F, 1e4F}, {"up_cap", 25, 1e-2F, 1e4F}}};

  // Its three transcendental factors each add their error.
  static Conditioning conditioning(Parameters /*p*/) { return {.term_size = 2, .curved_multiplier = true}; }
};

}  // namespace gpubench::kernels::ops

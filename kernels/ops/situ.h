#pragma once

// SiTU: SiLU and its multiplier, each with a soft cap.

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

// cap·tanh(x/cap). The coefficients are minimax fits.
template <float Parameters::*kCap>
struct SoftCap {
  // The function as a ratio of polynomials: to 2e-5 for fp16, and to 3e-7 for codes.
  struct Ratio {
    float numerator;
    float denominator;
  };
  template <class Number>
  static GPUBENCH_INLINE Ratio as_ratio(float x, Parameters p) {
    constexpr bool kForCodes = std::is_same_v<Number, ForCodes>;
    x = within(x, p.*kCap * (kForCodes ? 7.9F : 6));
    const float z = x * fast_reciprocal(p.*kCap);
    if constexpr (kForCodes) {
      return {x * polynomial(z * z, 1.0F, 0.129389685F, 0.00296513525F, 1.15778006e-05F),
              polynomial(z * z, 1.0F, 0.462722302F, 0.0238737392F, 0.000240644124F, 2.50644493e-07F)};
    } else {
      return {x * polynomial(z * z, 1.0F, 0.114983527F, 0.00152283312F),
              polynomial(z * z, 1.0F, 0.448282563F, 0.0176644463F, 5.67463153e-05F)};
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
  using Up = SoftCap<&Parameters::second>;

  static constexpr bool kHasFormForCodes = true;

  // Two rough tanh cost bf16 a quarter of an ULP. fp16 and codes need better, and share one reciprocal among
  // the factors.
  template <class Number>
  static GPUBENCH_INLINE float tuned_times(float x, float up, Parameters p) {
    if constexpr (Number::kDType == DType::bf16) {
      const float of_up = rough_tanh(up * fast_reciprocal(p.second)) * (p.first * p.second);
      return rough_tanh(x * fast_reciprocal(p.first)) * of_up * sigmoid_of_log2(x * kLog2E);
    } else if constexpr (!std::is_same_v<Number, Fp32>) {
      const auto [of_gate, under_gate] = Linear::as_ratio<Number>(x, p);
      const auto [of_up, under_up] = Up::as_ratio<Number>(up, p);
      const float under = under_gate * under_up;
      return of_gate * of_up * fast_reciprocal(multiply_add(fast_exp2(x * -kLog2E), under, under));
    } else {
      return Linear::tuned_with_slope(x, p).value * sigmoid_of_log2(x * kLog2E) *
             Up::tuned_with_slope(up, p).value;
    }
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
  using Multiplier = Situ::Up;
  static constexpr std::string_view kSummary = "silu_and_mul with the factors g and u capped by tanh";
  static constexpr std::string_view kFormula =
      "gate_cap * tanhf(g / gate_cap) / (1.0f + expf(-g)) * (up_cap * tanhf(u / up_cap))";
  static constexpr ParameterInfos kParameters{{{"gate_cap", 4, 1e-2F, 1e4F}, {"up_cap", 25, 1e-2F, 1e4F}}};

  // Its three transcendental factors each add their error.
  static Conditioning conditioning(Parameters /*p*/) { return {.term_size = 2, .curved_multiplier = true}; }
};

}  // namespace gpubench::kernels::ops

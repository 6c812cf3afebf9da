#pragma once

// xIELU, the activation of Apertus.

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

struct Xielu {
  // 16 bits need the series only very near 0, where a few terms do.
  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    if constexpr (kBytesOf<Number> == 4) {
      return tuned_with_slope(x, p).value;
    } else {
      const auto [alpha_p, alpha_n, beta, eps] = p;
      const float m = at_most(x, eps);
      const float series = Number::kDType == DType::bf16
                               ? polynomial(m, alpha_n / 2, alpha_n * (1 / 6.0F))
                               : polynomial(m, alpha_n / 2, alpha_n * (1 / 6.0F), alpha_n * (1 / 24.0F));
      const float near_zero = multiply_add(series * m, m, multiply_add(alpha_n, m - x, beta * x));
      const float far =
          multiply_add(alpha_n, fast_exp2(m * kLog2E), multiply_add(beta - alpha_n, x, -alpha_n));
      const float negative = m > -1 / 16.0F ? near_zero : far;
      return x > 0 ? x * multiply_add(alpha_p, x, beta) : negative;
    }
  }

  // Near 0, e^m − 1 − m comes from its series. Further out the terms are ordered so that little is lost at
  // the function's root, where they cancel.
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    const auto [alpha_p, alpha_n, beta, eps] = p;
    const float m = at_most(x, eps);
    const float e = fast_exp2(m * kLog2E);
    const float curve =
        m * polynomial(m, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F, 1 / 5040.0F, 1 / 40320.0F);
    const bool near_zero = m > -0.5F;
    const float negative = near_zero ? multiply_add(alpha_n, multiply_add(m, curve, m - x), beta * x)
                                     : multiply_add(alpha_n, e, multiply_add(beta - alpha_n, x, -alpha_n));
    const float expm1 = near_zero ? multiply_add(m, curve, m) : e - 1;
    return {x > 0 ? x * multiply_add(alpha_p, x, beta) : negative,
            x > 0 ? multiply_add(2 * alpha_p, x, beta) : multiply_add(alpha_n, x > eps ? -1 : expm1, beta)};
  }

  static GPUBENCH_INLINE float library(float x, Parameters p) { return value(x, p); }
  static GPUBENCH_INLINE float library_slope(float x, Parameters p) { return slope(x, p); }

  static GPUBENCH_INLINE double reference(double x, Parameters p) { return value(x, p); }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters p) { return slope(x, p); }

 private:
  template <class Real>
  static GPUBENCH_INLINE Real value(Real x, Parameters p) {
    const auto [alpha_p, alpha_n, beta, eps] = p;
    return x > 0 ? alpha_p * x * x + beta * x : alpha_n * (std::expm1(x > eps ? eps : x) - x) + beta * x;
  }
  template <class Real>
  static GPUBENCH_INLINE Real slope(Real x, Parameters p) {
    const auto [alpha_p, alpha_n, beta, eps] = p;
    return (x > 0 ? 2 * alpha_p * x : alpha_n * (x > eps ? -1 : std::expm1(x))) + beta;
  }
};

struct xielu : ElementwiseOp<Xielu, Form::unary> {
  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "a parabola above 0, and the integral of ELU below it";
  static constexpr std::string_view kFormula =
      "x > 0 ? (alpha_p * x + beta) * x : alpha_n * (expm1f(x > eps ? eps : x) - x) + beta * x";
  static constexpr ParameterInfos kParameters{
      {{"alpha_p", 0.8F, 0, 1e3F}, {"alpha_n", 0.8F, 0, 1e3F}, {"beta", 0.5F, 0, 1}, {"eps", -1e-6F, -1, 0}}};

  static Conditioning conditioning(Parameters p) { return {.term_size = fmaxf(p.second + p.third, 1)}; }
};

}  // namespace gpubench::kernels::ops

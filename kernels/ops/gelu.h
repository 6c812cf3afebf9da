#pragma once

// GELU, in its exact form and its tanh form.

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

// x·Φ(x). The usual ½x(1 + erf) cancels in the negative tail, so the tuned forms compute
// max(x, 0) − a·Φ(−a) with a = |x|. The coefficients are minimax fits.
struct Gelu {
  // Φ(−14) is below fp32's normal range, so nothing is lost by stopping there.
  static constexpr float kTailEnd = 14;

  static constexpr bool kHasFormForCodes = true;

  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    if constexpr (std::is_same_v<Number, Fp32>) {
      return tuned_with_slope(x, p).value;
    } else {
      const float a = at_most(fabsf(x), kTailEnd);
      return multiply_add(-a, fast_exp2(log2_of_tail<Number>(a)), at_least(x, 0));
    }
  }

  // Φ(−a) = exp(−a²/2)·Q(t), with t = 1/(1 + a/4), to 1e-8. The density shares the exponential.
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters /*p*/) {
    const float a = at_most(fabsf(x), kTailEnd);
    const float t = fast_reciprocal(multiply_add(a, 0.25F, 1));
    const float bell = fast_exp2(a * a * (-0.5F * kLog2E));
    const float q = t * polynomial(t, 0.0988215966F, 0.112024465F, 0.0258434898F, 0.278545461F, -0.263667026F,
                                   0.339502224F, -0.0910702005F);
    const float negative_slope = bell * multiply_add(a, -0.398942280F, q);
    return {multiply_add(-a * q, bell, at_least(x, 0)), x > 0 ? 1 - negative_slope : negative_slope};
  }

  static GPUBENCH_INLINE float library(float x, Parameters /*p*/) {
    return 0.5F * x * (1 + erff(x * 0.707106781F));
  }
  static GPUBENCH_INLINE float library_slope(float x, Parameters /*p*/) {
    return 0.5F * (1 + erff(x * 0.707106781F)) + x * expf(-0.5F * x * x) * 0.398942280F;
  }

  static GPUBENCH_INLINE double reference(double x, Parameters /*p*/) { return x * distribution(x); }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters /*p*/) {
    return distribution(x) + x * exp(-0.5 * x * x) * 0.3989422804014327;
  }

 private:
  static GPUBENCH_INLINE double distribution(double x) { return 0.5 * erfc(-x * 0.7071067811865476); }

  // log2 Φ(−a). bf16 needs 0.08 ULP over the whole tail; fp16 needs a closer fit over a shorter one.
  // Codes need Φ to 4e-7, which is what fp32's erf gives, and then 0.1% of it down to −6 and 1% beyond.
  template <class Number>
  static GPUBENCH_INLINE float log2_of_tail(float a) {
    if constexpr (Number::kDType == DType::bf16) {
      return polynomial(a, -1.0F, -1.14782565F, -0.466315394F, -0.0479172671F, 0.00634719907F,
                        -0.000534474775F, 2.52774275e-05F, -5.07179991e-07F);
    } else if constexpr (std::is_same_v<Number, ForCodes>) {
      return polynomial(a, -1.0F, -1.15113532F, -0.458927076F, -0.0533052608F, 0.00809908186F,
                        -0.000810909784F, 4.58388544e-05F, -1.08337841e-06F);
    } else {
      return polynomial(a, -1.0F, -1.15096454F, -0.459253767F, -0.0531979806F, 0.00816384686F,
                        -0.000851442256F, 5.26277289e-05F, -1.43635834e-06F);
    }
  }
};

struct gelu_and_mul : ElementwiseOp<Gelu, Form::gate_then_up> {
  static constexpr std::string_view kSummary = "g * Phi(g) * u, the exact GELU";
  static constexpr std::string_view kFormula = "0.5f * g * erfcf(-g * 0.70710678f) * u";
  static Conditioning conditioning(Parameters /*p*/) { return {.cancels = true}; }
};

struct gelu : ElementwiseOp<Gelu, Form::unary> {
  static constexpr std::string_view kSummary = "x * Phi(x), the exact GELU";
  static constexpr std::string_view kFormula = "0.5f * x * erfcf(-x * 0.70710678f)";
};

// ½x(1 + tanh(z)) with z = √(2/π)(x + 0.044715x³), which equals x·σ(2z).
struct GeluTanh {
  static constexpr double kLinear = 0.7978845608028654;
  static constexpr double kCubic = kLinear * 0.044715;

  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters /*p*/) {
    return x * sigmoid_of_log2(twice_z_log2(x));
  }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters /*p*/) {
    const ValueAndSlope sigmoid = sigmoid_and_slope_of_log2(twice_z_log2(x));
    return {x * sigmoid.value, multiply_add(x * sigmoid.slope, 2 * z_slope(x), sigmoid.value)};
  }

  static GPUBENCH_INLINE float library(float x, Parameters /*p*/) { return 0.5F * x * (1 + library_tanh(x)); }
  static GPUBENCH_INLINE float library_slope(float x, Parameters /*p*/) {
    const float t = library_tanh(x);
    return 0.5F * (1 + t) + 0.5F * x * (1 - t * t) * z_slope(x);
  }

  // Even in fp64, 1 + tanh(z) is 0 long before the result is negligible in bf16.
  static GPUBENCH_INLINE double reference(double x, Parameters /*p*/) {
    return x * reference_sigmoid(2 * (kLinear * x + kCubic * x * x * x));
  }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters /*p*/) {
    const double z = kLinear * x + kCubic * x * x * x;
    return reference_sigmoid(2 * z) *
           (1 + 2 * x * (kLinear + 3 * kCubic * x * x) * reference_sigmoid(-2 * z));
  }

 private:
  static GPUBENCH_INLINE float twice_z_log2(float x) {
    return x * multiply_add(x * x, static_cast<float>(2 * kCubic * kLog2E),
                            static_cast<float>(2 * kLinear * kLog2E));
  }
  // The bound keeps an overflowing x² from meeting a zero σ'.
  static GPUBENCH_INLINE float z_slope(float x) {
    return multiply_add(at_most(x * x, 1e4F), static_cast<float>(3 * kCubic), static_cast<float>(kLinear));
  }
  static GPUBENCH_INLINE float library_tanh(float x) {
    return tanhf(static_cast<float>(kLinear) * (x + 0.044715F * x * x * x));
  }
};

struct gelu_tanh_and_mul : ElementwiseOp<GeluTanh, Form::gate_then_up> {
  static constexpr std::string_view kSummary = "the tanh form of GELU of g, times u";
  static constexpr std::string_view kFormula =
      "g / (1.0f + expf(-1.59576912f * (g + 0.044715f * g * g * g))) * u";
  static constexpr std::string_view kAlias = "gelu_and_mul_tanh";
  static Conditioning conditioning(Parameters /*p*/) { return {.cancels = true}; }
};

struct gelu_new : ElementwiseOp<GeluTanh, Form::unary> {
  static constexpr std::string_view kSummary = "the tanh form of GELU";
  static constexpr std::string_view kFormula =
      "x / (1.0f + expf(-1.59576912f * (x + 0.044715f * x * x * x)))";
};

struct gelu_fast : gelu_new {
  static constexpr std::string_view kSummary = "the tanh form of GELU, as gelu_new";
};

}  // namespace gpubench::kernels::ops

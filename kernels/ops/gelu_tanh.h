#pragma once

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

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

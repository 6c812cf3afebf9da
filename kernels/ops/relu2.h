#pragma once

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

struct Relu2 {
  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    return library(x, p);
  }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    return {library(x, p), library_slope(x, p)};
  }

  static GPUBENCH_INLINE float library(float x, Parameters /*p*/) { return at_least(x, 0) * at_least(x, 0); }
  static GPUBENCH_INLINE float library_slope(float x, Parameters /*p*/) { return 2 * at_least(x, 0); }

  static GPUBENCH_INLINE double reference(double x, Parameters /*p*/) { return x < 0 ? 0 : x * x; }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters /*p*/) { return x < 0 ? 0 : 2 * x; }
};

struct relu2 : ElementwiseOp<Relu2, Form::unary> {
  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "max(x, 0) squared";
  static constexpr std::string_view kFormula = "x < 0 ? 0.0f : x * x";
};

}  // namespace gpubench::kernels::ops

#pragma once

#include "kernels/math/activation.h"

namespace gpubench::kernels::ops {

// p.first is the threshold.
struct FatRelu : Untuned<FatRelu> {
  static GPUBENCH_INLINE float library(float x, Parameters p) { return x <= p.first ? 0 : x; }
  static GPUBENCH_INLINE float library_slope(float x, Parameters p) { return x <= p.first ? 0 : 1; }

  static GPUBENCH_INLINE double reference(double x, Parameters p) { return x <= p.first ? 0 : x; }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters p) { return x <= p.first ? 0 : 1; }
};

struct fatrelu_and_mul : ElementwiseOp<FatRelu, Form::gate_then_up> {
  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "(g <= threshold ? 0 : g) * u";
  static constexpr std::string_view kFormula = "(g <= threshold ? 0.0f : g) * u";
  static constexpr ParameterInfos kParameters{{{"threshold", 0}}};
};

}  // namespace gpubench::kernels::ops

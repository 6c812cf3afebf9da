#pragma once

// The SwiGLU variants that clamp their operands or factors.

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

// SiLU with its result clamped at p.first. Beyond that it has no gradient.
struct CappedSilu {
  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    return at_most(ScaledSwish::tuned(x, 1), p.first);
  }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    const ValueAndSlope silu = ScaledSwish::tuned_with_slope(x, 1);
    return {at_most(silu.value, p.first), silu.value > p.first ? 0 : silu.slope};
  }

  static GPUBENCH_INLINE float library(float x, Parameters p) {
    return at_most(ScaledSwish::library(x, 1), p.first);
  }
  static GPUBENCH_INLINE float library_slope(float x, Parameters p) {
    return ScaledSwish::library(x, 1) > p.first ? 0 : ScaledSwish::library_slope(x, 1);
  }

  static GPUBENCH_INLINE double reference(double x, Parameters p) {
    const double silu = ScaledSwish::reference(x, 1);
    return silu > p.first ? p.first : silu;
  }
  static GPUBENCH_INLINE double reference_slope(double x, Parameters p) {
    return ScaledSwish::reference(x, 1) > p.first ? 0 : ScaledSwish::reference_slope(x, 1);
  }
};

// u clamped to ±Op::limit(p), plus Op::shift(p).
template <class Op>
struct ClampedUp : Untuned<ClampedUp<Op>> {
  static GPUBENCH_INLINE float library(float up, Parameters p) {
    return within(up, Op::limit(p)) + Op::shift(p);
  }
  static GPUBENCH_INLINE float library_slope(float up, Parameters p) {
    return fabsf(up) > Op::limit(p) ? 0 : 1;
  }

  static GPUBENCH_INLINE double reference(double up, Parameters p) {
    return (fabs(up) > Op::limit(p) ? copysign(static_cast<double>(Op::limit(p)), up) : up) + Op::shift(p);
  }
  static GPUBENCH_INLINE double reference_slope(double up, Parameters p) {
    return fabs(up) > Op::limit(p) ? 0 : 1;
  }
};

struct swigluoai_and_mul : ElementwiseOp<ClampedSwish, Form::interleaved> {
  using Multiplier = ClampedUp<swigluoai_and_mul>;
  static GPUBENCH_INLINE float limit(Parameters p) { return p.second; }
  static GPUBENCH_INLINE float shift(Parameters /*p*/) { return 1; }

  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "(u + 1) * g * sigmoid(alpha g), both clamped";
  static constexpr std::string_view kFormula =
      "(g > limit ? limit : g) / (1.0f + expf(-alpha * fminf(g, limit))) *\n"
      "         ((u > limit ? limit : u < -limit ? -limit : u) + 1.0f)";
  static constexpr ParameterInfos kParameters{{{"alpha", 1.702F, 1e-3F, 1e3F}, {"limit", 7, 0}}};
};

struct silu_and_mul_clamp : ElementwiseOp<ClampedSwish, Form::gate_then_up> {
  using Multiplier = ClampedUp<silu_and_mul_clamp>;
  static GPUBENCH_INLINE float limit(Parameters p) { return p.second; }
  static GPUBENCH_INLINE float shift(Parameters p) { return p.third; }

  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "g * sigmoid(alpha g) * (u + beta), both clamped";
  static constexpr std::string_view kFormula =
      "(g > limit ? limit : g) / (1.0f + expf(-alpha * fminf(g, limit))) *\n"
      "         ((u > limit ? limit : u < -limit ? -limit : u) + beta)";
  static constexpr std::string_view kAlias = "silu_and_mul_with_clamp";
  static constexpr ParameterInfos kParameters{
      {{"alpha", 1, 1e-3F, 1e3F}, {"limit", 10, 0}, {"beta", 0, -1e3F, 1e3F}}};
};

struct swiglustep_and_mul : ElementwiseOp<CappedSilu, Form::gate_then_up> {
  using Multiplier = ClampedUp<swiglustep_and_mul>;
  static GPUBENCH_INLINE float limit(Parameters p) { return p.first; }
  static GPUBENCH_INLINE float shift(Parameters /*p*/) { return -0.0F; }  // which compiles to nothing

  static constexpr bool kCompares = true;
  static constexpr std::string_view kSummary = "silu(g) * u, with each factor clamped";
  static constexpr std::string_view kFormula =
      "fminf(g / (1.0f + expf(-g)), limit) * (u > limit ? limit : u < -limit ? -limit : u)";
  static constexpr ParameterInfos kParameters{{{"limit", 7, 0}}};
  static Conditioning conditioning(Parameters /*p*/) { return {.clamps_result = true}; }
};

}  // namespace gpubench::kernels::ops

#pragma once

// The parts that an op in kernels/ops is made of.
// An op's Math is a function of the gate, and its Multiplier is one of the other operand. Each has three
// independent versions:
//   tuned<Number>(x, p), tuned_with_slope(x, p)   the fused kernels
//   library(x, p), library_slope(x, p)            fp32 with library maths, for `naive` and `rowwise`
//   reference(x, p), reference_slope(x, p)        fp64, for the checker

#include <array>
#include <cmath>
#include <string_view>

#include "gpubench/parameters.h"
#include "kernels/math/fast_math.h"
#include "kernels/math/numbers.h"

namespace gpubench::kernels {

// Where the gate is in an op's packed input.
enum class Form { unary, gate_then_up, up_then_gate, interleaved };

// The base of a function whose library version is as quick as any.
template <class Function>
struct Untuned {
  template <class Number>
  static GPUBENCH_INLINE float tuned(float x, Parameters p) {
    return Function::library(x, p);
  }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, Parameters p) {
    return {Function::library(x, p), Function::library_slope(x, p)};
  }
};

struct PlainMultiplier : Untuned<PlainMultiplier> {
  static GPUBENCH_INLINE float library(float up, Parameters /*p*/) { return up; }
  static GPUBENCH_INLINE float library_slope(float /*up*/, Parameters /*p*/) { return 1; }
  static GPUBENCH_INLINE double reference(double up, Parameters /*p*/) { return up; }
  static GPUBENCH_INLINE double reference_slope(double /*up*/, Parameters /*p*/) { return 1; }
};

struct ParameterInfo {
  std::string_view name;  // empty if the op does not use this one
  float default_value = 0;
  float minimum = -FLT_MAX;
  float maximum = FLT_MAX;
};
using ParameterInfos = std::array<ParameterInfo, 4>;

// Where an honest fp32 kernel of an op must lose more than one of SiLU does. The checker allows for it.
struct Conditioning {
  double term_size = 1;            // of the terms that may cancel, in units of the gate
  bool curved_multiplier = false;  // The multiplier's slope may cancel too.
  bool cancels = false;            // The usual formula cancels in the negative tail.
  bool clamps_result = false;      // at p.first, so rounding decides on which side of the kink a gate lies
};

// An op derives from this and overrides what it needs. It adds kSummary, for `gpubench list`, and kFormula,
// a C++ expression of x, or of g and u, and of its parameters, for `gpubench new`.
template <class MathType, Form kFormValue>
struct ElementwiseOp {
  using Math = MathType;
  using Multiplier = PlainMultiplier;
  static constexpr Form kForm = kFormValue;
  static constexpr bool kCompares = false;  // If its formula compares or clamps, a provider may drop a NaN.
  static constexpr std::string_view kAlias{};
  static constexpr ParameterInfos kParameters{};
  static Conditioning conditioning(Parameters /*p*/) { return {}; }
};

// An op's result, and the gradients of its operands under some dy.
struct Gradients {
  float value;
  float dgate;
  float dup;
};

// A functor is all that a kernel knows of a formula. This is a built-in op's, and a user's is generated with
// the same two functions. A unary op's `up` is 1.
template <class Math, class Multiplier>
struct Factors {
  static constexpr bool kHasFormForCodes = requires { Math::kHasFormForCodes; };

  // As accurate as Number needs.
  template <class Number>
  static GPUBENCH_INLINE float value(float gate, float up, Parameters p) {
    if constexpr (requires { Math::template tuned_times<Number>(gate, up, p); }) {
      return Math::template tuned_times<Number>(gate, up, p);
    } else {
      return Math::template tuned<Number>(gate, p) * Multiplier::template tuned<Number>(up, p);
    }
  }

  static GPUBENCH_INLINE Gradients gradients(float gate, float up, float dy, Parameters p) {
    const ValueAndSlope activation = Math::tuned_with_slope(gate, p);
    const ValueAndSlope multiplier = Multiplier::tuned_with_slope(up, p);
    // A slope is near 1 at most, so with it first the product overflows only if the result does.
    return {activation.value * multiplier.value, dy * activation.slope * multiplier.value,
            dy * multiplier.slope * activation.value};
  }
};

template <class Op>
using FunctorOf = Factors<typename Op::Math, typename Op::Multiplier>;

// A user's functor as the host's compiler has built it.
struct HostFunctor {
  float (*value)(float gate, float up, Parameters);
  Gradients (*gradients)(float gate, float up, float dy, Parameters);
};

// Stands for any user's functor in code that is compiled ahead of it. A user's formula has its parameters as
// constants, so on the host `p` is free to carry its HostFunctor.
struct AddedFunctor {
  template <class Number>
  static GPUBENCH_INLINE float value(float gate, float up, Parameters p) {
    return bits_as<HostFunctor>(p).value(gate, up, {});
  }
  static GPUBENCH_INLINE Gradients gradients(float gate, float up, float dy, Parameters p) {
    return bits_as<HostFunctor>(p).gradients(gate, up, dy, {});
  }
};

GPUBENCH_INLINE float library_sigmoid(float z) { return 1 / (1 + expf(-z)); }
// Each inlined copy of an fp64 exp and division would add to the build time.
GPUBENCH_NO_INLINE double reference_sigmoid(double z) { return 1 / (1 + exp(-z)); }

// x·σ(k·x), which several ops share. Each slope multiplies x by the vanishing σ' first, so k·x cannot
// overflow.
struct ScaledSwish {
  static GPUBENCH_INLINE float tuned(float x, float k) { return x * sigmoid_of_log2(x * (k * kLog2E)); }
  static GPUBENCH_INLINE ValueAndSlope tuned_with_slope(float x, float k) {
    const ValueAndSlope sigmoid = sigmoid_and_slope_of_log2(x * (k * kLog2E));
    return {x * sigmoid.value, multiply_add(x * sigmoid.slope, k, sigmoid.value)};
  }
  static GPUBENCH_INLINE float library(float x, float k) { return x / (1 + expf(-k * x)); }
  static GPUBENCH_INLINE float library_slope(float x, float k) {
    const float sigmoid = library_sigmoid(k * x);
    return sigmoid + x * (sigmoid * (1 - sigmoid)) * k;
  }
  static GPUBENCH_INLINE double reference(double x, double k) { return x * reference_sigmoid(k * x); }
  static GPUBENCH_INLINE double reference_slope(double x, double k) {
    return reference_sigmoid(k * x) * (1 + k * x * reference_sigmoid(-k * x));
  }
};

}  // namespace gpubench::kernels

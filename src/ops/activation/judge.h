#pragma once

#include "ops/activation/operands.h"
#include "ops/common/values.h"

namespace gpubench::activation {

constexpr const char* kWideValues = "tiny values, outliers and the negative tail";

// What the elements of a case's input mean, unless it is dy.
inline Operand operand_of(const Case& point, kernels::Form form, std::size_t input) {
  if (form == kernels::Form::unary || point.layout == Layout::split)
    return input == 0 ? Operand::gate : Operand::up;
  return form == kernels::Form::interleaved    ? Operand::interleaved
         : form == kernels::Form::up_then_gate ? Operand::up_then_gate
                                               : Operand::gate_then_up;
}

// An element that is factor·multiplier, where the factor is an activation or its slope.
struct Product {
  double factor;       // its limit, if the gate is infinite
  double ieee_factor;  // what the formula gives in IEEE arithmetic
  double multiplier;
  double cancellation;  // the factor's error when it is computed in fp32 by a formula that cancels
  double roughness;     // and when its sigmoid or tanh is approximated, or rounded to the dtype
};

GPUBENCH_INLINE Judgement judge_product(const NumberFormat& format, const Product& product, double got) {
  const double expected = product.factor * product.multiplier;
  const bool finite_multiplier = std::isfinite(product.multiplier);
  const double size = finite_multiplier ? fabs(product.multiplier) : 0;
  const double negligible = kNegligible * fmax(size, 1.0);
  Judgement judgement = measure_error(format, expected, got, negligible);
  if (judgement.ulp <= 1) return judgement;

  const Judgement exact{.expected = expected, .got = got};
  if (distance(format, product.ieee_factor * product.multiplier, got) == 0) return exact;
  // A vanishing factor may have been rounded to 0, or past it, before it met an infinity.
  const double factor_error = product.cancellation + format.half_subnormal() + kNegligible;
  const bool any_non_finite = !finite_multiplier && !std::isfinite(got);
  if (any_non_finite && fabs(product.factor) <= kNegligible) return exact;
  // So may a huge one have overflowed before a small multiplier brought it back.
  const bool overflowed =
      fabs(product.factor) > format.largest && distance(format, expected * INFINITY, got) == 0;
  if (overflowed || (any_non_finite && fabs(product.factor) <= factor_error)) {
    return {.grade = Grade::standard, .expected = expected, .got = got};
  }
  if (any_non_finite && fabs(product.factor) <= factor_error + product.roughness)
    return {.grade = Grade::loose, .expected = expected, .got = got};

  const double standard = format.standard_ulps * format.ulp(expected) + size * factor_error + negligible;
  const double loose = kLooseAbsolute + format.loose_relative * fmin(fabs(expected), format.largest) +
                       size * (product.roughness + factor_error);
  judgement.grade = judgement.abs <= standard ? Grade::standard
                    : judgement.abs <= loose  ? Grade::loose
                                              : Grade::wrong;
  return judgement;
}

// Far enough for every activation to be at its limit, and near enough for its cube to be finite.
GPUBENCH_INLINE double finite_gate(double gate) { return std::isinf(gate) ? copysign(1e100, gate) : gate; }

template <class Math, class Multiplier>
struct ActivationJudge {
  Operands operands;
  kernels::Parameters p;
  Part part;
  NumberFormat format;
  bool compares;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const bool gated = operands.up.data != nullptr;
    const double gate = operands.gate.value(at.row, at.column, at.input_slot);
    const double up = gated ? operands.up.value(at.row, at.column, at.input_slot) : 1;
    const double dy = part == Part::out ? 1 : operands.dy.value(at.row, at.column, at.input_slot);
    const auto factor = [&](double x) {
      return part == Part::dgate ? Math::reference_slope(x, p) : Math::reference(x, p);
    };

    Product product{.factor = factor(finite_gate(gate))};
    product.ieee_factor = std::isinf(gate) ? factor(gate) : product.factor;
    product.multiplier =
        dy * (part == Part::dup ? Multiplier::reference_slope(up, p) : Multiplier::reference(up, p));
    const double size = std::isinf(gate) ? 0 : fabs(gate);
    product.cancellation = kCancellation * (part == Part::dgate ? fmax(size, 1.0) : size);

    const double bend = size < kSaturatedGate ? size : 0;
    product.roughness = format.rough_sigmoid() * (part == Part::dgate ? 1 + 4 * bend : bend);

    const Matrix& output = part == Part::out     ? operands.out
                           : part == Part::dgate ? operands.dgate
                                                 : operands.dup;
    Judgement judgement = judge_product(format, product, output.value(at.row, at.column, at.output_slot));
    // C's comparisons, fminf and fmaxf all drop a NaN, each in its own direction.
    const bool may_drop_nan =
        compares && (std::isnan(gate) || std::isnan(up) || std::isnan(judgement.expected));
    // A slope's polynomial overflows there, and meets a factor that has vanished, as in PyTorch's tanh GELU.
    // And the slope's terms differ in sign, so an infinity that multiplies each of them cancels.
    const bool may_make_nan = part == Part::dgate && std::isnan(judgement.got) &&
                              (fabs(gate) > kCubeOverflows || std::isinf(product.multiplier));
    if ((may_drop_nan || may_make_nan) && judgement.grade > Grade::standard)
      judgement = {.grade = Grade::standard, .expected = judgement.expected, .got = judgement.got};
    judgement.inputs[0] = gate;
    judgement.inputs[1] = up;
    judgement.inputs[2] = dy;
    return judgement;
  }
};

}  // namespace gpubench::activation

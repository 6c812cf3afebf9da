#pragma once

// A judge compares one element of one output with the fp64 reference. It runs on the tensors' device.

#include "kernels/ops/swish.h"
#include "ops/checking/tolerance.h"
#include "ops/operands.h"

namespace gpubench {

// An element, and the distances in bytes from the first slot to its own.
struct Place {
  std::int64_t row;
  std::int64_t column;
  std::int64_t input_slot;
  std::int64_t output_slot;
};

// Far enough for every activation to be at its limit, and near enough for its cube to be finite.
GPUBENCH_INLINE double finite_gate(double gate) { return std::isinf(gate) ? copysign(1e100, gate) : gate; }

enum class Part { out, dgate, dup };

template <class Math, class Multiplier>
struct ActivationJudge {
  Operands operands;
  kernels::Parameters p;
  Part part;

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

    const Matrix& output = part == Part::out     ? operands.out
                           : part == Part::dgate ? operands.dgate
                                                 : operands.dup;
    Judgement judgement =
        judge_product(output.dtype, product, output.value(at.row, at.column, at.output_slot));
    judgement.inputs[0] = gate;
    judgement.inputs[1] = up;
    judgement.inputs[2] = dy;
    return judgement;
  }
};

// silu_and_mul in fp32, before it is quantised.
struct Unquantised {
  double gate;
  double up;
  double value;
  double error;    // the most that fp32 arithmetic explains
  bool undecided;  // between a limit and NaN, or between an infinity and NaN

  GPUBENCH_INLINE Unquantised(const Operands& operands, Place at)
      : gate(operands.gate.value(at.row, at.column, at.input_slot)),
        up(operands.up.value(at.row, at.column, at.input_slot)) {
    const double activation = kernels::ops::Silu::reference(finite_gate(gate), {});
    value = fabs(activation * up) > FLT_MAX ? activation * up * INFINITY : activation * up;
    undecided = std::isinf(up) ? fabs(activation) <= kNegligible : std::isinf(gate) && value == 0;
    // In the negative tail the exponential magnifies the rounding of its argument.
    const double relative = kFp32Epsilon * (16 + 2 * fmin(fmax(-gate, 0.0), 128.0));
    error = std::isfinite(value) ? fabs(value) * relative + kNegligible * fmax(fabs(up), 1.0) : 0;
  }
};

// Codes are judged by the scale that was stored with them; Fp8ScaleJudge answers for that scale.
struct Fp8CodeJudge {
  Operands operands;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const Unquantised y(operands, at);
    const double scale = operands.group > 0
                             ? operands.scales.value(at.row, at.column / operands.group, at.output_slot)
                             : operands.scales.value(0, 0, at.input_slot);
    const NumberFormat format = format_of(DType::fp8_e4m3);
    const auto saturated = [&](double value) {
      return fabs(value / scale) > format.largest ? copysign(format.largest, value) : value / scale;
    };
    const auto rounded = [&](double value) { return rint(value / format.ulp(value)) * format.ulp(value); };
    const double expected = saturated(y.value);
    const double got = operands.out.value(at.row, at.column, at.output_slot);

    Judgement judgement{.expected = expected, .got = got};
    if (!y.undecided) {
      judgement = measure_error(format, expected, got, y.error / scale < INFINITY ? y.error / scale : 0);
      const bool right = judgement.abs == 0 || (got >= rounded(saturated(y.value - y.error)) &&
                                                got <= rounded(saturated(y.value + y.error)));
      if (!right) judgement.grade = judgement.ulp <= 1 ? Grade::loose : Grade::wrong;
    }
    judgement.inputs[0] = y.gate;
    judgement.inputs[1] = y.up;
    judgement.inputs[2] = scale;
    return judgement;
  }
};

// A scale that passes reports no error, so that the row's ULPs are those of the codes.
struct Fp8ScaleJudge {
  Operands operands;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const double got = operands.scales.value(at.row, at.column, at.output_slot);
    const std::int64_t end = (at.column + 1) * operands.group;
    double low = 0;
    double high = 0;
    bool may_spread = false;
    for (at.column *= operands.group; at.column < end && at.column < operands.columns; ++at.column) {
      const Unquantised y(operands, at);
      may_spread = may_spread || y.undecided || std::isnan(y.value);
      if (y.undecided) continue;
      low = fmax(low, fabs(y.value) - y.error);
      high = fmax(high, fabs(y.value) + y.error);
    }
    const auto scale_of = [](double amax) { return fmax(amax / 448, 1.0 / (448 * 512)); };
    const auto within = [&](double slack) {
      return got >= scale_of(low) * (1 - slack) && got <= scale_of(high) * (1 + slack);
    };
    const double expected = scale_of((low + high) / 2);
    // A NaN may be left out of the maximum or may spread to it.
    if (within(4 * kFp32Epsilon) || (may_spread && !std::isfinite(got)))
      return {.expected = expected, .got = got};
    Judgement judgement = measure_error(format_of(DType::fp8_e4m3), expected, got, 0);
    judgement.grade = within(format_of(operands.gate.dtype).loose_relative) ? Grade::loose : Grade::wrong;
    return judgement;
  }
};

struct ClampJudge {
  Matrix x;
  Matrix out;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const auto integer = [&](const char* from) -> std::int64_t {
      return x.dtype == DType::int32 ? kernels::load_piece<std::int32_t>(from)
                                     : kernels::load_piece<std::int64_t>(from);
    };
    const std::int64_t position = integer(x.at(0, at.column) + at.input_slot);
    const std::int64_t got = integer(out.at(0, at.column) + at.output_slot);
    const std::int64_t expected = position <= 1 ? 0 : position - 1;
    Judgement judgement{.expected = static_cast<double>(expected),
                        .got = static_cast<double>(got),
                        .inputs = {static_cast<double>(position)}};
    if (got == expected) return judgement;
    judgement.grade = Grade::wrong;
    judgement.ulp = judgement.abs = fmax(fabs(judgement.got - judgement.expected), 1.0);
    judgement.rel = judgement.abs / fmax(judgement.expected, 1.0);
    return judgement;
  }
};

}  // namespace gpubench

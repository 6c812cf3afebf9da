#include <cfloat>

#include "kernels/ops/swish.h"
#include "ops/activation/judge.h"
#include "ops/quantize/family.h"

namespace gpubench::quantize {
namespace {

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
    const double activation = kernels::ops::Silu::reference(activation::finite_gate(gate), {});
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
  NumberFormat format;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const Unquantised y(operands, at);
    const double scale = operands.group > 0
                             ? operands.scales.value(at.row, at.column / operands.group, at.output_slot)
                             : operands.scales.value(0, 0, at.input_slot);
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
  NumberFormat format;
  NumberFormat input_format;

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
    Judgement judgement = measure_error(format, expected, got, 0);
    judgement.grade = within(input_format.loose_relative) ? Grade::loose : Grade::wrong;
    return judgement;
  }
};

// Normal inputs then fill e4m3's range, and some saturate.
struct ScaleValues {
  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    return kernels::Fp32::encode(0.01F + static_cast<float>(at.random % 1024) * 1e-5F);
  }
};

class QuantizeOracle : public ScanOracle {
 public:
  using ScanOracle::ScanOracle;

  std::optional<Accuracy> grade(const Slots& slots) override {
    const Operands operands = operands_of(problem(), slots.first);
    const NumberFormat format = format_of(DType::fp8_e4m3);
    Grading grading = start_grading(slots);
    if (operands.group > 0) {
      grading.add(Fp8ScaleJudge{operands, format, format_of(problem().dtype)}, "scales",
                  problem().outputs[1].shape, {});
    }
    grading.add(Fp8CodeJudge{operands, format}, "out", problem().shape, {"gate", "up", "scale"});
    return grading.accuracy;
  }

 private:
  std::int64_t scan_input(std::size_t input, const InputPass& pass) override {
    if (problem().inputs[input].name == "scale") return scan_values(pass, ScaleValues{});
    return scan_values(
        pass, FloatValues{problem().dtype, values(), activation::operand_of(problem(), kForm, input)});
  }
};

}  // namespace

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings) {
  return std::make_unique<QuantizeOracle>(std::move(problem), device, settings,
                                          InputValues{Distribution::wide}, activation::kWideValues);
}

}  // namespace gpubench::quantize

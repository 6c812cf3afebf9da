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
  double error;        // the most that fp32 arithmetic explains
  double rough_error;  // the most that rounding to the input's dtype explains, or an approximate sigmoid
  bool may_overflow;   // in the input's dtype
  bool undecided;      // between a limit and NaN, or between an infinity and NaN

  GPUBENCH_INLINE Unquantised(const Operands& operands, const NumberFormat& input, Place at)
      : gate(operands.gate.value(at.row, at.column, at.input_slot)),
        up(operands.up.value(at.row, at.column, at.input_slot)) {
    const double activation = kernels::ops::Silu::reference(activation::finite_gate(gate), {});
    value = fabs(activation * up) > FLT_MAX ? activation * up * INFINITY : activation * up;
    undecided = std::isinf(up) ? fabs(activation) <= kNegligible : std::isinf(gate) && value == 0;
    // In the negative tail the exponential magnifies the rounding of its argument.
    const double relative = kFp32Epsilon * (16 + 2 * fmin(fmax(-gate, 0.0), 128.0));
    error = std::isfinite(value) ? fabs(value) * relative + kNegligible * fmax(fabs(up), 1.0) : 0;
    const double bend = fabs(gate) < kSaturatedGate ? fabs(gate) : 0;
    const double rough = fabs(value) * input.loose_relative + input.half_subnormal() +
                         fabs(up) * (input.half_subnormal() + bend * 0x1p-11);
    rough_error = std::isfinite(value) ? error + rough : 0;
    may_overflow = fabs(value) + rough_error > input.largest;
  }
};

// Codes are judged by the scale that was stored with them; Fp8ScaleJudge answers for that scale.
struct Fp8CodeJudge {
  Operands operands;
  NumberFormat format;
  NumberFormat input_format;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const Unquantised y(operands, input_format, at);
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
      const auto within = [&](double error) {
        return got >= rounded(saturated(y.value - error)) && got <= rounded(saturated(y.value + error));
      };
      const bool is_saturated = fabs(got) == format.largest;
      const bool overflowed = y.may_overflow && (std::isinf(scale) || (is_saturated && got * y.value > 0));
      if (std::isnan(expected) && is_saturated) {  // A clamp by fminf and fmaxf drops a NaN.
        judgement = {.grade = Grade::standard, .expected = expected, .got = got};
      } else if (judgement.abs != 0 && !within(y.error)) {
        judgement.grade =
            judgement.ulp <= 1 || within(y.rough_error) || overflowed ? Grade::loose : Grade::wrong;
      }
    }
    judgement.inputs[0] = y.gate;
    judgement.inputs[1] = y.up;
    judgement.inputs[2] = scale;
    return judgement;
  }
};

// Engines keep a scale from 0 by floors that differ. None is above this one, which ours use.
constexpr double kHighestFloor = 1.0 / (448 * 512);

// The least that is at least `value`.
GPUBENCH_INLINE double power_of_two_from(double value) {
  constexpr std::uint64_t kMantissa = (std::uint64_t{1} << 52) - 1;
  return kernels::bits_as<double>((kernels::bits_as<std::uint64_t>(value) + kMantissa) & ~kMantissa);
}

// A scale that passes reports no error, so that the row's ULPs are those of the codes.
struct Fp8ScaleJudge {
  Operands operands;
  NumberFormat format;
  NumberFormat input_format;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const double got = operands.scales.value(at.row, at.column, at.output_slot);
    const std::int64_t end = (at.column + 1) * operands.group;
    Bounds<double> amax;
    Bounds<double> rough_amax;
    bool may_spread = false;
    bool may_overflow = false;
    const auto include = [](Bounds<double>& bounds, double size, double error) {
      bounds = {fmax(bounds.lowest, size - error), fmax(bounds.highest, size + error)};
    };
    for (at.column *= operands.group; at.column < end && at.column < operands.columns; ++at.column) {
      const Unquantised y(operands, input_format, at);
      may_spread = may_spread || y.undecided || std::isnan(y.value);
      if (y.undecided) continue;
      may_overflow = may_overflow || y.may_overflow;
      include(amax, fabs(y.value), y.error);
      include(rough_amax, fabs(y.value), y.rough_error);
    }
    const auto within = [&](const Bounds<double>& bounds) {
      constexpr double kSlack = 4 * kFp32Epsilon;
      return got >= scale_of(bounds.lowest * (1 - kSlack), FLT_MIN) &&
             got <= scale_of(bounds.highest * (1 + kSlack), kHighestFloor * (1 + kSlack)) &&
             (!operands.power_of_two || got == power_of_two_from(got));
    };
    const double expected = scale_of((amax.lowest + amax.highest) / 2, kHighestFloor);
    // A NaN may be left out of the maximum or may spread to it.
    if (within(amax) || (may_spread && !std::isfinite(got))) return {.expected = expected, .got = got};
    Judgement judgement = measure_error(format, expected, got, 0);
    judgement.grade = within(rough_amax) || (may_overflow && std::isinf(got)) ? Grade::loose : Grade::wrong;
    return judgement;
  }

  GPUBENCH_INLINE double scale_of(double amax, double floor) const {
    const double scale = fmax(amax / 448, floor);
    return operands.power_of_two ? power_of_two_from(scale) : scale;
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
      std::optional<Failures>& failures = grading.accuracy.failures;
      if (failures && failures->ordinary.got == power_of_two_from(failures->ordinary.expected))
        failures->advice = "if its scales are powers of two, pass --param scale_type=ue8m0";
    }
    grading.add(Fp8CodeJudge{operands, format, format_of(problem().dtype)}, "out", problem().shape,
                {"gate", "up", "scale"});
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

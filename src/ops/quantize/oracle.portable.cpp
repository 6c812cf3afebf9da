// The oracle of the quantised ops. Its graders share no arithmetic and no indexing with the kernels.

#include <cfloat>

#include "ops/activation/family.h"
#include "ops/activation/oracle.h"
#include "ops/quantize/family.h"

namespace gpubench::quantize {
namespace {

// A result in fp32, before it is quantised.
struct Unquantised {
  double gate;
  double up;
  double value;
  double error;          // the most that fp32 arithmetic explains
  double rounded_error;  // the most that working in the input's dtype explains
  double rough_error;    // and an approximate sigmoid
  bool may_overflow;     // in the input's dtype
  bool undecided;        // between a limit and NaN, or between an infinity and NaN
  bool unbounded;        // It is undecided, and may be any number.

  GPUBENCH_INLINE Unquantised(const activation::Reference& formula, Place at)
      : gate(formula.gate(at)), up(formula.up(at)) {
    const NumberFormat& input = formula.format;
    const activation::Product product = formula.product_of(activation::Part::out, at, 1);
    const double size = fabs(product.multiplier);
    const double unweighted = product.factor * product.multiplier;
    value = unweighted * formula.weight(at);
    const double cancellation = formula.conditioning.cancels ? product.cancellation : 0;
    const bool overflows_early =
        fabs(value) <= FLT_MAX && fmax(fabs(unweighted), fabs(product.factor)) > FLT_MAX;
    unbounded = overflows_early || formula.may_drop_nan(gate, up, product) ||
                (std::isinf(size) && fabs(product.factor) <= kNegligible + cancellation);
    undecided = unbounded || (std::isinf(gate) && value == 0);
    if (fabs(value) > FLT_MAX) value *= INFINITY;
    // In the negative tail the exponential magnifies the rounding of its argument, which is ln(σ).
    const double tail = gate < 0 && product.factor != 0 ? -0.693 * (ilogb(product.factor / gate) + 1) : 0;
    const double relative =
        kFp32Epsilon * (16 * formula.conditioning.term_size + 2 * fmin(fmax(tail, 0.0), 128.0));
    error = rounded_error = rough_error = 0;
    if (std::isfinite(value)) {
      error = fabs(value) * relative + size * cancellation + kNegligible * fmax(size, 1.0) +
              formula.drift(at, value, false);
      rounded_error = error + fabs(value) * input.loose_relative + input.half_subnormal() * (2 + size);
      rounded_error = fmax(rounded_error, product.rounding + fabs(value) * input.spacing) +
                      formula.drift(at, value, true);
      const double of_sigmoid = formula.truths.data != nullptr ? fabs(up) : size;
      rough_error = rounded_error + of_sigmoid * (fabs(gate) < kSaturatedGate ? fabs(gate) : 0) * 0x1p-11;
    }
    may_overflow = fmax(fabs(unweighted), fabs(product.factor)) + rough_error > input.largest;
  }
};

// The scales as they are stored.
struct StoredScales {
  kernels::Quantization how;
  DType dtype;          // of one scale
  std::int64_t groups;  // of a row
  std::int64_t rows;    // of an expert if they are masked, and otherwise all

  GPUBENCH_INLINE char* at(std::int64_t row, std::int64_t c, std::int64_t slot_bytes) const {
    const std::int64_t r = row % rows;
    const std::int64_t m4 = (rows + 3) / 4 * 4;
    const std::int64_t words = (groups + 3) / 4;
    std::int64_t index = r * groups + c;
    std::int64_t per_expert = rows * groups;
    if (how.layout == kernels::ScaleLayout::columns) {
      index = c * m4 + r;
      per_expert = m4 * groups;
    } else if (how.layout == kernels::ScaleLayout::packed) {
      index = c / 4 * 4 * m4 + 4 * r + c % 4;
      per_expert = m4 * words * 4;
    } else if (how.layout == kernels::ScaleLayout::swizzled) {
      index = (r / 128 * words + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4;
      per_expert = (rows + 127) / 128 * words * 512;
    }
    return static_cast<char*>(how.scales) + (row / rows * per_expert + index) * size_of(dtype) + slot_bytes;
  }

  GPUBENCH_INLINE double value(Place place, std::int64_t group) const {
    return load_number(dtype, at(place.row, group, place.output_slot));
  }

  GPUBENCH_INLINE double given(Place place) const {
    return load_number(DType::fp32, reinterpret_cast<const char*>(how.given) + place.input_slot);
  }

  GPUBENCH_INLINE bool is_nvfp4() const { return how.format == kernels::Format::nvfp4; }
};

GPUBENCH_INLINE double rounded_to(const NumberFormat& format, double value) {
  return rint(value / format.ulp(value)) * format.ulp(value);
}

// Codes are graded by the scale that was stored with them; ScaleGrader answers for that scale.
struct CodeGrader {
  activation::Reference formula;
  StoredScales scales;
  DType dtype;
  NumberFormat format;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const bool in_pairs = dtype == DType::fp4_e2m1x2;
    char* code = formula.operands.out.at(at.row, in_pairs ? at.column / 2 : at.column) + at.output_slot;
    if (formula.clears_dead(at.row, code, 1)) return {};
    const Unquantised y(formula, at);
    const double scale = scales.groups == 0 ? scales.given(at)
                                            : scales.value(at, at.column / scales.how.group) /
                                                  (scales.is_nvfp4() ? scales.given(at) : 1);
    const double got = in_pairs ? e2m1_value(*code >> (at.column % 2 * 4)) : load_number(dtype, code);
    // An int8 code may stop at -127 or at -128.
    const double largest = fmax(format.largest, fabs(got));
    const auto saturated = [&](double value) {
      return fabs(value / scale) > largest ? copysign(largest, value) : value / scale;
    };
    const double expected = saturated(y.value);

    Judgement judgement{.expected = expected, .got = got};
    // A scale of 0 leaves nothing of its codes, and only e4m3 has a NaN.
    const bool is_free = y.undecided || (scales.is_nvfp4() && scale == 0) ||
                         (std::isnan(expected) && dtype != DType::fp8_e4m3) ||
                         (std::isinf(y.value) && std::isnan(got) && scales.groups > 0);
    if (!is_free) {
      judgement = measure_error(format, expected, got, y.error / scale < INFINITY ? y.error / scale : 0);
      const auto within = [&](double error) {
        return got >= rounded_to(format, saturated(y.value - error)) &&
               got <= rounded_to(format, saturated(y.value + error));
      };
      const bool is_saturated = fabs(got) >= format.largest;
      const bool overflowed =
          y.may_overflow && (!std::isfinite(scale) || std::isnan(got) || (is_saturated && got * y.value > 0));
      if (std::isnan(expected) && is_saturated) {  // A clamp by fminf and fmaxf drops a NaN.
        judgement = {.grade = Grade::standard, .expected = expected, .got = got};
      } else if (judgement.abs != 0 && !within(y.error)) {
        judgement.grade = within(y.rounded_error) || overflowed         ? Grade::standard
                          : judgement.ulp <= 1 || within(y.rough_error) ? Grade::loose
                                                                        : Grade::wrong;
      }
    }
    judgement.inputs[0] = y.gate;
    judgement.inputs[1] = y.up;
    judgement.inputs[2] = scale;
    return judgement;
  }

  static GPUBENCH_INLINE double e2m1_value(int code) {
    const int magnitude = code & 7;
    return ((code & 8) != 0 ? -1 : 1) * (magnitude <= 4   ? magnitude / 2.0
                                         : magnitude == 7 ? 6
                                                          : magnitude - 2);
  }
};

GPUBENCH_INLINE double power_of_two_below(double value) {
  return kernels::bits_as<double>(kernels::bits_as<std::uint64_t>(value) & 0x7FFULL << 52);
}

GPUBENCH_INLINE double power_of_two_from(double value) {
  return power_of_two_below(value) * (value > power_of_two_below(value) ? 2 : 1);
}

// A scale that passes reports no error, so that the row's ULPs are those of the codes.
struct ScaleGrader {
  activation::Reference formula;
  StoredScales scales;
  NumberFormat code_format;
  NumberFormat format;

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    if (formula.clears_dead(at.row, scales.at(at.row, at.column, at.output_slot), size_of(scales.dtype)))
      return {};
    const double got = scales.value(at, at.column);
    const double global = scales.is_nvfp4() ? scales.given(at) : 1;
    Bounds<double> amax[3];  // under each kind of error
    bool may_spread = false;
    bool may_overflow = false;
    const std::int64_t end = std::min((at.column + 1) * scales.how.group, formula.operands.columns);
    for (at.column *= scales.how.group; at.column < end; ++at.column) {
      const Unquantised y(formula, at);
      may_spread = may_spread || y.undecided || !std::isfinite(y.value);
      may_overflow = may_overflow || (y.may_overflow && !y.undecided);
      const double errors[3] = {y.error, y.rounded_error, y.rough_error};
      for (int kind = 0; kind < 3; ++kind) {
        if (y.unbounded) amax[kind].highest = INFINITY;
        if (y.undecided) continue;
        amax[kind] = {fmax(amax[kind].lowest, fabs(y.value) - errors[kind]),
                      fmax(amax[kind].highest, fabs(y.value) + errors[kind])};
      }
    }
    const bool power_of_two = scales.how.rounding != kernels::ScaleRounding::none;
    const auto within = [&](const Bounds<double>& bounds) {
      constexpr double kSlack = 4 * kFp32Epsilon;
      // A power of two has no infinity, and stops at that of the largest float.
      const double lowest = power_of_two ? fmin(bounds.lowest, double{FLT_MAX}) : bounds.lowest;
      return got >= scale_of(global * lowest * (1 - kSlack), lowest_floor()) &&
             got <= scale_of(global * bounds.highest * (1 + kSlack), highest_floor() * (1 + kSlack)) &&
             (!power_of_two || got == power_of_two_below(got));
    };
    const double expected = scale_of(global * (amax[0].lowest + amax[0].highest) / 2, lowest_floor());
    // A NaN may be left out of the maximum or may spread to it.
    if (within(amax[0]) || (may_spread && !std::isfinite(got))) return {.expected = expected, .got = got};
    Judgement judgement = measure_error(format, expected, got, 0);
    const bool overflowed = may_overflow && (!std::isfinite(got) || within({INFINITY, INFINITY}));
    const Bounds<double> rough{after_rounded_logarithm(amax[2].lowest), amax[2].highest};
    judgement.grade = within(amax[1]) || overflowed ? Grade::standard
                      : within(rough)               ? Grade::loose
                                                    : Grade::wrong;
    if (judgement.grade != Grade::wrong) judgement.ulp = 0;
    return judgement;
  }

  // A logarithm in the input's dtype, as vLLM takes it, cannot tell a scale from a power of two just below
  // it. Its ceiling then gives that power, and the group's largest code saturates.
  GPUBENCH_INLINE double after_rounded_logarithm(double amax) const {
    if (scales.how.rounding != kernels::ScaleRounding::ceil) return amax;
    const double below = power_of_two_below(amax / code_format.largest);
    const bool is_lost = rounded_to(formula.format, log2(amax / code_format.largest)) == ilogb(below);
    return is_lost ? below * code_format.largest : amax;
  }

  // Engines keep a scale from 0 by floors that differ.
  GPUBENCH_INLINE double lowest_floor() const {
    return scales.is_nvfp4() ? 0 : scales.dtype == DType::fp32 ? FLT_MIN : 0x1p-127;
  }
  GPUBENCH_INLINE double highest_floor() const {
    return scales.is_nvfp4() ? format.smallest_normal : fmax(1.0 / (448 * 512), 1e-4 / code_format.largest);
  }

  GPUBENCH_INLINE double scale_of(double amax, double floor) const {
    const double ratio = fmax(amax / code_format.largest, floor);
    if (scales.is_nvfp4()) return rounded_to(format, fmin(ratio, format.largest));
    if (scales.how.rounding == kernels::ScaleRounding::none) return ratio;
    if (scales.how.rounding == kernels::ScaleRounding::ceil) return power_of_two_from(ratio);
    const double half_step = code_format.spacing / 2 * power_of_two_below(amax);
    const double top = scales.how.rounding == kernels::ScaleRounding::even ? amax + half_step : amax;
    return fmax(power_of_two_below(top) / power_of_two_below(code_format.largest), power_of_two_from(floor));
  }
};

// From `least` to twice that.
struct GivenScaleValues {
  float least;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    return kernels::Fp32::encode(least + static_cast<float>(at.random % 1024) * (least * 1e-3F));
  }
};

// Zeroes the bytes that only pad the scales, so that two providers' outputs can be compared.
struct PaddingScan {
  using Total = NoTotal;

  StoredScales scales;
  std::int64_t padded_rows;  // of an expert
  std::int64_t padded_groups;

  GPUBENCH_INLINE void operator()(std::int64_t index, Total& /*total*/) const {
    const std::int64_t group = index % padded_groups;
    const std::int64_t row = index / padded_groups;
    StoredScales padded = scales;
    if (scales.how.layout == kernels::ScaleLayout::swizzled) padded.rows = padded_rows;
    if (group >= scales.groups || row % padded_rows >= scales.rows) *padded.at(row, group, 0) = 0;
  }
};

constexpr NumberFormat kInt8Format{.spacing = 1.0 / 64, .smallest_normal = 64, .largest = 127};

class QuantizeOracle : public activation::OperandsOracle {
 public:
  using OperandsOracle::OperandsOracle;

  std::optional<Accuracy> grade(const Slots& slots) override {
    const Storage storage(problem());
    Grading grading = start_grading(slots);
    const activation::Reference formula = reference(grading);
    const NumberFormat codes = storage.code() == DType::int8 ? kInt8Format : format_of(storage.code());
    const StoredScales scales = stored_scales(storage, slots.first);
    if (storage.groups > 0) {
      grading.add(ScaleGrader{formula, scales, codes, format_of(DType::fp8_e4m3)}, "scales",
                  rows().shape(storage.groups), {});
      if (grading.accuracy.failures) grading.accuracy.failures->advice = advice(scales, grading.accuracy);
      clear_padding(storage, scales);
    }
    grading.add(CodeGrader{formula, scales, storage.code(), codes}, "out", rows().shape(problem().shape[1]),
                {"gate", "up", "scale"});
    return grading.accuracy;
  }

  // In the other layouts, the count of rows decides where a row's scales lie.
  std::optional<RowAxes> row_axes() override {
    const Storage storage(problem());
    if (storage.quantization.layout != kernels::ScaleLayout::rows) return std::nullopt;
    std::optional<RowAxes> axes = OperandsOracle::row_axes();
    if (axes && storage.has_given()) axes->inputs.back().reset();
    return axes;
  }

 private:
  std::int64_t scan_input(std::size_t input, const InputPass& pass) override {
    const std::string& name = problem().inputs[input].name;
    // Normal inputs then fill the codes' range, and some saturate.
    if (name == "scale")
      return scan_values(pass, GivenScaleValues{Storage(problem()).code() == DType::int8 ? 0.035F : 0.01F});
    if (name == "global_scale") return scan_values(pass, GivenScaleValues{100});
    return OperandsOracle::scan_input(input, pass);
  }

  StoredScales stored_scales(const Storage& storage, const Tensors& tensors) const {
    const DType dtype = storage.quantization.format == kernels::Format::nvfp4 ? DType::fp8_e4m3
                        : storage.scales.dtype == DType::fp32                 ? DType::fp32
                                                                              : DType::fp8_e8m0;
    return {storage.for_library(tensors), dtype, storage.groups,
            rows().capacity > 0 ? rows().capacity : rows().stored};
  }

  void clear_padding(const Storage& storage, const StoredScales& scales) const {
    if (scales.how.layout != kernels::ScaleLayout::packed &&
        scales.how.layout != kernels::ScaleLayout::swizzled)
      return;
    const PaddingScan scan{scales, storage.scales.shape[1], kernels::divide_up(storage.groups, 4) * 4};
    enqueue_scan(device(), storage.scales.shape[0] * scan.padded_rows * scan.padded_groups, scan);
  }

  static std::string advice(const StoredScales& scales, const Accuracy& accuracy) {
    const Element& scale = accuracy.failures->ordinary;
    if (accuracy.grade == Grade::loose && scales.how.rounding == kernels::ScaleRounding::ceil &&
        2 * scale.got == scale.expected)
      return "a scale just above a power of two is rounded down, as by a logarithm in 16 bits, so its "
             "largest code saturates";
    if (scales.how.rounding == kernels::ScaleRounding::none &&
        scale.got == power_of_two_from(scale.expected) && !scales.is_nvfp4())
      return "if its scales are powers of two, pass --param scale_type=ue8m0";
    if (info_of(scales.how.format).group == 32 &&
        (scale.got == 2 * scale.expected || 2 * scale.got == scale.expected))
      return "if it rounds the exponent in another way, pass --param scale_rounding=ceil, floor or even";
    return "";
  }
};

}  // namespace

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings) {
  return std::make_unique<QuantizeOracle>(std::move(problem), device, settings);
}

}  // namespace gpubench::quantize

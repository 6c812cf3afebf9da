// The activations' oracle, with the grader of a routing weight's gradient.

#include "ops/activation/oracle.h"
#include "ops/activation/family.h"

namespace gpubench::activation {
namespace {

// The gradient of a row's weight is a sum over the row, whose terms' errors add up as random ones do.
struct WeightGradientGrader {
  Reference formula;
  std::int64_t per_line;  // the tensor's last dimension

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const Operands& o = formula.operands;
    const NumberFormat& format = formula.format;
    at.row = at.row * per_line + at.column;
    if (formula.clears_dead(at.row, o.dweight.at(at.row, 0) + at.output_slot, 4)) return {};
    double sum = 0;
    double fp32_error = kNegligible;
    double squares = 0;
    double rounding_squares = 0;
    double underflow = 0;
    double roughness = 0;
    bool may_overflow = false;
    for (at.column = 0; at.column < o.columns; ++at.column) {
      const double dy = o.dy.value(at.row, at.column, at.input_slot);
      const Product product = formula.product_of(Part::out, at, 1);
      const double y = product.factor * product.multiplier;
      const double size = fabs(dy * product.multiplier);
      sum += dy * y;
      squares += dy * y * dy * y;
      rounding_squares += size * product.rounding * size * product.rounding;
      fp32_error += 16 * kFp32Epsilon * fabs(dy * y) + size * (product.cancellation + kNegligible);
      underflow += format.half_subnormal() * (size + fabs(dy) + 1);
      roughness += size * product.roughness;
      may_overflow = may_overflow || !std::isfinite(formula.gate(at) + formula.up(at) + dy) ||
                     fmax(fabs(product.factor), fmax(fabs(y), fabs(dy * y))) > format.largest / 2;
    }
    const double got = o.dweight.value(at.row, 0, at.output_slot);
    if ((may_overflow && !(std::isfinite(got) && std::isfinite(sum + fp32_error))) ||
        !std::isfinite(rounding_squares))
      return {.expected = sum, .got = got};
    Judgement judgement = measure_error(fp32, sum, got, fp32_error);
    // Four roundings of each term to the dtype, at six standard deviations, and one of the sum.
    const double standard = fp32_error + underflow + format.spacing * fabs(sum) +
                            3 * fmax(format.spacing * sqrt(squares), 2 * sqrt(rounding_squares));
    judgement.grade = judgement.abs == 0                          ? Grade::strict
                      : judgement.abs <= standard                 ? Grade::standard
                      : judgement.abs <= 2 * standard + roughness ? Grade::loose
                                                                  : Grade::wrong;
    judgement.ulp = judgement.abs / format.ulp(fmax(fabs(sum), sqrt(squares)));
    return judgement;
  }

  NumberFormat fp32 = format_of(DType::fp32);
};

class ActivationOracle : public OperandsOracle {
 public:
  using OperandsOracle::OperandsOracle;

  std::optional<Accuracy> grade(const Slots& slots) override {
    const Problem& point = problem();
    Grading grading = start_grading(slots);
    const Reference formula = reference(grading);
    const bool gated = formula.operands.up.data != nullptr;
    const Grading::InputNames forward = {gated ? "gate" : "x", gated ? "up" : "",
                                         rows().weighted ? "weight" : ""};
    const Grading::InputNames backward = {forward[0], forward[1], rows().weighted ? "dy * weight" : "dy"};
    const auto add = [&](Part part, const std::string& tensor) {
      grading.add(ActivationGrader{formula, part}, tensor, rows().shape(point.shape[1]),
                  part == Part::out ? forward : backward);
    };
    if (point.mode != Mode::bwd) add(Part::out, "out");
    if (point.mode == Mode::fwd) return grading.accuracy;
    add(Part::dgate, gated ? "dgate" : "dx");
    if (gated) add(Part::dup, "dup");
    if (rows().weighted)
      grading.add(WeightGradientGrader{formula, rows().shape().back()}, "dweight", rows().shape(), {});
    return grading.accuracy;
  }
};

}  // namespace

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings) {
  return std::make_unique<ActivationOracle>(std::move(problem), device, settings);
}

}  // namespace gpubench::activation

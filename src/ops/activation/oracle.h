#pragma once

// The fp64 reference of an activation, its grader, and the inputs that quantised ops share with it.

#include <utility>

#include "kernels/op_list.h"
#include "ops/activation/family.h"
#include "ops/activation/truth_table.h"
#include "ops/common/scan_oracle.h"

namespace gpubench::activation {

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
  double underflow;     // the multiplier's error, if it is itself a product in fp32
  double rounding = 0;  // the factor's error when the steps of a user's function round to the dtype
  double scale = 1;     // the size of what such a function multiplies its activation by
};

GPUBENCH_INLINE Judgement grade_product(const NumberFormat& format, const Product& product, double got) {
  const double expected = product.factor * product.multiplier;
  const bool finite_multiplier = std::isfinite(product.multiplier);
  const double size = finite_multiplier ? fabs(product.multiplier) : 0;
  const double negligible = kNegligible * fmax(fmax(size, product.scale), 1.0);
  Judgement judgement = measure_error(format, expected, got, negligible);
  if (judgement.ulp <= 1) return judgement;

  if (std::isinf(product.rounding)) return {.grade = Grade::standard, .expected = expected, .got = got};
  const Judgement exact{.expected = expected, .got = got};
  if (distance(format, product.ieee_factor * product.multiplier, got) == 0) return exact;
  // A vanishing factor may have been rounded to 0, or past it, before it met an infinity.
  const double factor_error = product.cancellation + product.rounding + format.half_subnormal() + kNegligible;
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

  const double standard = format.standard_ulps * format.ulp(expected) + size * factor_error + negligible +
                          fabs(product.factor) * product.underflow;
  const double loose = kLooseAbsolute + format.loose_relative * fmin(fabs(expected), format.largest) +
                       size * (product.roughness + factor_error);
  judgement.grade = judgement.abs <= standard ? Grade::standard
                    : judgement.abs <= loose  ? Grade::loose
                                              : Grade::wrong;
  return judgement;
}

// Far enough for every activation to be at its limit, and near enough for its cube to be finite.
GPUBENCH_INLINE double finite_gate(double gate) { return std::isinf(gate) ? copysign(1e100, gate) : gate; }

enum class Function { activation, activation_slope, multiplier, multiplier_slope };

// One grader serves every op. A scan for each, or a copy of this at each call, would take long to compile.
GPUBENCH_NO_INLINE double evaluate(kernels::Activation op, Function function, double x,
                                   kernels::Parameters p) {
  double y = 0;
  kernels::visit_op(op, [&]<class Op>(Op) {
    y = function == Function::activation         ? Op::Math::reference(x, p)
        : function == Function::activation_slope ? Op::Math::reference_slope(x, p)
        : function == Function::multiplier       ? Op::Multiplier::reference(x, p)
                                                 : Op::Multiplier::reference_slope(x, p);
  });
  return y;
}

// A case's formula and its tensors, as a grader needs them.
struct Reference {
  kernels::Activation op;
  Operands operands;
  kernels::Parameters p;
  NumberFormat format;
  const std::uint8_t* is_live;  // of each row; null if all are
  bool compares;
  kernels::Conditioning conditioning;
  TruthTable::View truths;  // of a user's function, which then stands in for `op`
  OperandError operand_error;

  GPUBENCH_INLINE double gate(Place at) const {
    return operands.gate.value(at.row, at.column, at.input_slot);
  }
  GPUBENCH_INLINE double up(Place at) const {
    return operands.up.data != nullptr ? operands.up.value(at.row, at.column, at.input_slot) : 1;
  }
  GPUBENCH_INLINE double weight(Place at) const {
    return operands.weight.data != nullptr ? operands.weight.value(at.row, 0, at.input_slot) : 1;
  }

  // Returns whether the row is dead. Its output is then zeroed, so that two providers' can be compared.
  GPUBENCH_INLINE bool clears_dead(std::int64_t row, char* output, int bytes) const {
    if (is_live == nullptr || is_live[row] != 0) return false;
    store_bits(output, bytes, 0);
    return true;
  }

  // C's comparisons, fminf and fmaxf all drop a NaN, each in its own direction.
  GPUBENCH_INLINE bool may_drop_nan(double gate, double up, const Product& product) const {
    if (truths.data != nullptr) return std::isinf(product.cancellation);
    return compares &&
           (std::isnan(gate) || std::isnan(up) || std::isnan(product.factor * product.multiplier) ||
            (conditioning.clamps_result && std::isnan(product.ieee_factor)));
  }

  // How far the result can move from `middle` under the operands' error: in fp32, or else once they are
  // rounded.
  GPUBENCH_INLINE double drift(Place at, double middle, bool rounded) const {
    double most = 0;
    for (int probe = rounded ? 5 : 1; probe < std::min(operand_error.probes(), rounded ? 9 : 5); ++probe) {
      const double y = truths.data != nullptr
                           ? truths.at(at, Part::out, probe).value
                           : evaluate(op, Function::activation, operand_error.moved(gate(at), 0, probe), p) *
                                 evaluate(op, Function::multiplier, operand_error.moved(up(at), 1, probe), p);
      most = fmax(most, fabs(y - middle));
    }
    return most;
  }

  // A gradient's truth has its dy in it.
  GPUBENCH_INLINE Product looked_up(Part part, Place at, double dy) const {
    const Truth& truth = truths.at(at, part);
    const double bend = fabs(gate(at)) < kSaturatedGate ? fabs(gate(at)) : 0;
    const double size = (part == Part::dup ? 1 : fabs(up(at))) * (part == Part::out ? 1 : fabs(dy));
    const double rough = format.rough_sigmoid() * (part == Part::dgate ? 1 + 4 * bend : bend) * size;
    return {.factor = truth.value,
            .ieee_factor = truth.value,
            .multiplier = part == Part::out ? dy : 1,
            .cancellation = truth.error,
            .roughness = 3.0 * truth.rounded_error + (std::isfinite(rough) ? rough : 0),
            .rounding = truth.rounded_error,
            .scale = std::isfinite(size) ? size : 1};
  }

  GPUBENCH_INLINE Product product_of(Part part, Place at, double dy) const {
    if (truths.data != nullptr) return looked_up(part, at, dy);
    const double gate = Reference::gate(at);
    const double up = Reference::up(at);
    const Function of_gate = part == Part::dgate ? Function::activation_slope : Function::activation;
    Product product{.factor = evaluate(op, of_gate, finite_gate(gate), p)};
    product.ieee_factor = std::isinf(gate) ? evaluate(op, of_gate, gate, p) : product.factor;
    const double m =
        evaluate(op, part == Part::dup ? Function::multiplier_slope : Function::multiplier, up, p);
    product.multiplier = dy * m;

    const double size = std::isinf(gate) ? 0 : fabs(gate);
    const double bend = size < kSaturatedGate ? size : 0;
    const double cancellation = kCancellation * conditioning.term_size;
    const double roughness = format.rough_sigmoid() * conditioning.term_size;
    product.cancellation = cancellation * (part == Part::dgate ? fmax(size, 1.0) : size);
    product.roughness = roughness * (part == Part::dgate ? 1 + 4 * bend : bend);
    product.underflow = part == Part::dgate ? 0x1p-149 : 0;
    if (part != Part::dup || !conditioning.curved_multiplier) return product;
    // The multiplier's slope has an absolute error of its own, so it becomes a part of the factor.
    return {.factor = product.factor * m,
            .ieee_factor = product.ieee_factor * m,
            .multiplier = dy,
            .cancellation = product.cancellation * m + cancellation * fabs(product.factor),
            .roughness = product.roughness * m + roughness * fabs(product.factor)};
  }
};

struct ActivationGrader : Reference {
  Part part;

  // A gradient that is wrong only for its side of a kink earns `standard`, if rounding could put it there.
  GPUBENCH_INLINE bool is_across_kink(Product product, double gate, double got) const {
    kernels::Parameters moved = p;
    moved.first *=
        static_cast<float>(1 + (product.factor == 0 ? 1 : -1) * format.standard_ulps * format.spacing);
    product.factor = product.ieee_factor = evaluate(op, Function::activation_slope, gate, moved);
    return grade_product(format, product, got).grade <= Grade::standard;
  }

  // The weight is one more factor, and may be rounded to the dtype before its product is.
  GPUBENCH_INLINE Judgement grade_weighted(Product product, const Product& bare, double weight,
                                           double got) const {
    const double expected = product.factor * product.multiplier;
    const double before_weight = fabs(expected / weight);
    if (before_weight * (1 + format.loose_relative) > format.largest &&
        distance(format, expected * INFINITY, got) == 0)
      return {.grade = before_weight > FLT_MAX ? Grade::strict : Grade::standard,
              .expected = expected,
              .got = got};
    NumberFormat rounder = format;
    rounder.standard_ulps += 2;
    // The weighted dy may be subnormal in the dtype.
    const double size = fabs(bare.factor * bare.multiplier);
    if (std::isfinite(size) && product.factor != 0)
      product.underflow +=
          format.half_subnormal() * (part == Part::out ? 1 : size + 1) / fabs(product.factor);
    return grade_product(rounder, product, got);
  }

  // What the operands' error in fp32 explains counts as no error, and what their rounding does as `standard`.
  GPUBENCH_INLINE Judgement grade_with_drift(const Product& product, Place at, double got) const {
    const double expected = product.factor * product.multiplier;
    const double gap = fmin(fmax(got, -format.largest), format.largest) - expected;
    Judgement judgement;
    for (int rounded = 0; rounded < 2 && (rounded == 0 || judgement.grade > Grade::standard); ++rounded) {
      const double rest = fmax(fabs(gap) - drift(at, expected, rounded != 0), 0.0);
      const Judgement of_rest = grade_product(format, product, expected + copysign(rest, gap));
      if (rounded == 0) judgement = of_rest;
      if (rounded != 0) judgement.grade = of_rest.grade > Grade::standard ? of_rest.grade : Grade::standard;
    }
    judgement.got = got;
    return judgement;
  }

  GPUBENCH_INLINE Judgement operator()(Place at) const {
    const Matrix& output = part == Part::out     ? operands.out
                           : part == Part::dgate ? operands.dgate
                                                 : operands.dup;
    if (clears_dead(at.row, output.at(at.row, at.column) + at.output_slot, size_of(output.dtype))) return {};
    const double gate = Reference::gate(at);
    const double up = Reference::up(at);
    const double dy =
        weight(at) * (part == Part::out ? 1 : operands.dy.value(at.row, at.column, at.input_slot));
    const Product product = product_of(part, at, dy);
    const double got = output.value(at.row, at.column, at.output_slot);
    Judgement judgement = grade_product(format, product, got);
    if (operand_error.spread > 0 && judgement.ulp > 0.5 && !std::isnan(got + judgement.expected))
      judgement = grade_with_drift(product, at, got);
    if (judgement.grade != Grade::strict && operands.weight.data != nullptr)
      judgement = grade_weighted(product, product_of(part, at, 1), weight(at), got);
    // A slope's polynomial overflows there, and meets a factor that has vanished, as in PyTorch's tanh GELU.
    // And the slope's terms differ in sign, so an infinity that multiplies each of them cancels.
    const bool may_make_nan = part == Part::dgate && std::isnan(judgement.got) &&
                              (fabs(gate) > kCubeOverflows || std::isinf(product.multiplier));
    const bool may_cross_kink = part == Part::dgate && conditioning.clamps_result;
    if (judgement.grade > Grade::standard &&
        (may_drop_nan(gate, up, product) || may_make_nan ||
         (may_cross_kink && is_across_kink(product, gate, judgement.got))))
      judgement = {.grade = Grade::standard, .expected = judgement.expected, .got = judgement.got};
    judgement.inputs[0] = gate;
    judgement.inputs[1] = up;
    judgement.inputs[2] = dy;
    return judgement;
  }
};

// Any bits in the dead rows, and a NaN in one element of four.
struct LiveValues {
  FloatValues values;
  const std::uint8_t* is_live;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    if (is_live == nullptr || is_live[at.row] != 0) return values(at);
    return at.random % 4 == 0 ? ~std::uint64_t{0} : at.random >> 2;
  }
};

// From 1/64 to 1, as a router's probabilities are.
struct WeightValues {
  const std::uint8_t* is_live;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    if (is_live != nullptr && is_live[at.index()] == 0) return ~std::uint64_t{0};
    return (std::uint64_t{121} << 23) + at.random % (6U << 23);
  }
};

// Fills the operands and the routing, whatever the output.
class OperandsOracle : public ScanOracle, public GradedByFormula {
 public:
  OperandsOracle(Problem point, Device& on, const Settings& settings)
      : ScanOracle(std::move(point), on, settings, {Distribution::wide},
                   "tiny values, outliers and the negative tail"),
        rows_(problem()) {
    if (rows_.experts == 0) return;
    counts_ = on.allocate(rows_.experts * size_of(DType::int32));
    is_live_ = on.allocate(rows_.stored);
    assign_experts();
  }

  bool choose_inputs(const std::string& name) override {
    ScanOracle::choose_inputs(name);
    if (rows_.experts > 0) assign_experts();
    return true;
  }

  void grade_by(TruthSource source) override { truths_.emplace(device(), problem().mode, std::move(source)); }
  void allow(OperandError error) { operand_error_ = error; }

  // With experts, the counts say which rows there are.
  std::optional<RowAxes> row_axes() override {
    return rows_.experts == 0 ? std::optional(first_axes()) : std::nullopt;
  }

 protected:
  std::int64_t scan_input(std::size_t input, const InputPass& pass) override {
    const std::string& name = problem().inputs[input].name;
    if (name == "weight") return scan_values(pass, WeightValues{is_live()});
    if (name == "counts")
      return scan_values(pass, ListedValues<std::int32_t>{reinterpret_cast<std::int32_t*>(counts_.get())});
    const Operand operand =
        name == "dy" ? Operand::gradient : operand_of(problem(), form_of(problem()), input);
    return scan_values(pass, LiveValues{{problem().dtype, values(), operand}, is_live()});
  }

  // For the tensors of the first slot. It tells `grading` how to load a user's truths.
  Reference reference(Grading& grading) {
    Reference formula{.op = activation_of(problem()),
                      .operands = operands_of(problem(), form_of(problem()), grading.slots.first),
                      .p = parameters_of(problem()),
                      .format = format_of(problem().dtype),
                      .is_live = is_live(),
                      .operand_error = operand_error_};
    kernels::visit_op(formula.op, [&]<class Kernel>(Kernel) {
      formula.compares = Kernel::kCompares;
      formula.conditioning = Kernel::conditioning(formula.p);
    });
    if (!truths_) return formula;
    formula.conditioning.cancels = true;
    formula.truths = truths_->serve(grading, formula.operands, operand_error_);
    return formula;
  }

  const RoutedRows& rows() const { return rows_; }

 private:
  const std::uint8_t* is_live() const { return reinterpret_cast<const std::uint8_t*>(is_live_.get()); }

  void assign_experts() {
    const RowAssignment assignment = assign_rows(rows_, input_set());
    device().copy(counts_.get(), assignment.counts.data(), rows_.experts * size_of(DType::int32));
    device().copy(is_live_.get(), assignment.is_live.data(), rows_.stored);
    device().synchronize();
  }

  RoutedRows rows_;
  Buffer counts_;
  Buffer is_live_;
  std::optional<TruthTable> truths_;
  OperandError operand_error_;
};

}  // namespace gpubench::activation

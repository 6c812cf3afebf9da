#include "ops/activation/family.h"
#include "ops/activation/judge.h"

namespace gpubench::activation {
namespace {

class ActivationOracle : public ScanOracle {
 public:
  using ScanOracle::ScanOracle;

  std::optional<Accuracy> grade(const Slots& slots) override {
    const Problem& point = problem();
    const Operands operands = operands_of(point, form_of(point), slots.first);
    const bool gated = operands.up.data != nullptr;
    const Grading::InputNames forward = {gated ? "gate" : "x", gated ? "up" : ""};
    const Grading::InputNames backward = {forward[0], forward[1], "dy"};
    Grading grading = start_grading(slots);
    ActivationJudge judge{.op = activation_of(point),
                          .operands = operands,
                          .p = parameters_of(point),
                          .format = format_of(point.dtype)};
    kernels::visit_op(judge.op, [&]<class Kernel>(Kernel) {
      judge.compares = Kernel::kCompares;
      judge.conditioning = Kernel::conditioning(judge.p);
    });
    const auto add = [&](Part part, const std::string& tensor) {
      judge.part = part;
      grading.add(judge, tensor, point.shape, part == Part::out ? forward : backward);
    };
    if (point.mode != Mode::bwd) add(Part::out, "out");
    if (point.mode != Mode::fwd) add(Part::dgate, gated ? "dgate" : "dx");
    if (point.mode != Mode::fwd && gated) add(Part::dup, "dup");
    return grading.accuracy;
  }

 private:
  std::int64_t scan_input(std::size_t input, const InputPass& pass) override {
    const bool is_dy = problem().mode != Mode::fwd && input + 1 == problem().inputs.size();
    return scan_values(
        pass, FloatValues{problem().dtype, values(),
                          is_dy ? Operand::gradient : operand_of(problem(), form_of(problem()), input)});
  }
};

}  // namespace

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings) {
  return std::make_unique<ActivationOracle>(std::move(problem), device, settings,
                                            InputValues{Distribution::wide}, kWideValues);
}

}  // namespace gpubench::activation

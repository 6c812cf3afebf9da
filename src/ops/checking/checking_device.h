#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/device.h"
#include "kernels/op_list.h"
#include "ops/catalogue.h"
#include "ops/checking/attention_reference.h"
#include "ops/checking/scans.h"
#include "ops/families.h"

namespace gpubench {

// The half of a device that fills and checks tensors, written once for all devices. A Scanner has
//   Total reduce(count, scan)   runs a scan and waits for its total
//   void enqueue(count, scan)   runs a scan and drops its total
template <class Scanner>
class CheckingDevice : public Device {
 public:
  void fill(const Frame& frame, const Contents& contents) override {
    const FrameScan scan = frame_scan(frame, contents, false);
    scanner().enqueue(frame.slots * scan.per_slot(), scan);
  }

  Damage audit(const Frame& frame, const Contents& contents) override {
    const FrameScan scan = frame_scan(frame, contents, true);
    const FrameScan::Total total = scanner().reduce(frame.slots * scan.per_slot(), scan);
    return {total.elements, total.guards, total.first % scan.per_slot() - scan.guard};
  }

  Difference difference(const TensorView& tensor, const TensorView& baseline) override {
    return scanner().reduce(tensor.elements(), DifferenceScan{matrix_of(tensor), matrix_of(baseline)});
  }

  Accuracy grade(const Case& problem, const Tensors& first_slot, const Slots& slots, Grade needed) override {
    Grading grading{scanner(), slots, needed};
    if (problem.op == kClampOp) {
      grading.add(ClampJudge{matrix_of(first_slot.inputs[0]), matrix_of(first_slot.outputs[0])}, "out",
                  problem.shape, {"x"});
    } else if (problem.op == kAttentionOp) {
      grade_attention(problem, first_slot, grading);
    } else if (problem.op == kFp8Op) {
      const Operands operands = OperandFinder(problem)(first_slot);
      if (operands.group > 0)
        grading.add(Fp8ScaleJudge{operands}, "scales", {operands.rows, first_slot.outputs[1].columns()}, {});
      grading.add(Fp8CodeJudge{operands}, "out", problem.shape, {"gate", "up", "scale"});
    } else {
      grade_activation(problem, OperandFinder(problem)(first_slot), grading);
    }
    return grading.accuracy;
  }

 protected:
  virtual Scanner& scanner() = 0;

 private:
  // The name of each of a judgement's inputs; an empty one is not shown.
  using InputNames = std::vector<std::string>;

  struct Grading {
    Scanner& scanner;
    Slots slots;
    Grade needed;
    Accuracy accuracy;

    template <class Judge>
    void add(const Judge& judge, const std::string& tensor, const Shape& shape, const InputNames& inputs) {
      std::int64_t rows = 1;
      for (std::size_t i = 0; i + 1 < shape.size(); ++i) rows *= shape[i];
      const OutputIndex output{rows, shape.back(), slots};
      Tally tally = scanner.reduce(output.count(), GradeScan<Judge>{judge, output, needed});
      // An absolute tolerance would pass a provider that writes zeros for small inputs.
      if (!tally.any_nonzero && tally.grade == Grade::loose) {
        tally.grade = Grade::wrong;
        if (tally.first_bad == kNoIndex) tally.first_bad = tally.worst;
      }
      const auto element = [&](std::int64_t index) -> std::optional<Element> {
        if (index == kNoIndex) return std::nullopt;
        const Place place = output.place(index);
        const Judgement judgement = scanner.reduce(1, InspectScan<Judge>{judge, place}).judgement;
        return element_of(judgement, tensor, index_in(shape, place), inputs);
      };
      merge(accuracy, {tally.grade, tally.max_ulp, tally.max_abs, tally.max_rel, element(tally.worst),
                       element(tally.first_bad)});
    }
  };

  static Shape index_in(const Shape& shape, Place place) {
    Shape index(shape.size(), place.column);
    for (std::size_t i = shape.size() - 1; i-- > 0; place.row /= shape[i]) index[i] = place.row % shape[i];
    return index;
  }

  static Element element_of(const Judgement& judgement, const std::string& tensor, const Shape& index,
                            const InputNames& inputs) {
    Element element{tensor, index, {}, judgement.expected, judgement.got};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].empty()) element.inputs.emplace_back(inputs[i], judgement.inputs[i]);
    }
    return element;
  }

  static void grade_activation(const Case& problem, const Operands& operands, Grading& grading) {
    const bool gated = operands.up.data != nullptr;
    const InputNames forward = gated ? InputNames{"gate", "up"} : InputNames{"x", ""};
    const InputNames backward = {forward[0], forward[1], "dy"};
    kernels::visit_op(activation_of(problem).value(), [&]<class Kernel>(Kernel) {
      using Judge = ActivationJudge<typename Kernel::Math, typename Kernel::Multiplier>;
      const kernels::Parameters p = parameters_of(problem);
      if (problem.mode != Mode::bwd)
        grading.add(Judge{operands, p, Part::out}, "out", problem.shape, forward);
      if (problem.mode == Mode::fwd) return;
      grading.add(Judge{operands, p, Part::dgate}, gated ? "dgate" : "dx", problem.shape, backward);
      if (gated) grading.add(Judge{operands, p, Part::dup}, "dup", problem.shape, backward);
    });
  }

  void grade_attention(const Case& problem, Tensors slot, Grading& grading) {
    const Slots slots = std::exchange(grading.slots, {});
    const std::vector<TensorSpec> specs = op_of(problem).signature(problem).outputs;
    const AttentionReference reference(*this, problem, slot);
    for (int done = 0; done < slots.count; ++done) {
      reference.compute(scanner(), slot);
      for (std::size_t i = 0; i < specs.size(); ++i) {
        const BoundedJudge judge{reference.output(i), matrix_of(slot.outputs[i]), specs[i].shape.back()};
        grading.add(judge, specs[i].name, specs[i].shape, {});
      }
      for (TensorView& input : slot.inputs) input = input.moved(slots.input_stride_bytes);
      for (TensorView& output : slot.outputs) output = output.moved(slots.output_stride_bytes);
    }
  }

  static FrameScan frame_scan(const Frame& frame, const Contents& contents, bool audit) {
    const TensorView& tensor = frame.tensor;
    return {matrix_of(tensor),
            tensor.columns(),
            tensor.row_stride(),
            tensor.span(),
            frame.guard_elements,
            frame.slot_stride_bytes,
            contents,
            audit};
  }
};

}  // namespace gpubench

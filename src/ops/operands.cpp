#include "ops/operands.h"

#include "kernels/op_list.h"
#include "ops/families.h"

namespace gpubench {

using kernels::Form;

Matrix matrix_of(const TensorView& tensor) {
  const int bytes = size_of(tensor.dtype);
  return {static_cast<char*>(tensor.data), tensor.row_stride() * bytes, bytes, tensor.dtype};
}

OperandFinder::OperandFinder(const Case& problem)
    : mode_(problem.mode),
      split_(problem.layout == Layout::split),
      fp8_(problem.op == kFp8Op),
      rows_(problem.shape.at(0)),
      columns_(problem.shape.at(1)),
      group_(fp8_ ? scale_group_of(problem) : 0) {
  if (const auto activation = activation_of(problem)) {
    kernels::visit_op(*activation, [&]<class Kernel>(Kernel) { form_ = Kernel::kForm; });
  }
}

void OperandFinder::place(const TensorView* tensors, Matrix& gate, Matrix& up) const {
  gate = matrix_of(tensors[0]);
  if (form_ == Form::unary) return;
  up = matrix_of(tensors[split_ ? 1 : 0]);
  if (split_) return;
  if (form_ == Form::interleaved) {
    up.data += up.column_bytes;
    gate.column_bytes = up.column_bytes *= 2;
  } else {
    (form_ == Form::up_then_gate ? gate : up).data += columns_ * gate.column_bytes;
  }
}

Operands OperandFinder::operator()(const Tensors& tensors) const {
  Operands operands{.rows = rows_, .columns = columns_, .group = group_};
  place(tensors.inputs.data(), operands.gate, operands.up);
  if (mode_ != Mode::bwd) operands.out = matrix_of(tensors.outputs[0]);
  if (mode_ != Mode::fwd) {
    operands.dy = matrix_of(tensors.inputs.back());
    place(&tensors.outputs[mode_ == Mode::bwd ? 0 : 1], operands.dgate, operands.dup);
  }
  if (fp8_) operands.scales = matrix_of(group_ > 0 ? tensors.outputs.back() : tensors.inputs.back());
  return operands;
}

}  // namespace gpubench

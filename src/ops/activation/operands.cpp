#include "ops/activation/operands.h"

#include "ops/activation/routing.h"
#include "ops/common/builtin_op.h"

namespace gpubench::activation {
namespace {

void place(const Case& point, kernels::Form form, const TensorView* tensors, Matrix& gate, Matrix& up) {
  const bool split = point.layout == Layout::split;
  gate = matrix_of(tensors[0]);
  if (form == kernels::Form::unary) return;
  up = matrix_of(tensors[split ? 1 : 0]);
  if (split) return;
  if (form == kernels::Form::interleaved) {
    up.data += up.column_bytes;
    gate.column_bytes = up.column_bytes *= 2;
  } else {
    (form == kernels::Form::up_then_gate ? gate : up).data += point.shape[1] * gate.column_bytes;
  }
}

}  // namespace

std::vector<TensorSpec> operand_specs(const Case& point, kernels::Form form) {
  const RoutedRows rows(point);
  const Shape shape = rows.shape(point.shape[1]);
  if (form == kernels::Form::unary) return {input_spec(point, "x", point.dtype, shape)};
  if (point.layout == Layout::packed)
    return {input_spec(point, "x", point.dtype, rows.shape(2 * shape.back()))};
  // Padded rows get two strides, so that a kernel cannot use one for both.
  Case wider = point;
  wider.row_pad *= 2;
  return {input_spec(point, "gate", point.dtype, shape), input_spec(wider, "up", point.dtype, shape)};
}

Operands operands_of(const Case& point, kernels::Form form, const Tensors& tensors) {
  const RoutedRows rows(point);
  Operands operands{.rows = rows.stored, .columns = point.shape[1]};
  place(point, form, tensors.inputs.data(), operands.gate, operands.up);
  if (point.mode != Mode::bwd) operands.out = matrix_of(tensors.outputs[0]);
  if (point.mode != Mode::fwd) {
    operands.dy = matrix_of(tensors.inputs.back());
    place(point, form, &tensors.outputs[point.mode == Mode::bwd ? 0 : 1], operands.dgate, operands.dup);
  }
  const auto column = [](const TensorView& tensor) {
    return Matrix{static_cast<char*>(tensor.data), 4, 4, DType::fp32};
  };
  if (rows.weighted) operands.weight = column(tensors.inputs[rows.first_input]);
  if (rows.weighted && point.mode != Mode::fwd) operands.dweight = column(tensors.outputs.back());
  return operands;
}

}  // namespace gpubench::activation

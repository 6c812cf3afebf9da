// The checks of the library's arguments, and the text of each Status.

#include "kernels/arguments.h"

#include "kernels/jit/jit.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {
namespace {

// Far beyond any memory, and small enough that no offset in bytes overflows.
constexpr std::int64_t kMostElements = std::int64_t{1} << 56;

bool fits(std::int64_t rows, std::int64_t columns) {
  return columns <= kMostElements / std::max<std::int64_t>(rows, 1);
}

Status check_parameters(Parameters parameters, const ParameterInfos& infos) {
  const auto valid = [](float value, const ParameterInfo& info) {
    return info.name.empty() || (value >= info.minimum && value <= info.maximum);
  };
  const bool all_valid = valid(parameters.first, infos[0]) && valid(parameters.second, infos[1]) &&
                         valid(parameters.third, infos[2]) && valid(parameters.fourth, infos[3]);
  return all_valid ? Status::ok : Status::bad_parameter;
}

}  // namespace

const char* describe(Status status) {
  switch (status) {
    case Status::ok:
      return "ok";
    case Status::unknown_op:
      return "the op is not a value of Activation";
    case Status::unsupported_dtype:
      return "the op does not take this dtype";
    case Status::bad_shape:
      return "the rows or the width are negative or too many";
    case Status::bad_stride:
      return "a row stride is less than the row's width, or too large";
    case Status::bad_pointer:
      return "a pointer is null, is not aligned to its element, or is one too many for the op or the layout";
    case Status::bad_parameter:
      return "a parameter is out of its range";
    case Status::launch_failed:
      return "CUDA refused the launch";
    case Status::unsupported_head_dim:
      return "attention takes a head dimension of 64 or 128";
    case Status::misaligned:
      return "it needs addresses and strides that are multiples of 16 bytes";
    case Status::not_gated:
      return "only a gated op takes routing, a quantised output or a product";
    case Status::bad_experts:
      return "there must be 1 to 1024 experts, which share at most 2^30 masked rows equally or have at most "
             "2^21 prefix rows, and the expected rows must not be negative";
    case Status::compile_failed:
      return "the formula's kernel could not be compiled";
    case Status::unsupported_size:
      return "the product needs a width and a hidden size that are multiples of 8, sizes of at most 2^28, "
             "and "
             "at most 2^38 results";
    case Status::needs_hopper:
      return "the product with the activation needs a Hopper card (sm_90), for its TMA and wgmma";
  }
  return "unknown status";
}

Parameters default_parameters(Activation op) {
  Parameters defaults;
  visit_op(op, [&]<class Op>(Op) {
    const ParameterInfos& of = Op::kParameters;
    defaults = {of[0].default_value, of[1].default_value, of[2].default_value, of[3].default_value};
  });
  return defaults;
}

Status first_failure(std::initializer_list<Status> statuses) {
  for (const Status status : statuses) {
    if (status != Status::ok) return status;
  }
  return Status::ok;
}

Status check_extent(Extent extent) {
  return extent.rows >= 0 && extent.width >= 0 && fits(extent.rows, extent.width) ? Status::ok
                                                                                  : Status::bad_shape;
}

Status check_matrix(MatrixArgument matrix, std::int64_t rows) {
  if (matrix.data == nullptr || misalignment<16>(matrix.data) % matrix.element_bytes != 0)
    return Status::bad_pointer;
  const bool far_enough = matrix.row_stride >= (rows == 1 ? 0 : matrix.columns);
  return far_enough && fits(rows, matrix.row_stride) ? Status::ok : Status::bad_stride;
}

Status check_activation(Activation op, Parameters parameters, Extent extent) {
  Status of_parameters = Status::ok;
  if (!visit_op(op, [&]<class Op>(Op) { of_parameters = check_parameters(parameters, Op::kParameters); }) &&
      added_formula(op) == nullptr)
    return Status::unknown_op;
  if (!visit_float(extent.dtype, [](auto /*number*/) {})) return Status::unsupported_dtype;
  return first_failure({check_extent(extent), of_parameters});
}

Form form_of(Activation op) {
  Form form = Form::unary;
  if (visit_op(op, [&]<class Op>(Op) { form = Op::kForm; })) return form;
  const UserFormula* formula = added_formula(op);
  return formula != nullptr && formula->gated ? Form::gate_then_up : Form::unary;
}

}  // namespace gpubench::kernels

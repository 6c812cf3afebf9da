#include "kernels/linear/call.h"

#include "kernels/arguments.h"
#include "kernels/grouped/calls.h"

namespace gpubench::kernels {
namespace {

// The gate's rows and up's, of the weights or of the bias.
void place_rows(Operands<Input> operands, Form form, Extent extent, Source* placed) {
  placed[0] = placed[1] = as_bytes(operands.first, extent.dtype);
  if (operands.up.data != nullptr) {
    placed[1] = as_bytes(operands.up, extent.dtype);
  } else if (form == Form::interleaved) {
    placed[1].data += placed[1].row_bytes;
    placed[0].row_bytes = placed[1].row_bytes *= 2;
  } else {
    placed[form == Form::up_then_gate ? 0 : 1].data += extent.width * placed[0].row_bytes;
  }
}

// Each of the one or two matrices has `columns`, and a row for each of its gates and ups.
Status check_rows(Operands<Input> operands, Extent extent, std::int64_t columns) {
  if (operands.up.data == nullptr)
    return check_plain(operands.first, {extent.dtype, 2 * extent.width, columns});
  return check_operands(operands, Form::gate_then_up, {extent.dtype, extent.width, columns});
}

template <class Byte>
Status check_packs(const ByteMatrix<Byte>& matrix, int pack_bytes = 16) {
  constexpr std::int64_t kFarthest = std::int64_t{1} << 40;  // for the copy engine
  if (matrix.row_bytes >= kFarthest) return Status::bad_stride;
  const bool aligned = misalignment<16>(matrix.data) % pack_bytes == 0 && matrix.row_bytes % pack_bytes == 0;
  return aligned ? Status::ok : Status::misaligned;
}

Status check_block_fp8(Output y, Extent extent, const Quantization& how) {
  const bool is_block_fp8 = how.format == Format::fp8 && how.given == nullptr && how.group == kLinearGroup &&
                            (how.layout == ScaleLayout::rows || how.layout == ScaleLayout::columns);
  return is_block_fp8 ? check_quantized(y, extent, how) : Status::bad_parameter;
}

}  // namespace

bool are_linear_sizes(Extent extent, std::int64_t hidden) {
  constexpr std::int64_t kMostOfY = std::int64_t{1} << 38;  // so that an int counts its tiles
  return hidden > 0 && hidden % 8 == 0 && extent.width % 8 == 0 &&
         std::max({extent.rows, extent.width, hidden}) <= kMostLinearSize &&
         extent.rows * extent.width <= kMostOfY;
}

Status make_product(Activation op, Parameters parameters, Extent extent, const Linear& linear, Output y,
                    const Quantization* quantization, Product& product) {
  product = {};
  const Form form = form_of(op);
  Status status = first_failure({check_activation(op, parameters, extent),
                                 size_of(extent.dtype) == 2 ? Status::ok : Status::unsupported_dtype,
                                 form != Form::unary ? Status::ok : Status::not_gated});
  if (status != Status::ok || is_empty(extent)) return status;
  if (!are_linear_sizes(extent, linear.hidden)) return Status::unsupported_size;

  const Operands<Input> bias{{linear.bias.first, 1}, {linear.bias.up, 1}};
  const bool has_bias = bias.first.data != nullptr || bias.up.data != nullptr;
  const bool packed_alike = (bias.up.data == nullptr) == (linear.weights.up.data == nullptr);
  status = first_failure(
      {check_plain(linear.x, {extent.dtype, extent.rows, linear.hidden}),
       check_rows(linear.weights, extent, linear.hidden),
       !has_bias      ? Status::ok
       : packed_alike ? check_rows(bias, extent, 1)
                      : Status::bad_pointer,
       quantization != nullptr ? check_block_fp8(y, extent, *quantization) : check_plain(y, extent)});
  if (status != Status::ok) return status;

  Product made{.x = as_bytes(linear.x, extent.dtype),
               .rows = static_cast<int>(extent.rows),
               .width = static_cast<int>(extent.width),
               .hidden = static_cast<int>(linear.hidden),
               .y = as_bytes(y, quantization != nullptr ? DType::uint8 : extent.dtype),
               .p = parameters};
  if (extent.rows == 1) {  // Its strides may be anything.
    made.x.row_bytes = 2 * linear.hidden;
    made.y.row_bytes = 0;
  }
  place_rows(linear.weights, form, extent, made.weights);
  if (has_bias) place_rows(bias, form, extent, made.bias);
  if (quantization != nullptr) {
    made.rule = scale_rule(*quantization);
    made.scales = scale_map(extent, {}, *quantization, {});
  }
  status = first_failure({check_packs(made.x), check_packs(made.weights[0]), check_packs(made.weights[1]),
                          check_packs(made.y, quantization != nullptr ? 8 : 16)});
  if (status == Status::ok) product = made;
  return status;
}

}  // namespace gpubench::kernels

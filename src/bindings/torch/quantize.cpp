#include <fmt/core.h>

#include "base/error.h"
#include "bindings/torch/operators.h"

namespace gpubench::torch {
namespace {

constexpr std::string_view kQuantize = "silu_and_mul_fp8";

TensorType prepare_codes(Tensor& x, Tensor& up) {
  x.require_dtype({DType::bf16, DType::fp16});
  TensorType codes = prepare_operands(x, up, true);
  codes.dtype = DType::fp8_e4m3;
  return codes;
}

void launch_quantize(const Tensor& x, const Tensor& up, const Tensor& codes, kernels::Scaling scaling,
                     bool dependent) {
  const Place place(x);
  require_launched(place.library().silu_and_mul_fp8({x.type().dtype.value(), codes.rows(), codes.width()},
                                                    {input_of(x), input_of(up)}, output_of(codes), scaling,
                                                    place.launch(dependent)));
}

void quantize_in_groups(Stack& stack) {
  Tensor x = stack.tensor("x");
  Tensor up = stack.optional_tensor("up");
  const std::optional<std::int64_t> given_group = stack.optional<std::int64_t>();
  const bool dependent = stack.flag();
  std::optional<Tensor> out = stack.out("out");
  std::optional<Tensor> scales_out = stack.out("scales");

  Result codes("out", std::move(out), prepare_codes(x, up), Layout::rows, {&x, &up});
  const std::int64_t width = codes.tensor().width();
  const std::int64_t group = given_group.value_or(std::max<std::int64_t>(width, 1));
  if (group < 1) throw UsageError(fmt::format("group is {}; it must be at least 1", group));
  if (x.shape().empty()) throw UsageError("x has no dimension, so it has no columns to group");
  Shape of_scales = x.shape();
  // divide_up would overflow on a huge group.
  of_scales.back() = width / group + (width % group != 0 ? 1 : 0);
  Result scales("scales", std::move(scales_out), x.type().with(of_scales, DType::fp32), Layout::contiguous,
                {&x, &up, &codes.tensor()});
  launch_quantize(x, up, codes.tensor(),
                  {.computed = static_cast<float*>(scales.tensor().mutable_data()), .group = group},
                  dependent);
  codes.deliver(stack);
  scales.deliver(stack);
}

void quantize_with_scale(Stack& stack) {
  Tensor x = stack.tensor("x");
  Tensor up = stack.optional_tensor("up");
  const Tensor scale = stack.tensor("scale");
  const bool dependent = stack.flag();
  std::optional<Tensor> out = stack.out("out");

  const TensorType of_codes = prepare_codes(x, up);
  scale.require_present();
  if (scale.elements() != 1 || scale.type() != x.type().with(scale.shape(), DType::fp32))
    throw UsageError(
        fmt::format("scale is {}; scale must be one float32 value on the device of x", scale.type().text()));
  Result codes("out", std::move(out), of_codes, Layout::rows, {&x, &up, &scale});
  launch_quantize(x, up, codes.tensor(), {.fixed = static_cast<const float*>(scale.data())}, dependent);
  codes.deliver(stack);
}

}  // namespace

Overloads quantize_overloads() {
  const std::string name(kQuantize);
  const std::string in_groups = "(Tensor x, Tensor? up=None, *, int? group=128, bool dependent=False";
  const std::string with_scale = "(Tensor x, Tensor? up=None, *, Tensor scale, bool dependent=False";
  return {
      {name, in_groups + ") -> (Tensor, Tensor)", boxed<kQuantize, quantize_in_groups>},
      {name + ".out", in_groups + ", Tensor(a!) out, Tensor(b!) scales) -> ()",
       boxed<kQuantize, quantize_in_groups>},
      {name + ".static", with_scale + ") -> Tensor", boxed<kQuantize, quantize_with_scale>},
      {name + ".static_out", with_scale + ", Tensor(a!) out) -> ()", boxed<kQuantize, quantize_with_scale>},
  };
}

}  // namespace gpubench::torch

// The native part of the linear operators. python/gpubench/_torch_ops/linear.py has the rest.

#include <fmt/core.h>

#include <algorithm>

#include "app/bindings/torch/operators.h"
#include "base/error.h"
#include "kernels/op_list.h"
#include "ops/user/family.h"

namespace gpubench::torch {
namespace {

constexpr std::string_view kLinearName = "linear";

// A built-in op's name, or else the source of a functor.
kernels::Activation activation_named(const std::string& formula) {
  const auto& names = kernels::kActivationNames;
  const auto* found = std::ranges::find(names, formula);
  return found != names.end() ? static_cast<kernels::Activation>(found - names.begin())
                              : user::added_formula(formula, true);
}

// Gives no results if the caller is to take the separate path, which has its own messages for bad arguments.
void fused_linear(Stack& stack) {
  Tensor x = stack.tensor("x");
  Tensor weight = stack.tensor("weight");
  Tensor up_weight = stack.optional_tensor("up_weight");
  Tensor bias = stack.optional_tensor("bias");
  Tensor up_bias = stack.optional_tensor("up_bias");
  const std::string formula = stack.text();
  const bool always = stack.flag();
  const bool dependent = stack.flag();
  const bool quantized = stack.flag();
  kernels::Quantization how{
      .rounding = stack.flag() ? kernels::ScaleRounding::ceil : kernels::ScaleRounding::none,
      .layout = stack.flag() ? kernels::ScaleLayout::columns : kernels::ScaleLayout::rows};
  const auto parameter = [&] { return static_cast<float>(stack.take<double>()); };
  const kernels::Parameters parameters{parameter(), parameter(), parameter(), parameter()};

  x.require_present();
  weight.require_present();
  if (x.shape().empty() || weight.shape().size() != 2 || weight.width() != x.width() ||
      (!up_weight && weight.shape()[0] % 2 != 0))
    throw UsageError(fmt::format("x is {} and weight is {}; expected [..., hidden] and [{}, hidden]",
                                 x.type().text(), weight.type().text(), up_weight ? "d" : "2d"));
  const DType dtype = x.require_dtype({DType::bf16, DType::fp16, DType::fp32});
  for (const Tensor* matrix : {&weight, &up_weight})
    matrix->require_type(x.type().with(weight.shape(), dtype));
  for (const Tensor* vector : {&bias, &up_bias})
    vector->require_type(x.type().with({weight.shape()[0]}, dtype));
  Shape shape = x.shape();
  shape.back() = weight.shape()[0] / (up_weight ? 1 : 2);
  const kernels::Extent extent{dtype, x.elements() / std::max<std::int64_t>(x.width(), 1), shape.back()};

  const DeviceGuard device(x);
  // A copy of the weights would cost more than fusing gains.
  const bool is_ready = weight.has(Layout::rows) && (!up_weight || up_weight.has(Layout::rows));
  if (!always && !(is_ready && device.library().is_worth_fusing(extent, x.width(), quantized)))
    return stack.give_list({});
  if (x.width() == 0) require_launched(kernels::Status::unsupported_size);
  for (Tensor* matrix : {&x, &weight, &up_weight}) matrix->lay_out(Layout::rows);
  for (Tensor* vector : {&bias, &up_bias}) vector->lay_out(Layout::contiguous);
  Tensor y = Tensor::allocate("out", x.type().with(shape, quantized ? DType::fp8_e4m3 : dtype));
  Tensor scales;
  if (quantized) {
    const auto [type, sizes, strides] = kernels::scale_tensor(extent, {}, how);
    shape.back() = sizes[2];
    scales =
        how.layout == kernels::ScaleLayout::rows
            ? Tensor::allocate("scales", x.type().with(shape, type))
            : Tensor::allocate("scales", x.type().with({sizes[1], sizes[2]}, type), {strides[1], strides[2]});
    how.scales = scales.mutable_data();
  }
  const kernels::Linear linear{
      x.width(), input_of(x), {input_of(weight), input_of(up_weight)}, {bias.data(), up_bias.data()}};
  const kernels::Status status =
      device.library().linear_forward(activation_named(formula), parameters, extent, linear, output_of(y),
                                      quantized ? &how : nullptr, device.launch(dependent));
  if (!always && status != kernels::Status::ok && status != kernels::Status::launch_failed)
    return stack.give_list({});
  require_launched(status);
  stack.give_list({&y, &scales});
}

}  // namespace

Overloads linear_overloads() {
  return {
      {"_fused_linear",
       "(Tensor x, Tensor weight, Tensor? up_weight, Tensor? bias, Tensor? up_bias, str formula, bool "
       "always, "
       "bool dependent, bool quantized, bool powers_of_two, bool by_columns, float first=0, float second=0, "
       "float third=0, float fourth=0) -> Tensor[]",
       boxed<kLinearName, fused_linear>}};
}

}  // namespace gpubench::torch

// The operators that quantise an activation, one for each op and format.

#include <fmt/core.h>

#include <utility>

#include "app/bindings/torch/activation.h"
#include "base/error.h"
#include "ops/quantize/family.h"

namespace gpubench::torch {
namespace {

using kernels::Format;
using kernels::ScaleLayout;
using kernels::ScaleRounding;

struct Variant {
  Formula formula;
  Format format;
  bool is_static;

  std::string name() const { return fmt::format("{}_{}", formula.name, info_of(format).name); }

  std::string own_arguments() const {
    if (is_static) return "Tensor scale";
    return std::string(format == Format::nvfp4      ? "Tensor global_scale"
                       : info_of(format).group != 0 ? "str scale_rounding='ceil'"
                                                    : "int? group=128, str scale_type='fp32'") +
           ", str scale_layout='rows'";
  }
};

// Gives the place of `value` among the names, of which those before `first` do not count.
int choice(const char* argument, const std::string& value, const std::vector<std::string>& names,
           int first = 0) {
  const auto found = std::find(names.begin() + first, names.end(), value);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  throw UsageError(fmt::format("{} is '{}'; expected {}", argument, shortened(value),
                               join({names.begin() + first, names.end()}, " or ")));
}

// The arguments that follow the activation's.
struct FormatArguments {
  Variant variant;
  Tensor given;
  std::optional<std::int64_t> group;
  std::string rounding;
  std::string layout = "rows";

  FormatArguments(Variant kind, Stack& stack) : variant(kind) {
    if (variant.is_static || variant.format == Format::nvfp4) {
      given = stack.tensor(given_name());
    } else {
      if (info_of(variant.format).group == 0) group = stack.optional<std::int64_t>();
      rounding = stack.text();
    }
    if (!variant.is_static) layout = stack.text();
  }

  const char* given_name() const { return variant.is_static ? "scale" : "global_scale"; }

  kernels::Quantization checked(const Tensor& x, std::int64_t width) const {
    using quantize::kLayoutNames;
    using quantize::kRoundingNames;
    kernels::Quantization how{.format = variant.format,
                              .group = group.value_or(std::max<std::int64_t>(width, 1))};
    how.layout =
        static_cast<ScaleLayout>(choice("scale_layout", layout, {kLayoutNames.begin(), kLayoutNames.end()}));
    if (variant.is_static || variant.format == Format::nvfp4) {
      given.require_present();
      if (given.elements() != 1 || given.type() != x.type().with(given.shape(), DType::fp32))
        throw UsageError(fmt::format("{0} is {1}; {0} must be one float32 value on the device of x",
                                     given_name(), given.type().text()));
      how.given = static_cast<const float*>(given.data());
    } else if (info_of(variant.format).group != 0) {
      how.rounding = static_cast<ScaleRounding>(
          choice("scale_rounding", rounding, {kRoundingNames.begin(), kRoundingNames.end()}, 1));
    } else if (choice("scale_type", rounding, {"fp32", "ue8m0"}) == 1) {
      how.rounding = ScaleRounding::ceil;
    } else if (how.layout == ScaleLayout::packed || how.layout == ScaleLayout::swizzled) {
      throw UsageError(fmt::format("scale_layout is '{}', which needs scale_type='ue8m0'", layout));
    }
    if (how.group < 1) throw UsageError(fmt::format("group is {}; it must be at least 1", how.group));
    return how;
  }
};

// PyTorch computes with neither e2m1 nor e8m0, so they come as bytes, as they do from the engines' operators.
// An `out` may have either dtype.
DType as_given_to_torch(DType dtype, const std::optional<Tensor>& out) {
  if (out && *out && out->type().dtype == dtype) return dtype;
  return dtype == DType::fp4_e2m1x2 || dtype == DType::fp8_e8m0 ? DType::uint8 : dtype;
}

// The `rows` layout keeps the leading dimensions of x. The others see it as one matrix, or one for each
// expert.
Result result_for_scales(std::optional<Tensor> out, const ActivationArguments& in, const TensorType& codes,
                         const kernels::ScaleTensor& tensor, ScaleLayout layout,
                         std::initializer_list<const Tensor*> others) {
  const DType dtype = as_given_to_torch(tensor.dtype, out);
  if (layout == ScaleLayout::rows) {
    Shape shape = codes.shape;
    shape.back() = tensor.shape[2];
    return {"scales", std::move(out), codes.with(shape, dtype), Layout::contiguous, others};
  }
  const int first = in.counts && codes.shape.size() == 3 ? 0 : 1;
  return {"scales", std::move(out), codes.with({tensor.shape + first, tensor.shape + 3}, dtype),
          Shape{tensor.strides + first, tensor.strides + 3}, others};
}

void quantize_as(Variant variant, Stack& stack) {
  ActivationArguments in(variant.formula, true, stack);
  const FormatArguments format(variant, stack);
  std::optional<Tensor> out = stack.out("out");
  std::optional<Tensor> scales_out = stack.out("scales");

  in.x.require_dtype({DType::bf16, DType::fp16});
  TensorType type = in.prepare();
  const kernels::Extent extent = in.extent(type);
  kernels::Quantization how = format.checked(in.x, extent.width);
  if (type.shape.empty() && !variant.is_static)
    throw UsageError("x has no dimension, so it has no columns to group");
  const DType code = info_of(variant.format).code;
  type.dtype = as_given_to_torch(code, out);
  if (!type.shape.empty()) type.shape.back() = kernels::divide_up(extent.width, info_of(code).lanes);

  Result codes("out", std::move(out), type, Layout::rows,
               {&in.x, &in.up, &in.weight, &in.counts, &format.given});
  if (in.counts) codes.zero_if_new();
  std::optional<Result> scales;
  if (!variant.is_static) {
    scales = result_for_scales(std::move(scales_out), in, type,
                               kernels::scale_tensor(extent, in.routing(), how), how.layout,
                               {&in.x, &in.up, &in.weight, &in.counts, &format.given, &codes.tensor()});
    if (in.counts) scales->zero_if_new();
    how.scales = scales->tensor().mutable_data();
  }
  const DeviceGuard device(in.x);
  require_launched(device.library().quantized_forward(in.op, in.parameters(), extent, in.operands(),
                                                      in.routing(), output_of(codes.tensor()), how,
                                                      device.launch(in.dependent)));
  codes.deliver(stack);
  if (scales) scales->deliver(stack);
}

// A boxed kernel is a bare function, so each variant needs one of its own, and a number to tell it by.
constexpr std::size_t kVariants = 2 * std::size(kernels::kFormats) * Formula::kCount;

constexpr Variant variant_at(std::size_t index) {
  const std::size_t formats = std::size(kernels::kFormats);
  return {Formula(index / 2 / formats), static_cast<Format>(index / 2 % formats), index % 2 == 1};
}

[[gnu::noinline]] void run_variant(std::size_t index, Stack stack) {
  const Variant variant = variant_at(index);
  run_named(
      variant.name(), [&](Stack& arguments) { quantize_as(variant, arguments); }, stack);
}

template <std::size_t... kIndex>
constexpr std::array<BoxedKernel, kVariants> boxed_variants(std::index_sequence<kIndex...> /*indices*/) {
  return {[](Boxed* values, std::uint64_t arguments, std::uint64_t /*results*/) {
    run_variant(kIndex, {values, arguments});
  }...};
}

}  // namespace

Overloads quantize_overloads() {
  constexpr std::array kKernels = boxed_variants(std::make_index_sequence<kVariants>());
  Overloads overloads;
  for (std::size_t index = 0; index < kVariants; ++index) {
    const Variant variant = variant_at(index);
    if (activation::traits_of(variant.formula.op).form == kernels::Form::unary) continue;
    const std::string name = variant.name();
    const std::string start = fmt::format("({}, {}", ActivationArguments::signature(variant.formula, true),
                                          variant.own_arguments());
    if (!variant.is_static) {
      overloads.push_back({name, start + ") -> (Tensor, Tensor)", kKernels[index]});
      overloads.push_back(
          {name + ".out", start + ", Tensor(a!) out, Tensor(b!) scales) -> ()", kKernels[index]});
    } else if (info_of(variant.format).group == 0) {
      overloads.push_back({name + ".static", start + ") -> Tensor", kKernels[index]});
      overloads.push_back({name + ".static_out", start + ", Tensor(a!) out) -> ()", kKernels[index]});
    }
  }
  return overloads;
}

}  // namespace gpubench::torch

// The quantised ops: their parameters, tensors, starter files and `fused` providers.

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/op_list.h"
#include "ops/activation/family.h"
#include "ops/common/starter.h"
#include "ops/quantize/family.h"

namespace gpubench::quantize {
namespace {

using activation::library_operands;
using activation::RoutedRows;
using kernels::Format;
using kernels::ScaleLayout;
using kernels::ScaleRounding;

constexpr std::int64_t kUsualGroup = 128;

Format format_named_by(const std::string& op) {
  const std::string_view name = std::string_view(op).substr(op.rfind('_') + 1);
  return static_cast<Format>(std::ranges::find(kernels::kFormats, name, &kernels::FormatInfo::name) -
                             std::begin(kernels::kFormats));
}

// The place of a parameter's value among its names, or 0 if the case lacks it.
template <class Enum>
Enum choice(const Case& point, const std::string& param, const auto& names) {
  if (!point.params.contains(param)) return Enum{};
  return static_cast<Enum>(std::ranges::find(names, point.param<std::string>(param)) - names.begin());
}

kernels::Extent extent_of(const Case& point) {
  return {point.dtype, RoutedRows(point).stored, point.shape[1]};
}

Launcher fused(const Problem& problem, const Device& device, bool dependent) {
  const auto launch = [point = Case(problem), library = kernel_library(device.info().id.kind),
                       op = activation::fused_activation(problem), p = activation::parameters_of(problem),
                       extent = extent_of(problem), rows = RoutedRows(problem), storage = Storage(problem),
                       dependent](const Tensors& tensors, Stream stream) {
    require(library.quantized_forward(op, p, extent,
                                      library_operands<kernels::Input>(point, tensors.inputs.data()),
                                      rows.for_library(tensors), as<kernels::Output>(tensors.outputs[0]),
                                      storage.for_library(tensors), launch_on(stream, dependent)));
  };
  return specialized({.launch = launch, .dependent_launch = dependent}, problem, device);
}

Prepared prepare_fused_then_quantize(const Problem& problem, Device& device) {
  const Storage storage(problem);
  if (!storage.is_plain_fp8()) return Unsupported{kOnlyPlainFp8};
  if (!RoutedRows(problem).is_plain()) return Unsupported{activation::kNoRouting};
  const Buffer temporary = device.allocate(problem.shape[0] * problem.shape[1] * size_of(problem.dtype));
  return Launcher{[point = Case(problem), library = kernel_library(device.info().id.kind),
                   op = activation::fused_activation(problem), p = activation::parameters_of(problem),
                   extent = extent_of(problem), storage, temporary](const Tensors& tensors, Stream stream) {
    const kernels::Launch on = launch_on(stream, false);
    const kernels::Quantization how = storage.for_library(tensors);
    require(library.forward(op, p, extent, library_operands<kernels::Input>(point, tensors.inputs.data()),
                            {temporary.get(), extent.width}, on));
    require(library.quantize_fp8(extent, {temporary.get(), extent.width},
                                 as<kernels::Output>(tensors.outputs[0]),
                                 {how.given, static_cast<float*>(how.scales), how.group}, on));
  }};
}

class QuantizeOp : public activation::RoutedOp {
 public:
  using RoutedOp::RoutedOp;

  void settle(Case& point) const override {
    RoutedOp::settle(point);
    if (point.params.contains("scale")) {
      const std::string scale = point.param<std::string>("scale");
      if (scale != "block") point.params["group"] = kUsualGroup;
      if (scale == "static") point.params["scale_type"] = "fp32";
    }
    const Storage storage(point);
    const kernels::Quantization& how = storage.quantization;
    if (how.layout == ScaleLayout::rows || storage.groups == 0) {
      point.params.erase("scale_layout");
      return;
    }
    const std::string layout = point.param<std::string>("scale_layout");
    if (how.layout != ScaleLayout::columns && info_of(how.format).group == 0 &&
        how.rounding == ScaleRounding::none)
      throw UsageError(
          fmt::format("scale_layout={} holds a byte for each scale, so {} needs --param scale_type=ue8m0",
                      layout, point.op));
    if (extent_of(point).rows >= kernels::kLaidOutRowsLimit ||
        point.shape[1] >= kernels::kLaidOutColumnsLimit)
      throw UsageError(fmt::format("scale_layout={} takes under 2^29 rows, of under 2^24 columns", layout));
  }

  std::string starter(DeviceKind device) const override {
    const Format format = format_named_by(info().name);
    StarterFields fields = activation::starter_fields(default_case());
    const DType code = info_of(format).code;
    fields["codes"] = starter_text(name_of(code) + "_codes.txt",
                                   {{"device", device == DeviceKind::cuda ? "__device__ " : ""}});
    fields["scale_rule"] = starter_text(format == Format::nvfp4      ? "nvfp4_scales.txt"
                                        : info_of(format).group != 0 ? "mx_scales.txt"
                                                                     : "ratio_scales.txt",
                                        {{"device", device == DeviceKind::cuda ? "__device__ " : ""}});
    return starter_from("quantize.txt", fields, info(), device);
  }

 private:
  void add_tensors(Problem& problem) const override {
    const RoutedRows rows(problem);
    const Storage storage(problem);
    problem.inputs = activation::operand_specs(problem, activation::form_of(problem));
    activation::add_routing_inputs(problem);
    if (storage.has_given())
      problem.inputs.push_back(
          input_spec(problem, storage.groups == 0 ? "scale" : "global_scale", DType::fp32, {1}));
    problem.outputs = {output_spec(
        problem, "out", storage.code(),
        rows.shape(kernels::divide_up(problem.shape[1], gpubench::info_of(storage.code()).lanes)))};
    if (storage.groups > 0) {
      const auto& [dtype, shape, strides] = storage.scales;
      const int first = rows.capacity > 0 ? 0 : 1;
      TensorSpec& scales =
          problem.outputs.emplace_back(output_spec(problem, "scales", dtype, {shape + first, shape + 3}));
      scales.strides = {strides + first, strides + 3};
      if (storage.quantization.layout == ScaleLayout::swizzled) {
        scales.offset *= 4;  // Its words must stay aligned.
        scales.partly_specified = true;
      }
    }
    for (TensorSpec& output : problem.outputs) output.partly_specified |= rows.experts > 0;
  }

  // No expert writes the rows that pad its tiles.
  Case live_part(const Case& point) const override {
    Case dense = RoutedOp::live_part(point);
    if (Storage(point).quantization.layout == ScaleLayout::swizzled) dense.params["scale_layout"] = "packed";
    return dense;
  }
};

std::vector<ParamInfo> params_of(Format format) {
  std::vector<ParamInfo> params;
  if (info_of(format).group == 0) {
    params = {{"scale", ParamKind::text, "block", {"static", "token", "block"}},
              {"group", ParamKind::whole, kUsualGroup, {}, 1, 1 << 30},
              {"scale_type", ParamKind::text, "fp32", {"fp32", "ue8m0"}}};
  } else if (format != Format::nvfp4) {
    params = {
        {"scale_rounding", ParamKind::text, "ceil", {kRoundingNames.begin() + 1, kRoundingNames.end()}}};
  }
  params.push_back({.name = "scale_layout",
                    .kind = ParamKind::text,
                    .choices = {kLayoutNames.begin(), kLayoutNames.end()},
                    .if_absent = "rows"});
  return params;
}

OpInfo describe(kernels::Activation activation, Format format) {
  OpInfo info = activation::describe(activation);
  info.summary = fmt::format("{} stored as {}, with its scales", info.name, info_of(format).name);
  info.name += fmt::format("_{}", info_of(format).name);
  for (std::string& alias : info.aliases) alias += fmt::format("_{}", info_of(format).name);
  info.family = "quantize";
  info.dtypes = {DType::bf16, DType::fp16};
  info.modes = {Mode::fwd};
  const std::vector<ParamInfo> own = params_of(format);
  info.params.insert(info.params.end() - std::ssize(activation::routing_params()), own.begin(), own.end());
  return info;
}

}  // namespace

Ops ops() {
  BuiltinOp::Providers providers = {{"naive", prepare_naive},
                                    {"fused_then_quantize", prepare_fused_then_quantize}};
  if constexpr (kHasCuda) providers["rowwise"] = prepare_rowwise;
  Ops all;
  for (std::size_t format = 0; format < std::size(kernels::kFormats); ++format) {
    for (const kernels::Activation activation : activation::gated_activations())
      all.push_back(std::make_shared<QuantizeOp>(describe(activation, static_cast<Format>(format)),
                                                 make_oracle, fused, providers));
  }
  return all;
}

Storage::Storage(const Case& point)
    : quantization{.format = format_named_by(point.op),
                   .group = info_of(format_named_by(point.op)).group,
                   .rounding = choice<ScaleRounding>(point, "scale_rounding", kRoundingNames),
                   .layout = choice<ScaleLayout>(point, "scale_layout", kLayoutNames)} {
  if (quantization.group == 0) {
    const auto& scale = point.param<std::string>("scale");
    if (scale == "static") return;
    quantization.group =
        scale == "token" ? std::max<std::int64_t>(point.shape[1], 1) : point.param<std::int64_t>("group");
    if (point.param<std::string>("scale_type") == "ue8m0") quantization.rounding = ScaleRounding::ceil;
  }
  groups = kernels::divide_up(point.shape[1], quantization.group);
  scales = kernels::scale_tensor(extent_of(point), RoutedRows(point).without_pointers(), quantization);
}

bool Storage::is_plain_fp8() const {
  return quantization.format == Format::fp8 && quantization.rounding == ScaleRounding::none &&
         quantization.layout == ScaleLayout::rows;
}

kernels::Quantization Storage::for_library(const Tensors& tensors) const {
  kernels::Quantization how = quantization;
  if (has_given()) how.given = static_cast<const float*>(tensors.inputs.back().data);
  if (groups > 0) how.scales = tensors.outputs.back().data;
  return how;
}

Operands operands_of(const Case& point, const Tensors& tensors) {
  const std::int64_t group = Storage(point).quantization.group;
  return {activation::operands_of(point, activation::form_of(point), tensors),
          matrix_of(group > 0 ? tensors.outputs.back() : tensors.inputs.back()), group};
}

}  // namespace gpubench::quantize

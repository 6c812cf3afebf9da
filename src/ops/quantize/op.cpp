#include <algorithm>

#include "base/error.h"
#include "ops/activation/family.h"
#include "ops/common/starter.h"
#include "ops/quantize/family.h"

namespace gpubench::quantize {
namespace {

using activation::library_operands;

std::int64_t group_of(const Case& point) {
  const auto& scale = point.param<std::string>("scale");
  if (scale == "static") return 0;
  return scale == "token" ? std::max<std::int64_t>(point.shape[1], 1) : point.param<std::int64_t>("group");
}

kernels::Extent extent_of(const Case& point) { return {point.dtype, point.shape[0], point.shape[1]}; }

kernels::Scaling scaling_of(const Case& point, const Tensors& tensors) {
  if (group_of(point) == 0) return {.fixed = static_cast<const float*>(tensors.inputs.back().data)};
  return {.computed = static_cast<float*>(tensors.outputs.back().data), .group = group_of(point)};
}

Launcher fused(const Problem& problem, const Device& device, bool dependent) {
  if (has_power_of_two_scales(problem)) throw Declined(kOnlyFp32Scales);
  const auto launch = [point = Case(problem), library = kernel_library(device.info().id.kind), dependent](
                          const Tensors& tensors, Stream stream) {
    require(library.silu_and_mul_fp8(
        extent_of(point), library_operands<kernels::Input>(point, tensors.inputs.data()),
        as<kernels::Output>(tensors.outputs[0]), scaling_of(point, tensors), launch_on(stream, dependent)));
  };
  return {.launch = launch, .dependent_launch = dependent};
}

Prepared prepare_fused_then_quantize(const Problem& problem, Device& device) {
  if (has_power_of_two_scales(problem)) return Unsupported{kOnlyFp32Scales};
  const Buffer temporary = device.allocate(problem.shape[0] * problem.shape[1] * size_of(problem.dtype));
  return Launcher{[point = Case(problem), library = kernel_library(device.info().id.kind), temporary](
                      const Tensors& tensors, Stream stream) {
    const kernels::Extent extent = extent_of(point);
    const kernels::Launch on = launch_on(stream, false);
    require(library.forward(kernels::Activation::silu_and_mul, {}, extent,
                            library_operands<kernels::Input>(point, tensors.inputs.data()),
                            {temporary.get(), extent.width}, on));
    require(library.quantize_fp8(extent, {temporary.get(), extent.width},
                                 as<kernels::Output>(tensors.outputs[0]), scaling_of(point, tensors), on));
  }};
}

class QuantizeOp : public BuiltinOp {
 public:
  using BuiltinOp::BuiltinOp;

  std::unique_ptr<Oracle> oracle(Problem problem, Device& device, const Settings& settings) const override {
    return make_oracle(std::move(problem), device, settings);
  }

  std::vector<Case> hard_cases(const Case& point) const override {
    return activation::hard_matrix_cases(point);
  }

  std::optional<Case> huge_case(const Case& point) const override {
    return activation::huge_matrix_case(point);
  }

  std::string starter(DeviceKind device) const override {
    return starter_from("silu_and_mul_fp8.txt", {}, info(), device);
  }

 private:
  void add_tensors(Problem& problem) const override {
    problem.inputs = activation::operand_specs(problem, kForm);
    problem.outputs = {output_spec(problem, "out", DType::fp8_e4m3, problem.shape)};
    if (const std::int64_t group = group_of(problem); group > 0) {
      problem.outputs.push_back(output_spec(problem, "scales", DType::fp32,
                                            {problem.shape[0], kernels::divide_up(problem.shape[1], group)}));
    } else {
      problem.inputs.push_back(input_spec(problem, "scale", DType::fp32, {1}));
    }
  }
};

}  // namespace

Ops ops() {
  BuiltinOp::Providers providers = {{"naive", prepare_naive},
                                    {"fused_then_quantize", prepare_fused_then_quantize}};
  if constexpr (kHasCuda) providers["rowwise"] = prepare_rowwise;
  const OpInfo info{.name = "silu_and_mul_fp8",
                    .summary = "silu_and_mul stored as e4m3, with its scales",
                    .family = "quantize",
                    .dtypes = {DType::bf16, DType::fp16},
                    .modes = {Mode::fwd},
                    .layouts = {Layout::packed, Layout::split},
                    .dimensions = {"rows", "d"},
                    .params = {{"scale", ParamKind::text, "block", {"static", "token", "block"}},
                               {"group", ParamKind::whole, std::int64_t{128}, {}, 1, 1 << 30},
                               {"scale_type", ParamKind::text, "fp32", {"fp32", "ue8m0"}}}};
  return {std::make_shared<QuantizeOp>(info, fused, providers)};
}

bool has_power_of_two_scales(const Case& point) {
  return group_of(point) > 0 && point.param<std::string>("scale_type") == "ue8m0";
}

Operands operands_of(const Case& point, const Tensors& tensors) {
  const std::int64_t group = group_of(point);
  return {activation::operands_of(point, kForm, tensors),
          matrix_of(group > 0 ? tensors.outputs.back() : tensors.inputs.back()), group,
          has_power_of_two_scales(point)};
}

}  // namespace gpubench::quantize

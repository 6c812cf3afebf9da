#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/op_list.h"
#include "ops/activation/family.h"
#include "ops/activation/operands.h"
#include "ops/common/starter.h"

namespace gpubench::activation {
namespace {

using kernels::Form;

// 1.702F as the double 1.702, which is what a user would type.
double as_written(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

OpInfo describe(kernels::Activation activation) {
  const Traits traits = traits_of(activation);
  OpInfo info{.name = std::string(kernels::kActivationNames.at(static_cast<std::size_t>(activation))),
              .summary = std::string(traits.summary),
              .family = "activation",
              .dtypes = {DType::bf16, DType::fp16, DType::fp32},
              .modes = {Mode::fwd, Mode::bwd, Mode::fwd_bwd},
              .dimensions = {"rows", "d"}};
  if (traits.form != Form::unary) info.layouts.push_back(Layout::split);
  if (!traits.alias.empty()) info.aliases.emplace_back(traits.alias);
  for (const kernels::ParameterInfo& parameter : traits.parameters) {
    if (parameter.name.empty()) continue;
    info.params.push_back({std::string(parameter.name),
                           ParamKind::number,
                           as_written(parameter.default_value),
                           {},
                           as_written(parameter.minimum),
                           as_written(parameter.maximum)});
  }
  return info;
}

Launcher fused(const Problem& problem, const Device& device, bool dependent) {
  const auto launch = [point = Case(problem), library = kernel_library(device.info().id.kind),
                       op = activation_of(problem), p = parameters_of(problem),
                       dependent](const Tensors& tensors, Stream stream) {
    const kernels::Extent extent{point.dtype, point.shape[0], point.shape[1]};
    const kernels::Launch on = launch_on(stream, dependent);
    const auto x = library_operands<kernels::Input>(point, tensors.inputs.data());
    if (point.mode != Mode::bwd)
      require(library.forward(op, p, extent, x, as<kernels::Output>(tensors.outputs[0]), on));
    if (point.mode == Mode::fwd) return;
    const auto dx =
        library_operands<kernels::Output>(point, &tensors.outputs[point.mode == Mode::bwd ? 0 : 1]);
    require(library.backward(op, p, extent, x, as<kernels::Input>(tensors.inputs.back()), dx, on));
  };
  return {.launch = launch, .dependent_launch = dependent};
}

std::string operand_lines(Form form) {
  if (form == Form::unary) return "  const auto x = operand<const T>(in[0]);";
  const char* gate = form == Form::interleaved ? ", 0, 2" : form == Form::up_then_gate ? ", d" : "";
  const char* up = form == Form::interleaved ? ", 1, 2" : form == Form::up_then_gate ? "" : ", d";
  return fmt::format(
      "  const bool packed = std::strcmp(call.layout, \"packed\") == 0;\n"
      "  const auto gate = {};\n  const auto up = packed ? operand<const T>(in[0]{}) : operand<const "
      "T>(in[1]);",
      *gate == 0 ? "operand<const T>(in[0])"
                 : fmt::format("packed ? operand<const T>(in[0]{}) : operand<const T>(in[0])", gate),
      up);
}

StarterFields starter_fields(const Case& point) {
  const Form form = form_of(point);
  StarterFields fields = {{"scalars", ""}, {"values", ""}};
  fields["formula"] = traits_of(activation_of(point)).formula;
  const bool unary = form == Form::unary;
  fields["operand_lines"] = operand_lines(form);
  fields["operand_names"] = unary ? "x" : "gate, up";
  fields["operand_parameters"] = unary ? "Operand<const T> x" : "Operand<const T> gate, Operand<const T> up";
  fields["arguments"] =
      unary ? "float(x.at(row, column))" : "float(gate.at(row, column)), float(up.at(row, column))";
  int index = 0;
  for (const auto& [name, unused] : point.params) {
    fields["scalars"] += ", float " + name;
    fields["arguments"] += ", " + name;
    fields["values"] += fmt::format(", call.params[{}].number", index++);
  }
  fields["parameters"] = (unary ? "float x" : "float g, float u") + fields["scalars"];
  return fields;
}

class ActivationOp : public BuiltinOp {
 public:
  using BuiltinOp::BuiltinOp;

  std::unique_ptr<Oracle> oracle(Problem problem, Device& device, const Settings& settings) const override {
    return make_oracle(std::move(problem), device, settings);
  }

  std::vector<Case> hard_cases(const Case& point) const override { return hard_matrix_cases(point); }

  std::optional<Case> huge_case(const Case& point) const override { return huge_matrix_case(point); }

  std::string starter(DeviceKind device) const override {
    return starter_from("activation.txt", starter_fields(default_case()), info(), device);
  }

 private:
  void add_tensors(Problem& problem) const override {
    problem.inputs = operand_specs(problem, form_of(problem));
    if (problem.mode != Mode::bwd)
      problem.outputs.push_back(output_spec(problem, "out", problem.dtype, problem.shape));
    if (problem.mode == Mode::fwd) return;
    for (const TensorSpec& input : problem.inputs)
      problem.outputs.push_back(output_spec(problem, "d" + input.name, input.dtype, input.shape));
    problem.inputs.push_back(input_spec(problem, "dy", problem.dtype, problem.shape));
  }
};

}  // namespace

Ops ops() {
  BuiltinOp::Providers providers = {{"naive", prepare_naive}};
  if constexpr (kHasCuda) providers["rowwise"] = prepare_rowwise;
  Ops all;
  for (std::size_t i = 0; i < kernels::kActivationNames.size(); ++i)
    all.push_back(
        std::make_shared<ActivationOp>(describe(static_cast<kernels::Activation>(i)), fused, providers));
  return all;
}

Traits traits_of(kernels::Activation activation) {
  Traits traits;
  kernels::visit_op(activation, [&]<class Kernel>(Kernel) {
    traits = {Kernel::kSummary, Kernel::kAlias, Kernel::kFormula, Kernel::kForm, Kernel::kParameters};
  });
  return traits;
}

kernels::Activation activation_of(const Case& point) {
  return static_cast<kernels::Activation>(std::ranges::find(kernels::kActivationNames, point.op) -
                                          kernels::kActivationNames.begin());
}

Form form_of(const Case& point) { return traits_of(activation_of(point)).form; }

kernels::Parameters parameters_of(const Case& point) {
  const auto value = [&](const kernels::ParameterInfo& info) {
    return info.name.empty() ? 0 : static_cast<float>(point.param<double>(std::string(info.name)));
  };
  const kernels::ParameterInfos infos = traits_of(activation_of(point)).parameters;
  return {value(infos[0]), value(infos[1]), value(infos[2]), value(infos[3])};
}

std::vector<Case> hard_matrix_cases(const Case& point) {
  std::vector<Case> cases = {reshaped(point, {kHardRows, kHardColumns}, {Distribution::hard}),
                             reshaped(point, {4, 512}, {Distribution::zeros})};
  for (const double scale : {1e-3, 100.0})
    cases.push_back(reshaped(point, {4, 512}, {Distribution::normal, scale}));
  cases.push_back(reshaped(point, {33, 1024}));
  cases.push_back(reshaped(point, {70000, 8}));
  cases.emplace_back(reshaped(point, {5, 512})).offset = 1;
  for (const std::int64_t width : {1, 7, 3420, 3421}) cases.push_back(reshaped(point, {5, width}));
  for (const std::int64_t pad : {8, 3}) cases.emplace_back(reshaped(point, {5, 512})).row_pad = pad;
  return cases;
}

Case huge_matrix_case(const Case& point) { return reshaped(point, {(1 << 19) + 11, 1 << 12}); }

}  // namespace gpubench::activation

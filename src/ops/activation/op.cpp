// The activation ops: their descriptions, tensors, hard cases, starter files and `fused` providers.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/op_list.h"
#include "ops/activation/family.h"
#include "ops/common/builtin_op.h"

namespace gpubench::activation {
namespace {

using kernels::Form;

// 1.702F as the double 1.702, which is what a user would type.
double as_written(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

Launcher fused_with(const Problem& problem, const Device& device, kernels::Launch options) {
  const auto launch = [point = Case(problem), library = kernel_library(device.info().id.kind),
                       op = fused_activation(problem), p = parameters_of(problem), rows = RoutedRows(problem),
                       options](const Tensors& tensors, Stream stream) {
    const kernels::Extent extent{point.dtype, rows.stored, point.shape[1]};
    kernels::Launch on = options;
    on.stream = static_cast<CUstream_st*>(stream);
    on.specialize = true;
    const kernels::Routing routing = rows.for_library(tensors);
    const auto x = library_operands<kernels::Input>(point, tensors.inputs.data());
    if (point.mode != Mode::bwd) {
      const auto y = as<kernels::Output>(tensors.outputs[0]);
      require(rows.is_plain() ? library.forward(op, p, extent, x, y, on)
                              : library.routed_forward(op, p, extent, x, routing, y, on));
    }
    if (point.mode == Mode::fwd) return;
    const auto dy = as<kernels::Input>(tensors.inputs.back());
    const auto dx =
        library_operands<kernels::Output>(point, &tensors.outputs[point.mode == Mode::bwd ? 0 : 1]);
    auto* dweights = static_cast<float*>(rows.weighted ? tensors.outputs.back().data : nullptr);
    require(rows.is_plain() ? library.backward(op, p, extent, x, dy, dx, on)
                            : library.routed_backward(op, p, extent, x, routing, dy, dx, dweights, on));
  };
  return {.launch = launch, .dependent_launch = options.dependent, .in_place = options.discard_input};
}

Launcher fused(const Problem& problem, const Device& device, bool dependent) {
  Launcher launcher = fused_with(problem, device, {.dependent = dependent});
  if (RoutedRows(problem).is_plain()) return launcher;
  return specialized(std::move(launcher), problem, device);
}

Provider fused_with_cache_hints(bool discard_input) {
  return [discard_input](const Problem& problem, Device& device) -> Prepared {
    if (problem.mode != Mode::fwd || !RoutedRows(problem).is_plain())
      return Unsupported{"its hints are for a forward pass with no experts"};
    return fused_with(problem, device, {.keep_output = true, .discard_input = discard_input});
  };
}

class ActivationOp : public RoutedOp {
 public:
  using RoutedOp::RoutedOp;

  std::string starter(DeviceKind device) const override {
    return starter_from("activation.txt", starter_fields(default_case()), info(), device);
  }

 private:
  void add_tensors(Problem& problem) const override {
    const RoutedRows rows(problem);
    const Shape shape = rows.shape(problem.shape[1]);
    problem.inputs = operand_specs(problem, form_of(problem));
    add_routing_inputs(problem);
    if (problem.mode != Mode::bwd)
      problem.outputs.push_back(output_spec(problem, "out", problem.dtype, shape));
    if (problem.mode != Mode::fwd) {
      for (const TensorSpec& input : problem.inputs) {
        if (input.dtype != DType::int32)
          problem.outputs.push_back(output_spec(problem, "d" + input.name, input.dtype, input.shape));
      }
      problem.inputs.push_back(input_spec(problem, "dy", problem.dtype, shape));
    }
    for (TensorSpec& output : problem.outputs) output.partly_specified = rows.experts > 0;
  }
};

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

}  // namespace

Ops ops() {
  BuiltinOp::Providers providers = {{"naive", prepare_naive},
                                    {"fused_keep", fused_with_cache_hints(false)},
                                    {"fused_discard", fused_with_cache_hints(true)}};
  if constexpr (kHasCuda) providers["rowwise"] = prepare_rowwise;
  Ops all;
  for (std::size_t i = 0; i < kernels::kActivationNames.size(); ++i)
    all.push_back(std::make_shared<ActivationOp>(describe(static_cast<kernels::Activation>(i)), make_oracle,
                                                 fused, providers));
  return all;
}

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
  if (traits.form != Form::unary) std::ranges::copy(routing_params(), std::back_inserter(info.params));
  return info;
}

std::vector<kernels::Activation> gated_activations() {
  std::vector<kernels::Activation> gated;
  for (std::size_t i = 0; i < kernels::kActivationNames.size(); ++i) {
    const auto activation = static_cast<kernels::Activation>(i);
    if (traits_of(activation).form != Form::unary) gated.push_back(activation);
  }
  return gated;
}

Traits traits_of(kernels::Activation activation) {
  Traits traits;
  kernels::visit_op(activation, [&]<class Kernel>(Kernel) {
    traits = {Kernel::kSummary, Kernel::kAlias, Kernel::kFormula, Kernel::kForm, Kernel::kParameters};
  });
  return traits;
}

kernels::Activation activation_of(const Case& point) {
  const auto& names = kernels::kActivationNames;
  const auto* found = std::ranges::find(names, point.op);
  if (found == names.end())
    found = std::ranges::find(names, std::string_view(point.op).substr(0, point.op.rfind('_')));
  return static_cast<kernels::Activation>(found - names.begin());
}

kernels::Activation fused_activation(const Case& point) {
  if (!point.params.contains(kAddedFormula)) return activation_of(point);
  return static_cast<kernels::Activation>(point.param<std::int64_t>(kAddedFormula));
}

Form form_of(const Case& point) { return traits_of(activation_of(point)).form; }

kernels::Parameters parameters_of(const Case& point) {
  const auto value = [&](const kernels::ParameterInfo& info) {
    return info.name.empty() ? 0 : static_cast<float>(point.param<double>(std::string(info.name)));
  };
  const kernels::ParameterInfos infos = traits_of(activation_of(point)).parameters;
  return {value(infos[0]), value(infos[1]), value(infos[2]), value(infos[3])};
}

std::vector<Case> RoutedOp::hard_cases(const Case& point) const {
  std::vector<Case> cases = {reshaped(point, {kHardRows, kHardColumns}, {Distribution::hard}),
                             reshaped(point, {4, 512}, {Distribution::zeros})};
  for (const double scale : {1e-3, 100.0})
    cases.push_back(reshaped(point, {4, 512}, {Distribution::normal, scale}));
  cases.push_back(reshaped(point, {33, 1024}));
  cases.push_back(reshaped(point, {70000, 8}));
  cases.emplace_back(reshaped(point, {5, 512})).offset = 1;
  for (const std::int64_t width : {1, 7, 3420, 3421}) cases.push_back(reshaped(point, {5, width}));
  for (const std::int64_t pad : {8, 3}) cases.emplace_back(reshaped(point, {5, 512})).row_pad = pad;
  return with_hard_routing(point, cases);
}

std::optional<Case> RoutedOp::huge_case(const Case& point) const {
  return with_hard_routing(point, {reshaped(point, {(1 << 19) + 11, 1 << 12})}).front();
}

Traffic RoutedOp::traffic_of(const Problem& problem) const {
  const std::int64_t experts = RoutedRows(problem).experts;
  if (experts == 0) return traffic_of_tensors(problem);
  Traffic traffic = resolve(live_part(problem)).traffic;
  traffic.read_bytes += experts * size_of(DType::int32);
  return traffic;
}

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

StarterFields starter_fields(const Case& point) {
  const Form form = form_of(point);
  StarterFields fields = {{"scalars", ""}, {"members", ""}, {"values", ""}};
  fields["formula"] = traits_of(activation_of(point)).formula;
  const bool unary = form == Form::unary;
  fields["operand_lines"] = operand_lines(form);
  fields["operand_names"] = unary ? "x" : "gate, up";
  fields["operand_parameters"] = unary ? "Operand<const T> x" : "Operand<const T> gate, Operand<const T> up";
  fields["arguments"] =
      unary ? "float(x.at(row, column))" : "float(gate.at(row, column)), float(up.at(row, column))";
  for (const kernels::ParameterInfo& parameter : traits_of(activation_of(point)).parameters) {
    if (parameter.name.empty()) continue;
    fields["scalars"] += fmt::format(", float {}", parameter.name);
    fields["arguments"] += fmt::format(", {}", parameter.name);
    fields["members"] += fmt::format("  float {};\n", parameter.name);
    fields["values"] += fmt::format(", float(param(call, \"{}\").number)", parameter.name);
  }
  fields["parameters"] = (unary ? "float x" : "float g, float u") + fields["scalars"];
  return fields;
}

}  // namespace gpubench::activation

#include "ops/families.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "kernels/op_list.h"

namespace gpubench {
namespace {

using kernels::Form;

std::vector<Shape> popular_widths() { return {{2048}, {4096}, {14336}}; }

// A case like this one, with plain inputs at aligned addresses.
Case reshaped(Case problem, Shape shape, Inputs inputs = {}) {
  problem.shape = std::move(shape);
  problem.inputs = inputs;
  problem.row_pad = 0;
  problem.offset = 0;
  return problem;
}

std::vector<Case> hard_matrix_cases(const Case& problem) {
  std::vector<Case> cases = {reshaped(problem, {kHardRows, kHardColumns}, {Distribution::hard}),
                             reshaped(problem, {4, 512}, {Distribution::zeros})};
  for (const double scale : {1e-3, 100.0})
    cases.push_back(reshaped(problem, {4, 512}, {Distribution::normal, scale}));
  for (const std::int64_t width : {1, 7, 3420, 3421}) cases.push_back(reshaped(problem, {5, width}));
  for (const std::int64_t pad : {8, 3}) cases.emplace_back(reshaped(problem, {5, 512})).row_pad = pad;
  cases.emplace_back(reshaped(problem, {5, 512})).offset = 1;
  return cases;
}

std::vector<TensorSpec> operand_specs(const Case& problem, Form form) {
  const Shape& shape = problem.shape;
  if (form == Form::unary) return {{"x", problem.dtype, shape, Role::gate, problem.row_pad}};
  if (problem.layout == Layout::split) {
    return {{"gate", problem.dtype, shape, Role::gate, problem.row_pad},
            {"up", problem.dtype, shape, Role::up, problem.row_pad}};
  }
  const Role role = form == Form::interleaved    ? Role::interleaved
                    : form == Form::up_then_gate ? Role::up_then_gate
                                                 : Role::gate_then_up;
  return {{"x", problem.dtype, {shape[0], 2 * shape[1]}, role, problem.row_pad}};
}

class ActivationOp : public Op {
 public:
  ActivationOp(OpInfo info, Form form) : Op(std::move(info)), form_(form) {}

  Signature signature(const Case& problem) const override {
    Signature tensors{.inputs = operand_specs(problem, form_)};
    if (problem.mode != Mode::bwd) tensors.outputs.push_back({"out", problem.dtype, problem.shape});
    if (problem.mode != Mode::fwd) {
      for (const TensorSpec& input : tensors.inputs)
        tensors.outputs.push_back({"d" + input.name, input.dtype, input.shape});
      tensors.inputs.push_back({"dy", problem.dtype, problem.shape, Role::gradient, problem.row_pad});
    }
    return tensors;
  }

  std::vector<Case> hard_cases(const Case& problem) const override { return hard_matrix_cases(problem); }

 private:
  Form form_;
};

class Fp8Op : public Op {
 public:
  using Op::Op;

  Signature signature(const Case& problem) const override {
    Signature tensors{operand_specs(problem, Form::gate_then_up), {{"out", DType::fp8_e4m3, problem.shape}}};
    if (const std::int64_t group = scale_group_of(problem); group > 0) {
      tensors.outputs.push_back(
          {"scales", DType::fp32, {problem.shape[0], kernels::divide_up(problem.shape[1], group)}});
    } else {
      tensors.inputs.push_back({"scale", DType::fp32, {1}, Role::scale});
    }
    return tensors;
  }

  std::vector<Case> hard_cases(const Case& problem) const override { return hard_matrix_cases(problem); }
};

class ClampOp : public Op {
 public:
  using Op::Op;

  Signature signature(const Case& problem) const override {
    return {{{"x", problem.dtype, problem.shape, Role::position}}, {{"out", problem.dtype, problem.shape}}};
  }

  std::vector<Case> hard_cases(const Case& problem) const override {
    std::vector<Case> cases;
    for (const std::int64_t count : {1, 7, 3421, 4096})
      cases.push_back(reshaped(problem, {count}, {Distribution::hard}));
    cases.emplace_back(cases.back()).offset = 1;
    return cases;
  }
};

// 1.702F as the double 1.702, which is what a user would type.
double as_written(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

}  // namespace

std::unique_ptr<Op> make_activation_op(kernels::Activation activation) {
  std::string_view summary;
  std::string_view alias;
  Form form{};
  std::array<kernels::ParameterInfo, 2> parameters;
  kernels::visit_op(activation, [&]<class Kernel>(Kernel) {
    summary = Kernel::kSummary;
    alias = Kernel::kAlias;
    form = Kernel::kForm;
    parameters = Kernel::kParameters;
  });
  OpInfo info{.name = std::string(kernels::kActivationNames.at(static_cast<std::size_t>(activation))),
              .summary = std::string(summary),
              .dtypes = {DType::bf16, DType::fp16, DType::fp32},
              .modes = {Mode::fwd, Mode::bwd, Mode::fwd_bwd},
              .layouts = {Layout::packed},
              .dimensions = {"rows", "d"},
              .default_sizes = popular_widths(),
              .gated = form != Form::unary};
  if (info.gated) info.layouts.push_back(Layout::split);
  if (!alias.empty()) info.aliases.emplace_back(alias);
  for (const kernels::ParameterInfo& parameter : parameters) {
    if (parameter.name.empty()) continue;
    info.params.push_back({std::string(parameter.name),
                           as_written(parameter.default_value),
                           {},
                           as_written(parameter.minimum),
                           as_written(parameter.maximum)});
  }
  return std::make_unique<ActivationOp>(std::move(info), form);
}

std::unique_ptr<Op> make_fp8_op() {
  return std::make_unique<Fp8Op>(OpInfo{
      .name = kFp8Op,
      .summary = "silu_and_mul stored as e4m3, with its scales",
      .dtypes = {DType::bf16, DType::fp16},
      .modes = {Mode::fwd},
      .layouts = {Layout::packed, Layout::split},
      .dimensions = {"rows", "d"},
      .default_sizes = popular_widths(),
      .params = {{"scale", "block", {"static", "token", "block"}}, {"group", 128.0, {}, 1, 1 << 30, true}},
      .gated = true});
}

std::unique_ptr<Op> make_clamp_op() {
  return std::make_unique<ClampOp>(OpInfo{.name = kClampOp,
                                          .summary = "max(x - 1, 0)",
                                          .dtypes = {DType::int64, DType::int32},
                                          .modes = {Mode::fwd},
                                          .layouts = {Layout::packed},
                                          .dimensions = {"n"},
                                          .default_sizes = {{16}, {256}, {4096}, {32768}}});
}

std::optional<kernels::Activation> activation_of(const Case& problem) {
  const auto* found = std::ranges::find(kernels::kActivationNames, problem.op);
  if (found == kernels::kActivationNames.end()) return std::nullopt;
  return static_cast<kernels::Activation>(found - kernels::kActivationNames.begin());
}

kernels::Parameters parameters_of(const Case& problem) {
  const std::optional<kernels::Activation> activation = activation_of(problem);
  if (!activation) return {};
  std::array<kernels::ParameterInfo, 2> infos;
  kernels::visit_op(*activation, [&]<class Kernel>(Kernel) { infos = Kernel::kParameters; });
  const auto value = [&](const kernels::ParameterInfo& info) {
    return info.name.empty()
               ? 0
               : static_cast<float>(std::get<double>(problem.params.at(std::string(info.name))));
  };
  return {value(infos[0]), value(infos[1])};
}

std::int64_t scale_group_of(const Case& problem) {
  const auto& scale = std::get<std::string>(problem.params.at("scale"));
  if (scale == "static") return 0;
  if (scale == "token") return std::max<std::int64_t>(problem.shape[1], 1);
  return static_cast<std::int64_t>(std::get<double>(problem.params.at("group")));
}

}  // namespace gpubench

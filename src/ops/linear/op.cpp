// The linear ops: their parameters, tensors, hard cases, and the providers `fused` and `separate`.

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "ops/linear/family.h"
#include "ops/quantize/family.h"

namespace gpubench::linear {
namespace {

Launcher fused(const Problem& problem, const Device& device, bool dependent) {
  const Case alone = activation_case(problem);
  const auto launch = [point = Case(problem), library = kernel_library(device.info().id.kind),
                       op = activation::fused_activation(alone), p = activation::parameters_of(alone),
                       storage =
                           is_quantized(problem) ? std::optional(quantize::Storage(alone)) : std::nullopt,
                       dependent](const Tensors& tensors, Stream stream) {
    kernels::Linear linear{hidden_of(point), as<kernels::Input>(tensors.inputs[0]),
                           activation::library_operands<kernels::Input>(point, &tensors.inputs[1])};
    if (has_bias(point)) {
      const auto bias =
          activation::library_operands<kernels::Input>(point, &tensors.inputs[1 + matrices_of(point)]);
      linear.bias = {bias.first.data, bias.up.data};
    }
    const kernels::Quantization how = storage ? storage->for_library(tensors) : kernels::Quantization{};
    const kernels::Status status = library.linear_forward(
        op, p, {point.dtype, point.shape[0], point.shape[1]}, linear, as<kernels::Output>(tensors.outputs[0]),
        storage ? &how : nullptr, launch_on(stream, dependent));
    using enum kernels::Status;
    if (status == needs_hopper || status == unsupported_size || status == misaligned)
      throw Declined(kernels::describe(status));
    require(status);
  };
  return {.launch = launch,
          .dependent_launch = dependent,
          .compiles_at_first_launch = device.info().id.kind == DeviceKind::cuda};
}

// As in a model, every launch writes its gate and up at the same address.
Prepared prepare_separate(const Op& activation, const Problem& problem, Device& device) {
  if (std::max(problem.shape[0], 2 * problem.shape[1]) > INT32_MAX)
    return Unsupported{"cuBLAS counts in 32 bits"};
  const Problem alone = activation.resolve(reshaped(activation_case(problem), problem.shape));
  Prepared prepared = activation.prepare("fused", alone, device);
  auto* launcher = std::get_if<Launcher>(&prepared);
  if (launcher == nullptr) return prepared;
  std::vector<Buffer> buffers;
  std::vector<TensorView> products;
  products.reserve(alone.inputs.size());
  for (const TensorSpec& spec : alone.inputs)
    products.push_back(
        {spec, buffers.emplace_back(device.allocate(spec.elements() * size_of(spec.dtype))).get()});
  launcher->launch = [&device, buffers, products, biased = has_bias(problem), activate = launcher->launch](
                         const Tensors& tensors, Stream stream) {
    const std::vector<TensorView>& in = tensors.inputs;
    for (std::size_t i = 0; i < products.size(); ++i)
      device.multiply(
          {in[0], in[1 + i], products[i], 1, biased ? in[1 + products.size() + i].data : nullptr});
    activate({products, tensors.outputs}, stream);
  };
  return prepared;
}

OpInfo describe(const OpInfo& activation) {
  OpInfo info = activation;
  info.name.insert(0, kPrefix);
  for (std::string& alias : info.aliases) alias.insert(0, kPrefix);
  info.summary = fmt::format("{} of x times the weights", activation.name);
  info.family = "linear";
  info.dtypes = {DType::bf16, DType::fp16};
  info.modes = {Mode::fwd};
  info.host_sizes = {{64}};
  info.largest_shape = {kernels::kMostLinearSize, kernels::kMostLinearSize};
  info.default_providers = "fused,separate";
  info.default_baseline = "separate";
  info.params.resize(info.params.size() - activation::routing_params().size());
  std::erase_if(info.params,
                [](const ParamInfo& param) { return param.name == "scale" || param.name == "group"; });
  for (ParamInfo& param : info.params) {
    if (param.name == "scale_layout") param.choices = {"rows", "columns"};
  }
  info.params.push_back({kHidden, ParamKind::whole, Settings{}.hidden, {}, 8, 1 << 20});
  info.params.push_back({"bias", ParamKind::boolean, false});
  return info;
}

class LinearOp : public BuiltinOp {
 public:
  explicit LinearOp(const std::shared_ptr<const Op>& activation)
      : BuiltinOp(describe(activation->info()), linear::make_oracle, fused,
                  {{"separate",
                    [activation](const Problem& problem, Device& device) {
                      return prepare_separate(*activation, problem, device);
                    }}}),
        activation_(activation) {}

  void settle(Case& point) const override {
    if (point.shape[1] % 8 != 0 || hidden_of(point) % 8 != 0)
      throw UsageError(
          fmt::format("a linear op needs a width and a hidden size that are multiples of 8, not {} and {}",
                      point.shape[1], hidden_of(point)));
    Case alone = activation_case(point);
    if (is_quantized(point) && quantize::Storage(alone).quantization.layout > kernels::ScaleLayout::columns)
      throw UsageError("a linear op's scale_layout is rows or columns");
    activation_->settle(alone);
    if (!alone.params.contains("scale_layout")) point.params.erase("scale_layout");
  }

  // No size is a multiple of a tile or of a slice, and each range of rows has a kernel of its own.
  std::vector<Case> hard_cases(const Case& point) const override {
    std::vector<Case> cases = {sized(point, {1, 8}, 8),       sized(point, {1, 136}, 2056),
                               sized(point, {13, 264}, 520),  sized(point, {37, 200}, 200),
                               sized(point, {300, 392}, 136), sized(point, {40001, 8}, 24)};
    for (const InputValues values : {InputValues{Distribution::zeros}, {Distribution::normal, 1e-3}})
      cases.emplace_back(sized(point, {37, 200}, 72)).values = values;
    for (const std::int64_t rows : {13, 37}) cases.emplace_back(sized(point, {rows, 200}, 72)).row_pad = 8;
    return cases;
  }

  std::optional<Case> huge_case(const Case& point) const override {
    return sized(point, {3, static_cast<std::int64_t>(matrices_of(point) << 17) + 8}, 8200);
  }

  std::string starter(DeviceKind device) const override {
    using kernels::Form;
    const Case alone = activation_case(default_case());
    const Form form = activation::form_of(alone);
    StarterFields fields = activation::starter_fields(alone);
    fields["gate_rows"] = form == Form::interleaved ? "0, 2" : form == Form::up_then_gate ? "d, 1" : "0, 1";
    fields["up_rows"] = form == Form::interleaved ? "1, 2" : form == Form::up_then_gate ? "0, 1" : "d, 1";
    return starter_from("linear.txt", fields, info(), device);
  }

 private:
  static Case sized(const Case& point, Shape shape, std::int64_t hidden) {
    Case other = reshaped(point, std::move(shape));
    other.params[kHidden] = hidden;
    return other;
  }

  void add_tensors(Problem& problem) const override {
    const std::int64_t hidden = hidden_of(problem);
    const bool split = problem.layout == Layout::split;
    const std::int64_t rows = problem.shape[1] * (split ? 1 : 2);
    const auto names = split ? std::vector<std::string>{"gate_", "up_"} : std::vector<std::string>{""};
    problem.inputs = {input_spec(problem, "x", problem.dtype, {problem.shape[0], hidden})};
    for (const std::string& name : names)
      problem.inputs.push_back(input_spec(problem, name + "weight", problem.dtype, {rows, hidden}));
    for (const std::string& name : has_bias(problem) ? names : std::vector<std::string>{})
      problem.inputs.push_back(input_spec(problem, name + "bias", problem.dtype, {rows}, false));
    problem.outputs = activation_->resolve(activation_case(problem)).outputs;
    const auto elements = static_cast<double>(problem.shape[0] * problem.shape[1]);
    problem.flops = static_cast<std::int64_t>(std::min(4 * elements * static_cast<double>(hidden), 9e18));
  }

  std::shared_ptr<const Op> activation_;
};

}  // namespace

Ops ops() {
  Ops all;
  for (const auto& op : activation::ops()) {
    if (op->info().layouts.size() > 1) all.push_back(std::make_shared<LinearOp>(op));
  }
  for (const auto& op : quantize::ops()) {
    if (op->info().name.ends_with("_fp8")) all.push_back(std::make_shared<LinearOp>(op));
  }
  return all;
}

Case activation_case(Case point) {
  point.op.erase(0, kPrefix.size());
  point.params.erase(kHidden);
  point.params.erase("bias");
  if (is_quantized(point)) point.params.insert({{"scale", "block"}, {"group", kernels::kLinearGroup}});
  return point;
}

}  // namespace gpubench::linear

#include "app/bindings/torch/activation.h"

#include <fmt/core.h>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ops/user/family.h"

namespace gpubench::torch {
namespace {

TensorType prepare_floats(ActivationArguments& in) {
  in.x.require_dtype({DType::bf16, DType::fp16, DType::fp32});
  return in.prepare();
}

void activate(Formula formula, bool routed, Stack& stack) {
  ActivationArguments in(formula, routed, stack);
  const kernels::Activation op = in.op;
  std::optional<Tensor> out = stack.out("out");

  const TensorType type = prepare_floats(in);
  Result y("out", std::move(out), type, Layout::rows, {&in.x, &in.up, &in.weight, &in.counts});
  if (in.counts) y.zero_if_new();
  const DeviceGuard device(in.x);
  const kernels::Launch launch = device.launch(in.dependent);
  const kernels::Output output = output_of(y.tensor());
  require_launched(
      in.weight || in.counts
          ? device.library().routed_forward(op, in.parameters(), in.extent(type), in.operands(), in.routing(),
                                            output, launch)
          : device.library().forward(op, in.parameters(), in.extent(type), in.operands(), output, launch));
  y.deliver(stack);
}

void differentiate(Formula formula, bool routed, Stack& stack) {
  Tensor dy = stack.tensor("dy");
  ActivationArguments in(formula, routed, stack);
  const kernels::Activation op = in.op;

  const TensorType type = prepare_floats(in);
  dy.require_present();
  dy.require_type(type);
  dy.lay_out(Layout::rows);
  Tensor dx = gradient_for(in.x);
  Tensor dup = gradient_for(in.up);
  Tensor dweight = gradient_for(in.weight);
  for (const Tensor* gradient : {&dx, &dup, &dweight}) {
    if (in.counts && *gradient) gradient->zero();
  }
  const DeviceGuard device(in.x);
  const kernels::Launch launch = device.launch(in.dependent);
  const kernels::Operands<kernels::Output> outputs{output_of(dx), output_of(dup)};
  require_launched(in.weight || in.counts
                       ? device.library().routed_backward(op, in.parameters(), in.extent(type), in.operands(),
                                                          in.routing(), input_of(dy), outputs,
                                                          static_cast<float*>(dweight.mutable_data()), launch)
                       : device.library().backward(op, in.parameters(), in.extent(type), in.operands(),
                                                   input_of(dy), outputs, launch));
  stack.give_list({&dx, &dup, &dweight});
}

// A boxed kernel is a bare function, so each op needs one of its own.
template <std::size_t kIndex, bool kRouted, void (*kPass)(Formula, bool, Stack&)>
void pass_of(Stack& stack) {
  kPass(Formula(kIndex), kRouted, stack);
}

template <std::size_t kIndex>
constexpr std::string_view kActivationName = Formula(kIndex).name;

void add_overloads(Overloads& overloads, std::size_t index, bool routed, BoxedKernel forward,
                   BoxedKernel backward) {
  const Formula formula(index);
  if (routed && activation::traits_of(formula.op).form == kernels::Form::unary) return;
  const std::string name(formula.name);
  const std::string variant = routed ? ".routed" : "";
  const std::string arguments = ActivationArguments::signature(formula, routed);
  overloads.push_back({name + variant, fmt::format("({}) -> Tensor", arguments), forward});
  overloads.push_back({name + (routed ? ".routed_out" : ".out"),
                       fmt::format("({}, Tensor(a!) out) -> ()", arguments), forward});
  overloads.push_back(
      {name + "_backward" + variant, fmt::format("(Tensor dy, {}) -> Tensor[]", arguments), backward});
}

template <bool kRouted, std::size_t... kIndex>
void add_activations(Overloads& overloads, std::index_sequence<kIndex...> /*indices*/) {
  (add_overloads(overloads, kIndex, kRouted,
                 boxed<kActivationName<kIndex>, pass_of<kIndex, kRouted, activate>>,
                 boxed<kActivationName<kIndex>, pass_of<kIndex, kRouted, differentiate>>),
   ...);
}

}  // namespace

ActivationArguments::ActivationArguments(Formula formula, bool routed, Stack& stack)
    : x(stack.tensor("x")), op(formula.op), traits_(activation::traits_of(op)) {
  if (traits_.form != kernels::Form::unary) up = stack.optional_tensor("up");
  if (routed) {
    weight = stack.optional_tensor("weight");
    counts = stack.optional_tensor("counts");
  }
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (!traits_.parameters[i].name.empty()) values_[i] = static_cast<float>(stack.take<double>());
  }
  if (routed) expected_rows_ = stack.take<std::int64_t>();
  dependent = stack.flag();
  if (formula.is_given) op = user::added_formula(stack.text(), traits_.form != kernels::Form::unary);
}

std::string ActivationArguments::signature(Formula formula, bool routed) {
  const activation::Traits traits = activation::traits_of(formula.op);
  std::string text = traits.form != kernels::Form::unary ? "Tensor x, Tensor? up=None, " : "Tensor x, ";
  text += routed ? "Tensor? weight=None, Tensor? counts=None, *, " : "*, ";
  for (const kernels::ParameterInfo& parameter : traits.parameters) {
    if (!parameter.name.empty())
      text += fmt::format("float {}={}, ", parameter.name, parameter.default_value);
  }
  return text + (routed ? "int expected_rows=0, " : "") + "bool dependent=False" +
         (formula.is_given ? ", str functor" : "");
}

TensorType ActivationArguments::prepare() {
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const kernels::ParameterInfo& valid = traits_.parameters[i];
    if (!(values_[i] >= valid.minimum && values_[i] <= valid.maximum))
      throw UsageError(fmt::format("{} is {}, which is out of its range; expected {} to {}", valid.name,
                                   values_[i], valid.minimum, valid.maximum));
  }
  up.require_type(x.type());
  TensorType result = x.type();
  if (traits_.form != kernels::Form::unary && !up) {
    if (x.width() % 2 != 0)
      throw UsageError(fmt::format("x is {}; a packed input needs an even last dimension", x.type().text()));
    result.shape.back() /= 2;
  }
  if (weight || counts) prepare_routing();
  x.lay_out(Layout::rows);
  up.lay_out(Layout::rows);
  return result;
}

void ActivationArguments::prepare_routing() {
  const Shape& shape = x.shape();
  if (shape.empty()) throw UsageError("x has no dimension, so it has no rows to route");
  weight.require_type(x.type().with({shape.begin(), shape.end() - 1}, DType::fp32));
  weight.lay_out(Layout::contiguous);
  if (!counts) return;
  if (shape.size() != 2 && shape.size() != 3)
    throw UsageError(fmt::format(
        "x is {}; with counts it must be [experts, capacity, columns] or [rows, columns]", x.type().text()));
  counts.require_type(x.type().with({shape.size() == 3 ? shape[0] : counts.elements()}, DType::int32));
  if (counts.elements() < 1 || counts.elements() > kernels::kMostExperts)
    throw UsageError(
        fmt::format("counts has {} experts; expected 1 to {}", counts.elements(), kernels::kMostExperts));
  if (expected_rows_ < 0)
    throw UsageError(fmt::format("expected_rows is {}; it must not be negative", expected_rows_));
  counts.lay_out(Layout::contiguous);
}

kernels::Extent ActivationArguments::extent(const TensorType& result) const {
  if (result.shape.empty()) return {x.type().dtype.value(), 1, 1};
  return {x.type().dtype.value(),
          std::accumulate(result.shape.begin(), result.shape.end() - 1, std::int64_t{1}, std::multiplies<>()),
          result.shape.back()};
}

kernels::Routing ActivationArguments::routing() const {
  return {static_cast<const std::int32_t*>(counts.data()), counts ? counts.elements() : 0,
          x.shape().size() == 3 ? kernels::RowLayout::masked : kernels::RowLayout::prefix, expected_rows_,
          static_cast<const float*>(weight.data())};
}

Overloads activation_overloads() {
  constexpr auto kIndices = std::make_index_sequence<Formula::kCount>();
  Overloads overloads;
  add_activations<false>(overloads, kIndices);
  add_activations<true>(overloads, kIndices);
  return overloads;
}

}  // namespace gpubench::torch

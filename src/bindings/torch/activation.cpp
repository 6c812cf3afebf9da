#include <fmt/core.h>

#include <utility>

#include "base/error.h"
#include "bindings/torch/operators.h"
#include "kernels/op_list.h"
#include "ops/activation/family.h"

namespace gpubench::torch {
namespace {

bool is_gated(const activation::Traits& traits) { return traits.form != kernels::Form::unary; }

// The arguments that the forward and the backward share.
struct ActivationArguments {
  activation::Traits traits;
  Tensor x, up;
  std::array<float, 4> values{};
  bool dependent = false;

  ActivationArguments(kernels::Activation op, Stack& stack)
      : traits(activation::traits_of(op)),
        x(stack.tensor("x")),
        up(is_gated(traits) ? stack.optional_tensor("up") : Tensor()) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!traits.parameters[i].name.empty()) values[i] = static_cast<float>(stack.take<double>());
    }
    dependent = stack.flag();
  }

  static std::string signature(const activation::Traits& traits) {
    std::string text = is_gated(traits) ? "Tensor x, Tensor? up=None, *, " : "Tensor x, *, ";
    for (const kernels::ParameterInfo& parameter : traits.parameters) {
      if (!parameter.name.empty())
        text += fmt::format("float {}={}, ", parameter.name, parameter.default_value);
    }
    return text + "bool dependent=False";
  }

  kernels::Parameters checked_parameters() const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const kernels::ParameterInfo& valid = traits.parameters[i];
      if (!(values[i] >= valid.minimum && values[i] <= valid.maximum))
        throw UsageError(fmt::format("{} is {}, which is out of its range; expected {} to {}", valid.name,
                                     values[i], valid.minimum, valid.maximum));
    }
    return {values[0], values[1], values[2], values[3]};
  }

  DType checked_dtype() const { return x.require_dtype({DType::bf16, DType::fp16, DType::fp32}); }
};

void activate(kernels::Activation op, Stack& stack) {
  ActivationArguments in(op, stack);
  std::optional<Tensor> out = stack.out("out");

  const DType dtype = in.checked_dtype();
  const kernels::Parameters parameters = in.checked_parameters();
  Result y("out", std::move(out), prepare_operands(in.x, in.up, is_gated(in.traits)), Layout::rows,
           {&in.x, &in.up});
  const Place place(in.x);
  require_launched(place.library().forward(op, parameters, {dtype, in.x.rows(), y.tensor().width()},
                                           {input_of(in.x), input_of(in.up)}, output_of(y.tensor()),
                                           place.launch(in.dependent)));
  y.deliver(stack);
}

void differentiate(kernels::Activation op, Stack& stack) {
  Tensor dy = stack.tensor("dy");
  ActivationArguments in(op, stack);

  const DType dtype = in.checked_dtype();
  const kernels::Parameters parameters = in.checked_parameters();
  dy.require_present();
  dy.require_type(prepare_operands(in.x, in.up, is_gated(in.traits)));
  dy.lay_out(Layout::rows);
  Tensor dx = gradient_for(in.x);
  Tensor dup = gradient_for(in.up);
  const Place place(in.x);
  require_launched(place.library().backward(op, parameters, {dtype, dy.rows(), dy.width()},
                                            {input_of(in.x), input_of(in.up)}, input_of(dy),
                                            {output_of(dx), output_of(dup)}, place.launch(in.dependent)));
  stack.give_list({&dx, &dup});
}

// A boxed kernel is a bare function, so each op needs one of its own.
template <std::size_t kIndex, void (*kPass)(kernels::Activation, Stack&)>
void pass_of(Stack& stack) {
  kPass(static_cast<kernels::Activation>(kIndex), stack);
}

template <std::size_t kIndex>
constexpr std::string_view kActivationName = kernels::kActivationNames[kIndex];

void add_activation(Overloads& overloads, std::size_t index, BoxedKernel forward, BoxedKernel backward) {
  const std::string name(kernels::kActivationNames[index]);
  const std::string arguments =
      ActivationArguments::signature(activation::traits_of(static_cast<kernels::Activation>(index)));
  overloads.push_back({name, fmt::format("({}) -> Tensor", arguments), forward});
  overloads.push_back({name + ".out", fmt::format("({}, Tensor(a!) out) -> ()", arguments), forward});
  overloads.push_back({name + "_backward", fmt::format("(Tensor dy, {}) -> Tensor[]", arguments), backward});
}

}  // namespace

TensorType prepare_operands(Tensor& x, Tensor& up, bool gated) {
  up.require_type(x.type());
  TensorType result = x.type();
  if (gated && !up) {
    if (x.width() % 2 != 0)
      throw UsageError(fmt::format("x is {}; a packed input needs an even last dimension", x.type().text()));
    result.shape.back() /= 2;
  }
  x.lay_out(Layout::rows);
  up.lay_out(Layout::rows);
  return result;
}

Overloads activation_overloads() {
  Overloads overloads;
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    (add_activation(overloads, kIndex, boxed<kActivationName<kIndex>, pass_of<kIndex, activate>>,
                    boxed<kActivationName<kIndex>, pass_of<kIndex, differentiate>>),
     ...);
  }
  (std::make_index_sequence<kernels::kActivationNames.size()>());
  return overloads;
}

}  // namespace gpubench::torch

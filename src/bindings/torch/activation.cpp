#include <fmt/core.h>

#include <utility>

#include "base/error.h"
#include "bindings/torch/operators.h"
#include "kernels/op_list.h"

namespace gpubench::torch {
namespace {

struct ActivationInfo {
  kernels::Activation op;
  std::string_view name;
  bool gated = false;
  kernels::ParameterInfos parameters{};
};

template <std::size_t kIndex>
constexpr ActivationInfo kActivation = [] {
  ActivationInfo info{static_cast<kernels::Activation>(kIndex), kernels::kActivationNames[kIndex]};
  kernels::visit_op(info.op, [&]<class Op>(Op) {
    info.gated = Op::kForm != kernels::Form::unary;
    info.parameters = Op::kParameters;
  });
  return info;
}();

template <std::size_t kIndex>
constexpr std::string_view kActivationName = kActivation<kIndex>.name;

// The arguments that the forward and the backward share.
struct ActivationArguments {
  Tensor x, up;
  std::array<float, 4> values{};
  bool dependent = false;

  ActivationArguments(const ActivationInfo& info, Stack& stack)
      : x(stack.tensor("x")), up(info.gated ? stack.optional_tensor("up") : Tensor()) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!info.parameters[i].name.empty()) values[i] = static_cast<float>(stack.take<double>());
    }
    dependent = stack.flag();
  }

  static std::string signature(const ActivationInfo& info) {
    std::string text = info.gated ? "Tensor x, Tensor? up=None, *, " : "Tensor x, *, ";
    for (const kernels::ParameterInfo& parameter : info.parameters) {
      if (!parameter.name.empty())
        text += fmt::format("float {}={}, ", parameter.name, parameter.default_value);
    }
    return text + "bool dependent=False";
  }

  kernels::Parameters checked_parameters(const ActivationInfo& info) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const kernels::ParameterInfo& valid = info.parameters[i];
      if (!(values[i] >= valid.minimum && values[i] <= valid.maximum))
        throw UsageError(fmt::format("{} is {}, which is out of its range; expected {} to {}", valid.name,
                                     values[i], valid.minimum, valid.maximum));
    }
    return {values[0], values[1], values[2], values[3]};
  }

  DType checked_dtype() const { return x.require_dtype({DType::bf16, DType::fp16, DType::fp32}); }
};

void activate(const ActivationInfo& info, Stack& stack) {
  ActivationArguments in(info, stack);
  std::optional<Tensor> out = stack.out("out");

  const DType dtype = in.checked_dtype();
  const kernels::Parameters parameters = in.checked_parameters(info);
  Result y("out", std::move(out), prepare_operands(in.x, in.up, info.gated), Layout::rows, {&in.x, &in.up});
  const Place place(in.x);
  require_launched(place.library().forward(info.op, parameters, {dtype, in.x.rows(), y.tensor().width()},
                                           {input_of(in.x), input_of(in.up)}, output_of(y.tensor()),
                                           place.launch(in.dependent)));
  y.deliver(stack);
}

void differentiate(const ActivationInfo& info, Stack& stack) {
  Tensor dy = stack.tensor("dy");
  ActivationArguments in(info, stack);

  const DType dtype = in.checked_dtype();
  const kernels::Parameters parameters = in.checked_parameters(info);
  dy.require_present();
  dy.require_type(prepare_operands(in.x, in.up, info.gated));
  dy.lay_out(Layout::rows);
  Tensor dx = gradient_for(in.x);
  Tensor dup = gradient_for(in.up);
  const Place place(in.x);
  require_launched(place.library().backward(info.op, parameters, {dtype, dy.rows(), dy.width()},
                                            {input_of(in.x), input_of(in.up)}, input_of(dy),
                                            {output_of(dx), output_of(dup)}, place.launch(in.dependent)));
  stack.give_list({&dx, &dup});
}

// A boxed kernel is a bare function, so each op needs one of its own.
template <std::size_t kIndex, void (*kPass)(const ActivationInfo&, Stack&)>
void pass_of(Stack& stack) {
  kPass(kActivation<kIndex>, stack);
}

void add_activation(Overloads& overloads, const ActivationInfo& info, BoxedKernel forward,
                    BoxedKernel backward) {
  const std::string name(info.name);
  const std::string arguments = ActivationArguments::signature(info);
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
    (add_activation(overloads, kActivation<kIndex>, boxed<kActivationName<kIndex>, pass_of<kIndex, activate>>,
                    boxed<kActivationName<kIndex>, pass_of<kIndex, differentiate>>),
     ...);
  }
  (std::make_index_sequence<kernels::kActivationNames.size()>());
  return overloads;
}

}  // namespace gpubench::torch

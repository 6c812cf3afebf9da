// The operators of the activations, and the arguments that the quantising operators share with them.

#pragma once

#include <array>
#include <string>

#include "app/bindings/torch/operators.h"
#include "kernels/op_list.h"
#include "ops/activation/family.h"

namespace gpubench::torch {

// What an operator computes: a built-in op, or the functor that it is given, on that op's operands.
struct Formula {
  static constexpr std::size_t kCount = kernels::kActivationNames.size() + 2;

  constexpr explicit Formula(std::size_t index)
      : is_given(index >= kernels::kActivationNames.size()),
        op(!is_given            ? static_cast<kernels::Activation>(index)
           : index + 1 < kCount ? kernels::Activation::silu_and_mul
                                : kernels::Activation::silu),
        name(!is_given            ? kernels::kActivationNames[index]
             : index + 1 < kCount ? "gated_formula"
                                  : "unary_formula") {}

  bool is_given;
  kernels::Activation op;
  std::string_view name;
};

class ActivationArguments {
 public:
  // A `routed` operator takes the weights and the experts' counts too.
  ActivationArguments(Formula formula, bool routed, Stack& stack);
  static std::string signature(Formula formula, bool routed);

  // Checks all of them and lays them out, once `x` has passed require_dtype. Gives the type of the result.
  TensorType prepare();

  // These need prepare().
  kernels::Parameters parameters() const { return {values_[0], values_[1], values_[2], values_[3]}; }
  kernels::Extent extent(const TensorType& result) const;
  kernels::Operands<kernels::Input> operands() const { return {input_of(x), input_of(up)}; }
  kernels::Routing routing() const;

  Tensor x, up, weight, counts;
  bool dependent = false;
  kernels::Activation op;

 private:
  void prepare_routing();

  activation::Traits traits_;
  std::array<float, 4> values_{};
  std::int64_t expected_rows_ = 0;
};

}  // namespace gpubench::torch

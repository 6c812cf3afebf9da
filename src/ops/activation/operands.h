#pragma once

// A case's tensors by their part in the formula, whatever the layout.

#include <cstdint>
#include <vector>

#include "core/case.h"
#include "kernels/math/activation.h"
#include "ops/common/library.h"
#include "ops/common/matrix.h"

namespace gpubench::activation {

enum class Part { out, dgate, dup };

// A unary op's x is `gate`.
struct Operands {
  std::int64_t rows = 0;  // live or dead
  std::int64_t columns = 0;
  Matrix gate, up, dy, out, dgate, dup;
  Matrix weight, dweight;  // one column each
};

// The inputs that hold the gate and `up`.
std::vector<TensorSpec> operand_specs(const Case& point, kernels::Form form);

Operands operands_of(const Case& point, kernels::Form form, const Tensors& tensors);

// The gate and `up`, or their gradients, as the kernel library takes them.
template <class Matrix>
kernels::Operands<Matrix> library_operands(const Case& point, const TensorView* tensors) {
  return {as<Matrix>(tensors[0]), point.layout == Layout::split ? as<Matrix>(tensors[1]) : Matrix{}};
}

}  // namespace gpubench::activation

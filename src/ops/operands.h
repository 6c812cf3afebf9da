#pragma once

// A case's tensors by their part in the formula, whatever the layout.

#include <cstdint>

#include "core/case.h"
#include "core/tensor.h"
#include "kernels/math/activation.h"
#include "kernels/math/vectors.h"

namespace gpubench {

GPUBENCH_INLINE double load_number(DType dtype, const char* from) {
  using kernels::load_piece;
  switch (dtype) {
    case DType::bf16:
      return kernels::Bf16::decode(load_piece<std::uint16_t>(from));
    case DType::fp16:
      return kernels::Fp16::decode(load_piece<std::uint16_t>(from));
    case DType::fp32:
      return load_piece<float>(from);
    case DType::fp8_e4m3:
      return kernels::E4m3::decode(load_piece<std::uint8_t>(from));
    case DType::int32:
      return load_piece<std::int32_t>(from);
    case DType::int64:
      return static_cast<double>(load_piece<std::int64_t>(from));
  }
  return 0;
}

// A [rows, d] operand. Its strides are in bytes, and its data is null if the case has no such operand.
struct Matrix {
  char* data = nullptr;
  std::int64_t row_bytes = 0;
  int column_bytes = 0;
  DType dtype = DType::bf16;

  GPUBENCH_INLINE char* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_bytes + column * column_bytes;
  }
  GPUBENCH_INLINE double value(std::int64_t row, std::int64_t column, std::int64_t slot_bytes = 0) const {
    return load_number(dtype, at(row, column) + slot_bytes);
  }
};

Matrix matrix_of(const TensorView& tensor);

// Of an activation or of the fp8 op. A unary op's x is `gate`.
struct Operands {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Matrix gate, up, dy, out, dgate, dup, scales;
  std::int64_t group = 0;  // the columns that share one of `scales`; 0 if one scale serves all
};

// Finds the operands of one case, quickly enough to do so at every launch.
class OperandFinder {
 public:
  explicit OperandFinder(const Case& problem);
  Operands operator()(const Tensors& tensors) const;

 private:
  void place(const TensorView* tensors, Matrix& gate, Matrix& up) const;

  kernels::Form form_ = kernels::Form::gate_then_up;
  Mode mode_;
  bool split_;
  bool fp8_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t group_;
};

}  // namespace gpubench

#pragma once

// A gated op inside the matrix product that feeds it, so that gate and up are never written:
//
//   y = op(x·gate_weightsᵀ + gate_bias, x·up_weightsᵀ + up_bias)
//
// It adds in fp32, rounds once, needs no workspace, and gives the same bits on every run. It takes bf16 and
// fp16, and runs only on Hopper (sm_90). Its kernels are compiled by NVRTC, so the first call of each kind
// allocates host memory and waits, as with Launch::specialize. Later calls only enqueue a kernel.

#include <cstdint>

#include "gpubench/quantization.h"

namespace gpubench::kernels {

constexpr std::int64_t kMostLinearSize = 1 << 28;  // of the rows, the width and `hidden`
constexpr std::int64_t kLinearGroup = 128;

// `hidden` and the width must be multiples of 8. The addresses and row strides of x, of the weights and of y
// must be multiples of 8 elements.
struct Linear {
  std::int64_t hidden = 0;
  Input x;  // [rows, hidden]

  // As a checkpoint holds them: one [2·width, hidden] matrix, whose rows are in the order of the op's packed
  // columns, or the gate's and then up's, each [width, hidden].
  Operands<Input> weights;

  // Null, or a number in x's dtype for each row of each matrix of weights.
  Operands<const void*> bias = {};
};

// With a quantization, y gets its codes. It must be fp8 in groups of kLinearGroup, with scales in the layout
// `rows` or `columns`.
Status linear_forward(Activation op, Parameters parameters, Extent extent, Linear linear, Output y,
                      const Quantization* quantization = nullptr, Launch launch = {});

// Whether that call takes these sizes on the current device, and is expected to beat cuBLAS followed by
// forward() or quantized_forward().
bool is_worth_fusing(Extent extent, std::int64_t hidden, bool quantized);

}  // namespace gpubench::kernels

#pragma once

// The kernel for aligned problems that do not fill the card. Every instruction before its loads adds to its
// time, so the grid gives the row in place of a division, and there is no code for a dependent launch.

#include "kernels/elementwise/items.h"
#include "kernels/launch.cuh"

namespace gpubench::kernels {

// Packed into as few lines of the constant cache as may be.
template <class Pass>
struct SmallItems {
  const char* input[Pass::kInputs];
  char* output[Pass::kOutputs];
  std::uint32_t input_row_bytes[Pass::kInputs];
  std::uint32_t output_row_bytes[Pass::kOutputs];
  std::uint32_t rows;
  std::uint32_t per_row;
  Parameters parameters;
};

template <class Pass>
__global__ void small_kernel(const __grid_constant__ SmallItems<Pass> items) {
  const std::uint32_t row = blockIdx.y * blockDim.y + threadIdx.y;
  const std::uint32_t in_row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= items.rows || in_row >= items.per_row) return;
  Vector in[Pass::kInputs];
  Vector out[Pass::kOutputs];
  static_for<Pass::kInputs>([&](auto i) {
    constexpr int kBytes = Pass::input_bytes(i);
    in[i] = load_aligned<kBytes>(items.input[i] + (row * items.input_row_bytes[i] + in_row * kBytes));
  });
  Pass::apply(in, out, items.parameters);
  static_for<Pass::kOutputs>([&](auto i) {
    constexpr int kBytes = Pass::output_bytes(i);
    store_aligned<kBytes>(items.output[i] + (row * items.output_row_bytes[i] + in_row * kBytes), out[i]);
  });
}

template <class Pass>
Status launch_small(const Items<Pass>& items, cudaStream_t stream) {
  const std::uint32_t per_row = items.per_row.divisor();
  SmallItems<Pass> small{.rows = items.count / per_row, .per_row = per_row, .parameters = items.parameters};
  for (int i = 0; i < Pass::kInputs; ++i) {
    small.input[i] = items.input[i].data;
    small.input_row_bytes[i] = items.input[i].row_bytes;
  }
  for (int i = 0; i < Pass::kOutputs; ++i) {
    small.output[i] = items.output[i].data;
    small.output_row_bytes[i] = items.output[i].row_bytes;
  }
  const RowBlock block = tune_row_block(per_row);
  const cudaLaunchConfig_t config{dim3(divide_up(per_row, block.threads), divide_up(small.rows, block.rows)),
                                  dim3(block.threads, block.rows), 0, stream};
  return cudaLaunchKernelEx(&config, small_kernel<Pass>, small) == cudaSuccess ? Status::ok
                                                                               : Status::launch_failed;
}

}  // namespace gpubench::kernels

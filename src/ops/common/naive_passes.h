#pragma once

// `naive` runs an op as eager PyTorch does: one pass over memory for each step, with temporaries in between.
// Include this header only in a file named *.portable.cpp.

#include <cstring>

#include "core/provider.h"
#include "kernels/math/indexing.h"
#include "ops/common/matrix.h"

namespace gpubench::naive {

template <class Number>
GPUBENCH_INLINE float read(const Matrix& matrix, std::int64_t row, std::int64_t column) {
  return Number::decode(kernels::load_piece<typename Number::Bits>(matrix.at(row, column)));
}

struct Scratch {
  Buffer buffer;
  Matrix matrix;

  Scratch(Device& device, const Shape& shape, DType dtype) {
    const std::int64_t row_bytes = shape.back() * size_of(dtype);
    buffer = device.allocate((shape.size() > 1 ? shape[0] : 1) * row_bytes);
    matrix = {reinterpret_cast<char*>(buffer.get()), row_bytes, size_of(dtype), dtype};
  }
};

#ifdef __CUDACC__
// The shape of PyTorch's kernel for strided tensors.
constexpr int kThreads = 128;
constexpr int kPerThread = 4;
constexpr std::int64_t kMostElements = 1 << 30;  // in a launch

template <class Number, class Step>
__global__ void map_kernel(Matrix out, std::int64_t first_row, std::int64_t first_column, std::uint32_t count,
                           kernels::Divider per_row, Step step) {
  const std::uint32_t first = blockIdx.x * kThreads * kPerThread + threadIdx.x;
  typename Number::Bits* addresses[kPerThread];
  typename Number::Bits results[kPerThread];
  // Clamping the index, in place of a branch, lets all the loads be in flight together.
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const kernels::Divider::Result at = per_row.divide(min(first + k * kThreads, count - 1));
    addresses[k] = reinterpret_cast<typename Number::Bits*>(
        out.at(first_row + at.quotient, first_column + at.remainder));
    results[k] = Number::encode(step(first_row + at.quotient, first_column + at.remainder));
  }
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    if (first + k * kThreads < count) *addresses[k] = results[k];
  }
}
#endif

// Sets out[row, column] = step(row, column). The host's stream is null.
template <class Number, class Step>
void map([[maybe_unused]] Stream stream, const Matrix& out, std::int64_t rows, std::int64_t columns,
         const Step& step) {
#ifdef __CUDACC__
  if (stream != nullptr) {
    kernels::for_each_tile(rows, columns, kMostElements, 0, [&](const kernels::Tile& tile) {
      const auto count = static_cast<std::uint32_t>(tile.rows * tile.columns);
      const std::uint32_t blocks = kernels::divide_up(count, kThreads * kPerThread);
      map_kernel<Number><<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
          out, tile.first_row, tile.first_column, count,
          kernels::Divider(static_cast<std::uint32_t>(tile.columns)), step);
    });
    return;
  }
#endif
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const typename Number::Bits bits = Number::encode(step(row, column));
      std::memcpy(out.at(row, column), &bits, sizeof(bits));
    }
  }
}

}  // namespace gpubench::naive

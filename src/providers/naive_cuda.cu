#include "kernels/quantize/reduce.cuh"
#include "providers/baselines.h"
#include "providers/naive.h"

namespace gpubench {
namespace {

using kernels::divide_up;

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

__global__ void group_scales_kernel(Operands o, Matrix values, std::int64_t per_row) {
  for (std::int64_t index = blockIdx.x; index < o.rows * per_row; index += gridDim.x) {
    const std::int64_t row = index / per_row;
    const std::int64_t group = index % per_row;
    const std::int64_t end = std::min((group + 1) * o.group, o.columns);
    float amax = 0;
#pragma unroll 4
    for (std::int64_t column = group * o.group + threadIdx.x; column < end; column += blockDim.x) {
      amax = fmaxf(amax, fabsf(naive::read<kernels::Fp32>(values, row, column)));
    }
    amax = kernels::block_max(amax);
    if (threadIdx.x == 0) *reinterpret_cast<float*>(o.scales.at(row, group)) = kernels::fp8_scale(amax);
    __syncthreads();
  }
}

struct CudaPasses {
  Stream stream;

  template <class Number, class Step>
  void map(const Matrix& out, std::int64_t rows, std::int64_t columns, const Step& step) const {
    kernels::for_each_tile(rows, columns, kMostElements, 0, [&](const kernels::Tile& tile) {
      const auto count = static_cast<std::uint32_t>(tile.rows * tile.columns);
      map_kernel<Number>
          <<<divide_up(count, kThreads * kPerThread), kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
              out, tile.first_row, tile.first_column, count,
              kernels::Divider(static_cast<std::uint32_t>(tile.columns)), step);
    });
  }

  void group_scales(const Operands& o, const Matrix& values) const {
    const std::int64_t per_row = divide_up(o.columns, o.group);
    const auto warps = static_cast<int>(
        std::min<std::int64_t>(divide_up(std::min(o.group, o.columns), 4 * kernels::kWarp), 16));
    const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(o.rows * per_row, 1 << 15));
    group_scales_kernel<<<blocks, warps * kernels::kWarp, 0, static_cast<cudaStream_t>(stream)>>>(o, values,
                                                                                                  per_row);
  }
};

}  // namespace

Prepared prepare_naive_on_cuda(const Case& problem, Device& device) {
  return naive::prepare<CudaPasses>(problem, device);
}

}  // namespace gpubench

#include "ops/attention/naive.h"

namespace gpubench::attention {
namespace {

using kernels::divide_up;

// The textbook product: tiles in shared memory, and a square of results a thread.
constexpr int kSide = 16;
constexpr int kSquare = 4;
constexpr int kTile = kSide * kSquare;

// Fills tile[depth][across] from a factor whose rows in memory run along one or the other.
__device__ void load_tile(float (&tile)[kSide][kTile + 1], const Operands& o, const Pair& pair,
                          const Factor& factor, bool rows_are_depths, int first_depth, int depths,
                          int first_across, int across) {
#pragma unroll
  for (int at = threadIdx.y * kSide + threadIdx.x; at < kSide * kTile; at += kSide * kSide) {
    const int k = rows_are_depths ? at / kTile : at % kSide;
    const int i = rows_are_depths ? at % kTile : at / kSide;
    const int row = rows_are_depths ? first_depth + k : first_across + i;
    const int column = rows_are_depths ? first_across + i : first_depth + k;
    tile[k][i] =
        first_depth + k < depths && first_across + i < across ? factor.load(o, pair, row, column) : 0;
  }
}

__global__ void multiply_kernel(const __grid_constant__ Operands o, const __grid_constant__ Product product) {
  __shared__ float left[kSide][kTile + 1];
  __shared__ float right[kSide][kTile + 1];
  const Pair pair(o, blockIdx.x);
  const int first_row = blockIdx.y * kTile;
  const int first_column = blockIdx.z * kTile;
  const auto rows = static_cast<int>(pair.length);
  const auto columns = static_cast<int>(product.result.width(o, pair));
  const auto depths = static_cast<int>(product.left.width(o, pair));
  if (first_row >= rows || first_column >= columns) return;

  float sum[kSquare][kSquare] = {};
  for (int depth = 0; depth < depths; depth += kSide) {
    load_tile(left, o, pair, product.left, product.left.transposed, depth, depths, first_row, rows);
    load_tile(right, o, pair, product.right, !product.right.transposed, depth, depths, first_column, columns);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kSide; ++k) {
#pragma unroll
      for (int at = 0; at < kSquare * kSquare; ++at) {
        sum[at / kSquare][at % kSquare] +=
            left[k][at / kSquare * kSide + threadIdx.y] * right[k][at % kSquare * kSide + threadIdx.x];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int at = 0; at < kSquare * kSquare; ++at) {
    const int row = first_row + at / kSquare * kSide + threadIdx.y;
    const int column = first_column + at % kSquare * kSide + threadIdx.x;
    if (row < rows && column < columns)
      product.result.store(o, pair, row, column, product.scale * sum[at / kSquare][at % kSquare]);
  }
}

__global__ void activate_kernel(const __grid_constant__ Activate step) {
  const Pair pair(step.o, blockIdx.x);
  for (std::int64_t query = blockIdx.y; query < pair.length; query += gridDim.y) {
    for (std::int64_t key = threadIdx.x; key < pair.length; key += blockDim.x) step(pair, query, key);
  }
}

struct CudaPasses {
  Stream stream;

  cudaStream_t on() const { return static_cast<cudaStream_t>(stream); }

  void multiply(const Operands& o, const Product& product) const {
    const std::int64_t columns = product.result.scores != nullptr ? o.max_length : o.head_dim;
    const dim3 grid(o.sequences * o.heads, divide_up(o.max_length, kTile), divide_up(columns, kTile));
    multiply_kernel<<<grid, dim3(kSide, kSide), 0, on()>>>(o, product);
  }

  void each_score(const Operands& o, const Activate& step) const {
    activate_kernel<<<dim3(o.sequences * o.heads, std::min<std::int64_t>(o.max_length, 128)), 256, 0, on()>>>(
        step);
  }

  void clear(float* values, std::int64_t count) const {
    cudaMemsetAsync(values, 0, count * sizeof(float), on());
  }
};

}  // namespace

Prepared prepare_naive_on_cuda(const Case& problem, Device& device) {
  return prepare_with<CudaPasses>(problem, device);
}

}  // namespace gpubench::attention

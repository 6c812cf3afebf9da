#include <bit>

#include "kernels/gated/scales.h"
#include "kernels/ops/swish.h"
#include "ops/activation/family.h"
#include "ops/activation/rowwise.cuh"
#include "ops/quantize/family.h"

namespace gpubench::quantize {
namespace {

using activation::kMostThreads;
using activation::Pair;
using activation::store;
using kernels::kWarp;

// A team of `lanes` lanes takes each group in turn; with 0 lanes the whole block does. A team reads its
// group once for the scale and again for the codes.
template <class Number, int kCount>
__global__ void __launch_bounds__(kMostThreads) rowwise_fp8_kernel(Operands o, int lanes) {
  const std::int64_t row = blockIdx.x;
  const int team = lanes > 0 ? lanes : static_cast<int>(blockDim.x);
  const std::int64_t width = o.group > 0 ? o.group : o.columns;
  for (std::int64_t round = 0; round * width < o.columns; round += blockDim.x / team) {
    const std::int64_t group = round + threadIdx.x / team;
    const std::int64_t end = std::min((group + 1) * width, o.columns);
    const auto for_each_pack = [&](const auto& use) {
      for (std::int64_t column = group * width + threadIdx.x % team * kCount; column < end;
           column += team * kCount) {
        Pair<Number, kernels::Feed::apart, kCount> x;
        x.read(o.gate, o.up, row, column);
#pragma unroll
        for (int i = 0; i < kCount; ++i) x.gate(i) = kernels::ops::Silu::library(x.gate(i), {}) * x.up(i);
        use(column, x.values);
      }
    };
    float scale = 0;
    if (o.group > 0) {
      for_each_pack([&](std::int64_t, const float* y) {
        for (int i = 0; i < kCount; ++i) scale = fmaxf(scale, fabsf(y[i]));
      });
      scale = lanes > 0 ? kernels::lanes_max(scale, lanes) : kernels::block_max(scale);
      scale = fmaxf(scale * (1 / kernels::E4m3::kLargest), kernels::kLeastFp8Scale);
      if (threadIdx.x % team == 0 && group * width < end)
        *reinterpret_cast<float*>(o.scales.at(row, group)) = scale;
      if (lanes == 0) __syncthreads();
    } else {
      scale = *reinterpret_cast<const float*>(o.scales.data);
    }
    const float inverse = 1 / scale;
    for_each_pack([&](std::int64_t column, float* y) {
      for (int i = 0; i < kCount; ++i) y[i] *= inverse;
      store<kernels::E4m3, kCount>(o.out.at(row, column), y);
    });
  }
}

template <class Number>
void run_rowwise(const Operands& o, cudaStream_t stream) {
  const int count = activation::allows_packs(o, 8) && o.group % 8 == 0 ? 8 : 1;
  const bool small_groups = o.group > 0 && o.group <= 8 * kWarp;
  const int lanes =
      small_groups ? std::min<int>(std::bit_ceil(static_cast<unsigned>(o.group / count)), kWarp) : 0;
  auto* kernel = count == 8 ? rowwise_fp8_kernel<Number, 8> : rowwise_fp8_kernel<Number, 1>;
  kernel<<<static_cast<unsigned>(o.rows), activation::threads_for(o.columns / count), 0, stream>>>(o, lanes);
}

}  // namespace

Prepared prepare_rowwise(const Problem& problem, Device& /*device*/) {
  if (problem.shape[0] > INT32_MAX) return Unsupported{activation::kTooManyRows};
  if (activation::activation_of(problem) != kernels::Activation::silu_and_mul)
    return Unsupported{"it quantises only silu_and_mul"};
  if (!Storage(problem).is_plain_fp8()) return Unsupported{kOnlyPlainFp8};
  if (!activation::RoutedRows(problem).is_plain()) return Unsupported{activation::kNoRouting};
  auto* run = problem.dtype == DType::bf16 ? run_rowwise<kernels::Bf16> : run_rowwise<kernels::Fp16>;
  return Launcher{[run, point = Case(problem)](const Tensors& tensors, Stream stream) {
    run(operands_of(point, tensors), static_cast<cudaStream_t>(stream));
  }};
}

}  // namespace gpubench::quantize

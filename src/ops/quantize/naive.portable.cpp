#include "ops/activation/naive.h"
#include "kernels/ops/swish.h"
#include "kernels/quantize/groups.h"
#include "ops/quantize/family.h"

#ifdef __CUDACC__
#include "kernels/quantize/reduce.cuh"
#endif

namespace gpubench::quantize {
namespace {

using naive::read;

struct Divide {
  Matrix values;
  Matrix scales;
  std::int64_t group;

  GPUBENCH_INLINE float operator()(std::int64_t row, std::int64_t column) const {
    const float scale =
        group > 0 ? read<kernels::Fp32>(scales, row, column / group) : read<kernels::Fp32>(scales, 0, 0);
    return read<kernels::Fp32>(values, row, column) / scale;
  }
};

GPUBENCH_INLINE float scale_for(const Operands& o, float amax) {
  const float scale = kernels::fp8_scale(amax);
  // Adding a full mantissa carries into the exponent, unless the mantissa is empty.
  const std::uint32_t rounded_up = (kernels::bits_as<std::uint32_t>(scale) + 0x7FFFFF) & 0x7F800000;
  return o.power_of_two ? kernels::bits_as<float>(rounded_up) : scale;
}

#ifdef __CUDACC__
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
    if (threadIdx.x == 0) *reinterpret_cast<float*>(o.scales.at(row, group)) = scale_for(o, amax);
    __syncthreads();
  }
}
#endif

// Sets the scale of each group of an fp32 matrix.
void group_scales([[maybe_unused]] Stream stream, const Operands& o, const Matrix& values) {
  const std::int64_t per_row = kernels::divide_up(o.columns, o.group);
#ifdef __CUDACC__
  if (stream != nullptr) {
    const auto warps = static_cast<int>(
        std::min<std::int64_t>(kernels::divide_up(std::min(o.group, o.columns), 4 * kernels::kWarp), 16));
    const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(o.rows * per_row, 1 << 15));
    group_scales_kernel<<<blocks, warps * kernels::kWarp, 0, static_cast<cudaStream_t>(stream)>>>(o, values,
                                                                                                  per_row);
    return;
  }
#endif
  for (std::int64_t index = 0; index < o.rows * per_row; ++index) {
    const std::int64_t row = index / per_row;
    const std::int64_t first = index % per_row * o.group;
    float amax = 0;
    for (std::int64_t column = first; column < std::min(first + o.group, o.columns); ++column)
      amax = fmaxf(amax, fabsf(read<kernels::Fp32>(values, row, column)));
    *reinterpret_cast<float*>(o.scales.at(row, index % per_row)) = scale_for(o, amax);
  }
}

template <class Number>
void run_naive(Stream stream, const Operands& o, const Matrix& temporary) {
  using kernels::Fp32;
  using Activate = activation::Activate<kernels::ops::Silu, Number, false>;
  using Multiply = activation::Multiply<kernels::PlainMultiplier, Fp32, Number, activation::Part::out>;
  naive::map<Fp32>(stream, temporary, o.rows, o.columns, Activate{o.gate});
  naive::map<Fp32>(stream, temporary, o.rows, o.columns, Multiply{temporary, o.up});
  if (o.group > 0) group_scales(stream, o, temporary);
  naive::map<kernels::E4m3>(stream, o.out, o.rows, o.columns, Divide{temporary, o.scales, o.group});
}

}  // namespace

Prepared prepare_naive(const Problem& problem, Device& device) {
  auto* run = problem.dtype == DType::bf16 ? run_naive<kernels::Bf16> : run_naive<kernels::Fp16>;
  return Launcher{[run, scratch = naive::Scratch(device, problem.shape, DType::fp32), point = Case(problem)](
                      const Tensors& tensors, Stream stream) {
    run(stream, operands_of(point, tensors), scratch.matrix);
  }};
}

}  // namespace gpubench::quantize

// The `naive` and `rowwise` providers of the quantised ops.

#include <bit>

#include "kernels/grouped/calls.h"
#include "kernels/op_list.h"
#include "ops/activation/baselines.h"
#include "ops/quantize/family.h"

namespace gpubench::quantize {
namespace {

using kernels::Fp32;
using naive::read;

struct Magnitude {
  Matrix values;

  GPUBENCH_INLINE float operator()(std::int64_t row, std::int64_t column) const {
    return fabsf(read<Fp32>(values, row, column));
  }
};

// Stores a group's scale, and keeps the factor that its codes need.
struct SetScale {
  kernels::ScaleRule rule;
  kernels::ScaleMap scales;
  Matrix factors;

  GPUBENCH_INLINE void operator()(std::int64_t row, std::int64_t group, float amax) const {
    const kernels::Scale scale = rule.of(amax, rule.load_given());
    scales.store(static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(group), scale.stored);
    *reinterpret_cast<float*>(factors.at(row, group)) = scale.factor;
  }
};

// The byte at a column of the output.
struct Encode {
  Matrix values;
  Matrix factors;
  const float* given;
  std::int64_t group;
  std::int64_t columns;
  kernels::Code code;

  GPUBENCH_INLINE std::uint8_t operator()(std::int64_t row, std::int64_t byte) const {
    const std::int64_t column = code == kernels::Code::e2m1 ? 2 * byte : byte;
    const float factor = group > 0 ? read<Fp32>(factors, row, column / group) : 1 / *given;
    float y[8] = {read<Fp32>(values, row, column)};
    if (code == kernels::Code::e4m3) return kernels::E4m3::encode(y[0] * factor);
    if (code == kernels::Code::int8) return kernels::Int8::encode(y[0] * factor);
    if (column + 1 < columns) y[1] = read<Fp32>(values, row, column + 1);
    return static_cast<std::uint8_t>(kernels::E2m1::encode_scaled(y, factor));
  }
};

template <class Math, class Multiplier, class Number>
void compute_in_fp32(Stream stream, const activation::Operands& o, const Matrix& y, kernels::Parameters p) {
  using Multiply = activation::Multiply<Multiplier, Fp32, Number, activation::Part::out>;
  naive::map<Fp32>(stream, y, o.rows, o.columns, activation::Activate<Math, Number, false>{o.gate, {}, p});
  naive::map<Fp32>(stream, y, o.rows, o.columns, Multiply{y, o.up, {}, p});
  if (o.weight.data != nullptr)
    naive::map<Fp32>(stream, y, o.rows, o.columns, activation::Weigh<Fp32>{y, o.weight});
}

}  // namespace

Prepared prepare_naive(const Problem& problem, Device& device) {
  void (*compute)(Stream, const activation::Operands&, const Matrix&, kernels::Parameters) = nullptr;
  kernels::visit_op(activation::activation_of(problem), [&]<class Op>(Op) {
    if constexpr (Op::kForm != kernels::Form::unary) {
      kernels::visit_16_bit(problem.dtype, [&]<class Number>(Number) {
        compute = compute_in_fp32<typename Op::Math, typename Op::Multiplier, Number>;
      });
    }
  });
  const activation::RoutedRows rows(problem);
  const Storage storage(problem);
  if (rows.stored > INT32_MAX || storage.groups >= 1 << 30)
    return Unsupported{"it has too many rows or groups"};
  return Launcher{[compute, rows, storage, point = Case(problem), form = activation::form_of(problem),
                   p = activation::parameters_of(problem),
                   y = naive::Scratch(device, {rows.stored, problem.shape[1]}, DType::fp32),
                   factors = naive::Scratch(device, {rows.stored, std::max<std::int64_t>(storage.groups, 1)},
                                            DType::fp32)](const Tensors& tensors, Stream stream) {
    const activation::Operands o = activation::operands_of(point, form, tensors);
    const kernels::Quantization how = storage.for_library(tensors);
    compute(stream, o, y.matrix, p);
    if (how.group > 0) {
      const kernels::ScaleMap scales =
          kernels::scale_map({point.dtype, o.rows, o.columns}, rows.without_pointers(), how, {});
      naive::reduce<naive::Reduction::largest>(stream, o.rows, o.columns, how.group, Magnitude{y.matrix},
                                               SetScale{kernels::scale_rule(how), scales, factors.matrix});
    }
    naive::map<naive::IntegerFormat<std::uint8_t>>(
        stream, o.out, o.rows, tensors.outputs[0].columns(),
        Encode{y.matrix, factors.matrix, how.given, how.group, o.columns, kernels::code_of(how.format)});
  }};
}

#ifdef __CUDACC__
namespace {

using activation::kMostThreads;
using activation::Pair;
using activation::store;
using kernels::kWarp;

// `lanes` lanes take one group after another; with 0 lanes the whole block does. They read a group once for
// the scale and again for the codes.
template <class Number, int kCount>
__global__ void __launch_bounds__(kMostThreads) rowwise_fp8_kernel(Operands o, int lanes) {
  const std::int64_t row = blockIdx.x;
  const int threads = lanes > 0 ? lanes : static_cast<int>(blockDim.x);
  const std::int64_t width = o.group > 0 ? o.group : o.columns;
  for (std::int64_t first_group = 0; first_group * width < o.columns; first_group += blockDim.x / threads) {
    const std::int64_t group = first_group + threadIdx.x / threads;
    const std::int64_t end = std::min((group + 1) * width, o.columns);
    const auto for_each_pack = [&](const auto& use) {
      for (std::int64_t column = group * width + threadIdx.x % threads * kCount; column < end;
           column += threads * kCount) {
        Pair<Number, kernels::InputLayout::split, kCount> x;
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
      if (threadIdx.x % threads == 0 && group * width < end)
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
#endif

}  // namespace gpubench::quantize

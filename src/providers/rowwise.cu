// The usual serving kernel: a block a row, 16-byte loads where the tensors allow them, library maths.

#include "kernels/op_list.h"
#include "kernels/quantize/groups.h"
#include "kernels/quantize/reduce.cuh"
#include "ops/families.h"
#include "ops/operands.h"
#include "providers/baselines.h"

namespace gpubench {
namespace {

using kernels::divide_up;
using kernels::kBytesOf;
using kernels::kWarp;
using kernels::Parameters;

constexpr int kMostThreads = 1024;

template <class Number, int kCount>
struct alignas(kCount* kBytesOf<Number>) Pack {
  typename Number::Bits bits[kCount];
};

template <class Number, int kCount>
__device__ void load(const char* from, float* values) {
  const auto pack = *reinterpret_cast<const Pack<Number, kCount>*>(from);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = Number::decode(pack.bits[i]);
}

template <class Number, int kCount>
__device__ void store(char* to, const float* values) {
  Pack<Number, kCount> pack;
#pragma unroll
  for (int i = 0; i < kCount; ++i) pack.bits[i] = Number::encode(values[i]);
  *reinterpret_cast<Pack<Number, kCount>*>(to) = pack;
}

// kCount columns of gate and up, or of their gradients, in the order that they have in memory.
template <class Number, kernels::Feed kFeed, int kCount>
struct Pair {
  static constexpr bool kInterleaved = kFeed == kernels::Feed::interleaved;
  float values[2 * kCount];

  __device__ float& gate(int i) { return values[kInterleaved ? 2 * i : i]; }
  __device__ float& up(int i) { return values[kInterleaved ? 2 * i + 1 : kCount + i]; }

  __device__ void read(const Matrix& gates, const Matrix& ups, std::int64_t row, std::int64_t column) {
    const char* first = gates.at(row, column);
    load<Number, kCount>(first, values);
    if constexpr (kFeed != kernels::Feed::unary) {
      load<Number, kCount>(kInterleaved ? first + kCount * kBytesOf<Number> : ups.at(row, column),
                           &values[kCount]);
    }
  }

  __device__ void write(const Matrix& gates, const Matrix& ups, std::int64_t row, std::int64_t column) const {
    char* first = gates.at(row, column);
    store<Number, kCount>(first, values);
    if constexpr (kFeed != kernels::Feed::unary) {
      store<Number, kCount>(kInterleaved ? first + kCount * kBytesOf<Number> : ups.at(row, column),
                            &values[kCount]);
    }
  }
};

template <class Math, class Multiplier, class Number, kernels::Feed kFeed, int kCount, bool kBackward>
__global__ void __launch_bounds__(kMostThreads) rowwise_kernel(Operands o, Parameters p) {
  constexpr bool kGated = kFeed != kernels::Feed::unary;
  const std::int64_t row = blockIdx.x;
#pragma unroll 1
  for (std::int64_t column = threadIdx.x * kCount; column < o.columns; column += blockDim.x * kCount) {
    Pair<Number, kFeed, kCount> x;
    float y[kCount];
    x.read(o.gate, o.up, row, column);
    if constexpr (kBackward) load<Number, kCount>(o.dy.at(row, column), y);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float multiplier = kGated ? Multiplier::value(x.up(i), p) : 1;
      if constexpr (kBackward) {
        if constexpr (kGated) x.up(i) = y[i] * Multiplier::slope(x.up(i), p) * Math::library(x.gate(i), p);
        x.gate(i) = y[i] * Math::library_slope(x.gate(i), p) * multiplier;
      } else {
        y[i] = Math::library(x.gate(i), p) * multiplier;
      }
    }
    kBackward ? x.write(o.dgate, o.dup, row, column) : store<Number, kCount>(o.out.at(row, column), y);
  }
}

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
      scale = kernels::fp8_scale(lanes > 0 ? kernels::lanes_max(scale, lanes) : kernels::block_max(scale));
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

template <class Integer>
__global__ void clamp_kernel(const Integer* x, Integer* out, std::int64_t count) {
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) out[index] = kernels::previous_position(x[index]);
}

bool allows_packs(const Operands& o, int count) {
  const auto aligned = [&](const Matrix& matrix) {
    const int bytes = count * size_of(matrix.dtype);
    return matrix.data == nullptr ||
           (kernels::misalignment<16>(matrix.data) % bytes == 0 && matrix.row_bytes % bytes == 0);
  };
  const bool interleaved = o.gate.column_bytes != size_of(o.gate.dtype);
  return o.columns % count == 0 && o.group % count == 0 && aligned(o.gate) && aligned(o.dy) &&
         aligned(o.out) && aligned(o.dgate) && (interleaved || (aligned(o.up) && aligned(o.dup)));
}

int threads_for(std::int64_t packs) {
  return static_cast<int>(std::min<std::int64_t>(divide_up(packs, kWarp) * kWarp, kMostThreads));
}

template <class Math, class Multiplier, class Number, kernels::Feed kFeed>
void run_activation(const Operands& o, Parameters p, cudaStream_t stream) {
  const auto launch = [&](auto count) {
    const auto rows = static_cast<unsigned>(o.rows);
    const int threads = threads_for(o.columns / count);
    if (o.out.data != nullptr)
      rowwise_kernel<Math, Multiplier, Number, kFeed, count, false><<<rows, threads, 0, stream>>>(o, p);
    if (o.dy.data != nullptr)
      rowwise_kernel<Math, Multiplier, Number, kFeed, count, true><<<rows, threads, 0, stream>>>(o, p);
  };
  constexpr int kPerVector = 16 / kBytesOf<Number>;
  allows_packs(o, kPerVector) ? launch(std::integral_constant<int, kPerVector>{})
                              : launch(std::integral_constant<int, 1>{});
}

template <class Number>
void run_fp8(const Operands& o, Parameters /*p*/, cudaStream_t stream) {
  const int count = allows_packs(o, 8) ? 8 : 1;
  const bool small_groups = o.group > 0 && o.group <= 8 * kWarp;
  const int lanes =
      small_groups ? std::min<int>(std::bit_ceil(static_cast<unsigned>(o.group / count)), kWarp) : 0;
  auto* kernel = count == 8 ? rowwise_fp8_kernel<Number, 8> : rowwise_fp8_kernel<Number, 1>;
  kernel<<<static_cast<unsigned>(o.rows), threads_for(o.columns / count), 0, stream>>>(o, lanes);
}

template <class Integer>
void run_clamp(const Tensors& tensors, Stream stream) {
  const std::int64_t count = tensors.inputs[0].elements();
  clamp_kernel<<<static_cast<unsigned>(divide_up(count, 256)), 256, 0, static_cast<cudaStream_t>(stream)>>>(
      static_cast<const Integer*>(tensors.inputs[0].data), static_cast<Integer*>(tensors.outputs[0].data),
      count);
}

}  // namespace

Prepared prepare_rowwise(const Case& problem, Device& /*device*/) {
  if (problem.op == kClampOp)
    return Launcher{problem.dtype == DType::int32 ? run_clamp<std::int32_t> : run_clamp<std::int64_t>};
  if (problem.shape[0] > INT32_MAX) return Unsupported{"a grid has fewer blocks than this case has rows"};
  void (*run)(const Operands&, Parameters, cudaStream_t) = nullptr;
  if (const auto activation = activation_of(problem)) {
    kernels::visit_op(*activation, [&]<class Op>(Op) {
      kernels::visit_float(problem.dtype, [&]<class Number>(Number) {
        using kernels::Feed;
        using Math = typename Op::Math;
        using Multiplier = typename Op::Multiplier;
        run = run_activation < Math, Multiplier, Number,
        Op::kForm == kernels::Form::unary ? Feed::unary : Feed::apart > ;
        if constexpr (Op::kForm == kernels::Form::interleaved) {
          if (problem.layout == Layout::packed)
            run = run_activation<Math, Multiplier, Number, Feed::interleaved>;
        }
      });
    });
  } else {
    kernels::visit_16_bit(problem.dtype, [&]<class Number>(Number) { run = run_fp8<Number>; });
  }
  return Launcher{[run, find = OperandFinder(problem), p = parameters_of(problem)](const Tensors& tensors,
                                                                                   Stream stream) {
    run(find(tensors), p, static_cast<cudaStream_t>(stream));
  }};
}

}  // namespace gpubench

#include "kernels/op_list.h"
#include "ops/activation/family.h"
#include "ops/activation/rowwise.cuh"

namespace gpubench::activation {
namespace {

using kernels::Parameters;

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
      const float multiplier = kGated ? Multiplier::library(x.up(i), p) : 1;
      if constexpr (kBackward) {
        if constexpr (kGated)
          x.up(i) = y[i] * Multiplier::library_slope(x.up(i), p) * Math::library(x.gate(i), p);
        x.gate(i) = y[i] * Math::library_slope(x.gate(i), p) * multiplier;
      } else {
        y[i] = Math::library(x.gate(i), p) * multiplier;
      }
    }
    kBackward ? x.write(o.dgate, o.dup, row, column) : store<Number, kCount>(o.out.at(row, column), y);
  }
}

template <class Math, class Multiplier, class Number, kernels::Feed kFeed>
void run_rowwise(const Operands& o, Parameters p, cudaStream_t stream) {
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

}  // namespace

Prepared prepare_rowwise(const Problem& problem, Device& /*device*/) {
  if (problem.shape[0] > INT32_MAX) return Unsupported{kTooManyRows};
  if (!RoutedRows(problem).is_plain()) return Unsupported{kNoRouting};
  void (*run)(const Operands&, Parameters, cudaStream_t) = nullptr;
  kernels::visit_op(activation_of(problem), [&]<class Op>(Op) {
    kernels::visit_float(problem.dtype, [&]<class Number>(Number) {
      using kernels::Feed;
      using Math = typename Op::Math;
      using Multiplier = typename Op::Multiplier;
      constexpr Feed kFeed = Op::kForm == kernels::Form::unary ? Feed::unary : Feed::apart;
      run = run_rowwise<Math, Multiplier, Number, kFeed>;
      if constexpr (Op::kForm == kernels::Form::interleaved) {
        if (problem.layout == Layout::packed) run = run_rowwise<Math, Multiplier, Number, Feed::interleaved>;
      }
    });
  });
  return Launcher{[run, point = Case(problem), form = form_of(problem), p = parameters_of(problem)](
                      const Tensors& tensors, Stream stream) {
    run(operands_of(point, form, tensors), p, static_cast<cudaStream_t>(stream));
  }};
}

}  // namespace gpubench::activation

#pragma once

// The op as eager PyTorch runs it: one pass over memory for each step, with temporaries in between.
// A Passes type runs the steps on its device:
//   map<Number>(out, rows, columns, step)   out[row, column] = step(row, column)
//   group_scales(operands, values)          the fp8 scale of each group of an fp32 matrix

#include "core/provider.h"
#include "kernels/op_list.h"
#include "kernels/quantize/groups.h"
#include "ops/families.h"
#include "ops/operands.h"

namespace gpubench::naive {

using kernels::Parameters;

template <class Number>
GPUBENCH_INLINE float read(const Matrix& matrix, std::int64_t row, std::int64_t column) {
  return Number::decode(kernels::load_piece<typename Number::Bits>(matrix.at(row, column)));
}

// Lets map() store integers.
template <class Integer>
struct Whole {
  using Bits = Integer;
  static GPUBENCH_INLINE Bits encode(Integer value) { return value; }
};

template <class Math, class Number, bool kSlope>
struct Activate {
  Matrix x;
  Matrix dy;  // if it is there, it multiplies the slope
  Parameters p;

  GPUBENCH_INLINE float operator()(std::int64_t row, std::int64_t column) const {
    const float value = read<Number>(x, row, column);
    if constexpr (kSlope)
      return Math::library_slope(value, p) * (dy.data != nullptr ? read<Number>(dy, row, column) : 1);
    return Math::library(value, p);
  }
};

enum class Product { out, dgate, dup };

template <class Multiplier, class Temporary, class Number, Product kProduct>
struct Multiply {
  Matrix factor;
  Matrix up;
  Matrix dy;
  Parameters p;

  GPUBENCH_INLINE float operator()(std::int64_t row, std::int64_t column) const {
    float value = read<Temporary>(factor, row, column);
    if constexpr (kProduct != Product::out) value *= read<Number>(dy, row, column);
    const float other = read<Number>(up, row, column);
    return value * (kProduct == Product::dup ? Multiplier::slope(other, p) : Multiplier::value(other, p));
  }
};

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

// One of clamp(x, min=1) and x − 1. In that order the most negative value cannot wrap.
template <class Integer, bool kSubtract>
struct ClampStep {
  Matrix x;

  GPUBENCH_INLINE Integer operator()(std::int64_t row, std::int64_t column) const {
    const auto value = kernels::load_piece<Integer>(x.at(row, column));
    return kSubtract ? value - 1 : value < 1 ? 1 : value;
  }
};

struct Scratch {
  Buffer buffer;
  Matrix matrix;

  Scratch(Device& device, const Shape& shape, DType dtype) {
    const std::int64_t row_bytes = shape.back() * size_of(dtype);
    buffer = device.allocate((shape.size() > 1 ? shape[0] : 1) * row_bytes);
    matrix = {reinterpret_cast<char*>(buffer.get()), row_bytes, size_of(dtype), dtype};
  }
};

template <class Passes, class Math, class Multiplier, class Number>
void run_activation(const Passes& passes, const Operands& o, const Matrix& temporary, Parameters p) {
  const auto map = [&](const Matrix& out, const auto& step) {
    passes.template map<Number>(out, o.rows, o.columns, step);
  };
  if (o.up.data == nullptr) {
    if (o.out.data != nullptr) map(o.out, Activate<Math, Number, false>{o.gate, {}, p});
    if (o.dy.data != nullptr) map(o.dgate, Activate<Math, Number, true>{o.gate, o.dy, p});
    return;
  }
  map(temporary, Activate<Math, Number, false>{o.gate, {}, p});
  if (o.out.data != nullptr)
    map(o.out, Multiply<Multiplier, Number, Number, Product::out>{temporary, o.up, {}, p});
  if (o.dy.data == nullptr) return;
  map(o.dup, Multiply<Multiplier, Number, Number, Product::dup>{temporary, o.up, o.dy, p});
  map(temporary, Activate<Math, Number, true>{o.gate, {}, p});
  map(o.dgate, Multiply<Multiplier, Number, Number, Product::dgate>{temporary, o.up, o.dy, p});
}

template <class Passes, class Number>
void run_fp8(const Passes& passes, const Operands& o, const Matrix& temporary, Parameters p) {
  using kernels::Fp32;
  passes.template map<Fp32>(temporary, o.rows, o.columns,
                            Activate<kernels::ops::Silu, Number, false>{o.gate, {}, p});
  passes.template map<Fp32>(
      temporary, o.rows, o.columns,
      Multiply<kernels::PlainMultiplier, Fp32, Number, Product::out>{temporary, o.up, {}, p});
  if (o.group > 0) passes.group_scales(o, temporary);
  passes.template map<kernels::E4m3>(o.out, o.rows, o.columns, Divide{temporary, o.scales, o.group});
}

template <class Passes, class Integer>
Launcher prepare_clamp(const Case& problem, Device& device) {
  return {[scratch = Scratch(device, problem.shape, problem.dtype), count = problem.shape[0]](
              const Tensors& tensors, Stream stream) {
    const Passes passes{stream};
    passes.template map<Whole<Integer>>(scratch.matrix, 1, count,
                                        ClampStep<Integer, false>{matrix_of(tensors.inputs[0])});
    passes.template map<Whole<Integer>>(matrix_of(tensors.outputs[0]), 1, count,
                                        ClampStep<Integer, true>{scratch.matrix});
  }};
}

template <class Passes>
Prepared prepare(const Case& problem, Device& device) {
  if (problem.op == kClampOp) {
    return problem.dtype == DType::int32 ? prepare_clamp<Passes, std::int32_t>(problem, device)
                                         : prepare_clamp<Passes, std::int64_t>(problem, device);
  }
  void (*run)(const Passes&, const Operands&, const Matrix&, Parameters) = nullptr;
  bool unary = false;
  const auto activation = activation_of(problem);
  if (activation) {
    kernels::visit_op(*activation, [&]<class Op>(Op) {
      unary = Op::kForm == kernels::Form::unary;
      kernels::visit_float(problem.dtype, [&]<class Number>(Number) {
        run = run_activation<Passes, typename Op::Math, typename Op::Multiplier, Number>;
      });
    });
  } else {
    kernels::visit_16_bit(problem.dtype, [&]<class Number>(Number) { run = run_fp8<Passes, Number>; });
  }
  const Scratch scratch(device, unary ? Shape{1} : problem.shape, activation ? problem.dtype : DType::fp32);
  return Launcher{
      [run, scratch, find = OperandFinder(problem), p = parameters_of(problem)](
          const Tensors& tensors, Stream stream) { run(Passes{stream}, find(tensors), scratch.matrix, p); }};
}

}  // namespace gpubench::naive

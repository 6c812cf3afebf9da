#pragma once

// A pass is the arithmetic of one item: a vector of each input in, a vector of each output out.

#include <algorithm>

#include "kernels/elementwise/shape.h"
#include "kernels/math/activation.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// The operands of an item, or their gradients, as an array of floats.
template <class Number, Feed kFeed, bool kBackward, int kVector>
struct ActivationValues : PassShape<kBytesOf<Number>, kFeed, kBackward, kVector> {
  using Shape = PassShape<kBytesOf<Number>, kFeed, kBackward, kVector>;
  static constexpr int kValues = 2 * Shape::kColumns;
  static constexpr int kPerVector = kVector / kBytesOf<Number>;
  static GPUBENCH_INLINE constexpr int gate_at(int column) {
    return kFeed == Feed::interleaved ? 2 * column : column;
  }
  static GPUBENCH_INLINE constexpr int up_at(int column) {
    return kFeed == Feed::interleaved ? 2 * column + 1 : Shape::kColumns + column;
  }

  static GPUBENCH_INLINE void decode_operands(const Vector* in, float* values) {
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kOperands; ++i) decode_vector<Number, kVector>(in[i], &values[i * kPerVector]);
  }
};

template <class Math, class Multiplier, class Number, Feed kFeed, int kVector = 16>
struct ForwardPass : ActivationValues<Number, kFeed, false, kVector> {
  using Values = ActivationValues<Number, kFeed, false, kVector>;
  using Shape = typename Values::Shape;
  template <int kBytes>
  using Narrow = ForwardPass<Math, Multiplier, Number, kFeed, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void compute(const Vector* in, float* y, Parameters p) {
    float x[Values::kValues];
    Values::decode_operands(in, x);
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kColumns; ++i) {
      const float gate = x[Values::gate_at(i)];
      if constexpr (kFeed == Feed::unary) {
        y[i] = Math::template tuned<Number>(gate, p);
      } else {
        y[i] = gated_value<Math, Multiplier, Number>(gate, x[Values::up_at(i)], p);
      }
    }
  }

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters p) {
    float y[Shape::kColumns];
    compute(in, y, p);
    out[0] = encode_vector<Number, Shape::kPlainBytes>(y);
  }
};

// Its last input is dy.
template <class Math, class Multiplier, class Number, Feed kFeed, int kVector = 16>
struct BackwardPass : ActivationValues<Number, kFeed, true, kVector> {
  using Values = ActivationValues<Number, kFeed, true, kVector>;
  using Shape = typename Values::Shape;
  template <int kBytes>
  using Narrow = BackwardPass<Math, Multiplier, Number, kFeed, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters p) {
    float x[Values::kValues];
    float dy[Shape::kColumns];
    float dx[Values::kValues];
    Values::decode_operands(in, x);
    decode_vector<Number, Shape::kPlainBytes>(in[Shape::kOperands], dy);
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kColumns; ++i) {
      const ValueAndSlope activation = Math::tuned_with_slope(x[Values::gate_at(i)], p);
      // The slope is near 1 at most, so with it first the product overflows only if the result does.
      dx[Values::gate_at(i)] = dy[i] * activation.slope;
      if constexpr (kFeed != Feed::unary) {
        const ValueAndSlope multiplier = Multiplier::tuned_with_slope(x[Values::up_at(i)], p);
        dx[Values::gate_at(i)] *= multiplier.value;
        dx[Values::up_at(i)] = dy[i] * multiplier.slope * activation.value;
      }
    }
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kOutputs; ++i)
      out[i] = encode_vector<Number, kVector>(&dx[i * Values::kPerVector]);
  }
};

// Comparing first keeps the most negative value from wrapping.
template <class Integer>
GPUBENCH_INLINE Integer previous_position(Integer x) {
  return x > 0 ? x - 1 : 0;
}

template <class Integer, int kVector = 16>
struct ClampPositionPass {
  using Shape = PassShape<sizeof(Integer), Feed::unary, false, kVector>;
  template <int kBytes>
  using Narrow = ClampPositionPass<Integer, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters /*p*/) {
    struct Positions {
      Integer value[16 / sizeof(Integer)];
    };
    auto positions = bits_as<Positions>(in[0]);
    GPUBENCH_UNROLL
    for (Integer& position : positions.value) position = previous_position(position);
    out[0] = bits_as<Vector>(positions);
  }
};

}  // namespace gpubench::kernels

#pragma once

// A pass is the arithmetic of one item: a vector of each input in, a vector of each output out.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/math/activation.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// How the operands reach a pass: one matrix, two matrices, or one with gate and up in alternate columns.
enum class Feed { unary, apart, interleaved };

template <class Number, Feed kFeed, bool kBackward, int kVector>
struct ActivationShape {
  using Piece = typename Number::Bits;
  static constexpr int kElementBytes = kBytesOf<Number>;
  static constexpr int kOperands = kFeed == Feed::apart ? 2 : 1;
  static constexpr int kInputs = kOperands + (kBackward ? 1 : 0);
  static constexpr int kOutputs = kBackward ? kOperands : 1;

  // The interleaved matrix moves a whole vector an item and the others half of one, so every access stays
  // coalesced.
  static constexpr int kPlainBytes = kFeed == Feed::interleaved ? kVector / 2 : kVector;
  static constexpr int kLeastVector =
      kFeed == Feed::interleaved ? 8 : 4;  // so that no matrix moves under a word
  static constexpr int kColumns = kPlainBytes / kElementBytes;
  static GPUBENCH_INLINE constexpr int input_bytes(int input) { return input == 0 ? kVector : kPlainBytes; }
  static GPUBENCH_INLINE constexpr int output_bytes(int /*output*/) {
    return kBackward ? kVector : kPlainBytes;
  }

  // The operands of an item, or their gradients, are an array of this many floats.
  static constexpr int kValues = 2 * kColumns;
  static constexpr int kPerVector = kVector / kElementBytes;
  static GPUBENCH_INLINE constexpr int gate_at(int column) {
    return kFeed == Feed::interleaved ? 2 * column : column;
  }
  static GPUBENCH_INLINE constexpr int up_at(int column) {
    return kFeed == Feed::interleaved ? 2 * column + 1 : kColumns + column;
  }

  static GPUBENCH_INLINE void decode_operands(const Vector* in, float* values) {
    GPUBENCH_UNROLL
    for (int i = 0; i < kOperands; ++i) decode_vector<Number, kVector>(in[i], &values[i * kPerVector]);
  }
};

template <class Math, class Multiplier, class Number, Feed kFeed, int kVector = 16>
struct ForwardPass : ActivationShape<Number, kFeed, false, kVector> {
  using Shape = ActivationShape<Number, kFeed, false, kVector>;
  template <int kBytes>
  using Narrow = ForwardPass<Math, Multiplier, Number, kFeed, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void compute(const Vector* in, float* y, Parameters p) {
    float x[Shape::kValues];
    Shape::decode_operands(in, x);
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kColumns; ++i) {
      y[i] = Math::template tuned<Number>(x[Shape::gate_at(i)], p);
      if constexpr (kFeed != Feed::unary) y[i] *= Multiplier::value(x[Shape::up_at(i)], p);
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
struct BackwardPass : ActivationShape<Number, kFeed, true, kVector> {
  using Shape = ActivationShape<Number, kFeed, true, kVector>;
  template <int kBytes>
  using Narrow = BackwardPass<Math, Multiplier, Number, kFeed, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters p) {
    float x[Shape::kValues];
    float dy[Shape::kColumns];
    float dx[Shape::kValues];
    Shape::decode_operands(in, x);
    decode_vector<Number, Shape::kPlainBytes>(in[Shape::kOperands], dy);
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kColumns; ++i) {
      const ValueAndSlope activation = Math::tuned_with_slope(x[Shape::gate_at(i)], p);
      // The slope is near 1 at most, so with it first the product overflows only if the result does.
      dx[Shape::gate_at(i)] = dy[i] * activation.slope;
      if constexpr (kFeed != Feed::unary) {
        const float up = x[Shape::up_at(i)];
        dx[Shape::gate_at(i)] *= Multiplier::value(up, p);
        dx[Shape::up_at(i)] = dy[i] * Multiplier::slope(up, p) * activation.value;
      }
    }
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kOutputs; ++i)
      out[i] = encode_vector<Number, kVector>(&dx[i * Shape::kPerVector]);
  }
};

// Comparing first keeps the most negative value from wrapping.
template <class Integer>
GPUBENCH_INLINE Integer previous_position(Integer x) {
  return x > 0 ? x - 1 : 0;
}

template <class Integer, int kVector = 16>
struct ClampPositionPass {
  template <int kBytes>
  using Narrow = ClampPositionPass<Integer, std::max<int>(kBytes, sizeof(Integer))>;
  using Piece = std::uint32_t;
  static constexpr int kElementBytes = sizeof(Integer);
  static constexpr int kInputs = 1;
  static constexpr int kOutputs = 1;
  static constexpr int kColumns = kVector / kElementBytes;
  static GPUBENCH_INLINE constexpr int input_bytes(int /*input*/) { return kVector; }
  static GPUBENCH_INLINE constexpr int output_bytes(int /*output*/) { return kVector; }

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters /*p*/) {
    struct Positions {
      Integer value[16 / kElementBytes];
    };
    auto positions = bits_as<Positions>(in[0]);
    GPUBENCH_UNROLL
    for (Integer& position : positions.value) position = previous_position(position);
    out[0] = bits_as<Vector>(positions);
  }
};

}  // namespace gpubench::kernels

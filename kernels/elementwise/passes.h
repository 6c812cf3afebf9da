#pragma once

// A pass is the forward or backward arithmetic of one pack: from a vector of each input, one of each output.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/elementwise/tuning.h"
#include "kernels/math/activation.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// Where a pass finds its operands: in one matrix, two matrices, or one with gate and up in alternate columns.
enum class InputLayout { unary, split, interleaved };

// The bytes that a pack moves. Indexing depends on these alone, so it is compiled once for all the passes
// that differ only in their arithmetic.
template <int kElementBytes, InputLayout kLayout, bool kBackward, int kVector>
struct PassShape {
  using Piece = std::conditional_t<kElementBytes == 2, std::uint16_t, std::uint32_t>;
  static constexpr int kOperands = kLayout == InputLayout::split ? 2 : 1;
  static constexpr int kInputs = kOperands + (kBackward ? 1 : 0);
  static constexpr int kOutputs = kBackward ? kOperands : 1;

  // The interleaved matrix moves a whole vector a pack and the others half of one, so every access stays
  // coalesced.
  static constexpr int kPlainBytes = kLayout == InputLayout::interleaved ? kVector / 2 : kVector;
  static constexpr int kColumns = kPlainBytes / kElementBytes;
  static GPUBENCH_INLINE constexpr int input_bytes(int input) { return input == 0 ? kVector : kPlainBytes; }
  static GPUBENCH_INLINE constexpr int output_bytes(int /*output*/) {
    return kBackward ? kVector : kPlainBytes;
  }

  // Whether the pass has an output whose alignment a pack cannot follow; see ShiftedPacks.
  static constexpr bool kCarries = kBackward && kLayout != InputLayout::unary;

  static constexpr PackBytes kBytes{kVector + (kInputs - 1) * kPlainBytes,
                                    kOutputs*(kBackward ? kVector : kPlainBytes)};

  // A pack of one column suits any address, so even a pair of a gate and its up moves an element at a time.
  static constexpr int kLeastVector = kElementBytes * (kLayout == InputLayout::interleaved ? 2 : 1);
  static constexpr int kAlignment = kColumns == 1 ? kElementBytes : kVector;
};

// The operands of a pack, or their gradients, as an array of floats.
template <class Number, InputLayout kLayout, bool kBackward, int kVector>
struct ActivationValues : PassShape<kBytesOf<Number>, kLayout, kBackward, kVector> {
  using Shape = PassShape<kBytesOf<Number>, kLayout, kBackward, kVector>;
  static constexpr int kValues = 2 * Shape::kColumns;
  static constexpr int kPerVector = kVector / kBytesOf<Number>;
  static GPUBENCH_INLINE constexpr int gate_at(int column) {
    return kLayout == InputLayout::interleaved ? 2 * column : column;
  }
  static GPUBENCH_INLINE constexpr int up_at(int column) {
    return kLayout == InputLayout::interleaved ? 2 * column + 1 : Shape::kColumns + column;
  }
  static GPUBENCH_INLINE float up_of(const float* values, int column) {
    return kLayout == InputLayout::unary ? 1 : values[up_at(column)];
  }

  static GPUBENCH_INLINE void decode_operands(const Vector* in, float* values) {
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kOperands; ++i) decode_vector<Number, kVector>(in[i], &values[i * kPerVector]);
  }
};

template <class Functor, class Number, InputLayout kLayout, int kVector = 16>
struct ForwardPass : ActivationValues<Number, kLayout, false, kVector> {
  using Values = ActivationValues<Number, kLayout, false, kVector>;
  using Shape = typename Values::Shape;
  template <int kBytes>
  using Narrow = ForwardPass<Functor, Number, kLayout, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void compute(const Vector* in, float* y, Parameters p) {
    float x[Values::kValues];
    Values::decode_operands(in, x);
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kColumns; ++i)
      y[i] = Functor::template value<Number>(x[Values::gate_at(i)], Values::up_of(x, i), p);
  }

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters p) {
    float y[Shape::kColumns];
    compute(in, y, p);
    out[0] = encode_vector<Number, Shape::kPlainBytes>(y);
  }
};

// The last input is dy.
template <class Functor, class Number, InputLayout kLayout, int kVector = 16>
struct BackwardPass : ActivationValues<Number, kLayout, true, kVector> {
  using Values = ActivationValues<Number, kLayout, true, kVector>;
  using Shape = typename Values::Shape;
  template <int kBytes>
  using Narrow = BackwardPass<Functor, Number, kLayout, std::max(kBytes, Shape::kLeastVector)>;

  static GPUBENCH_INLINE void apply(const Vector* in, Vector* out, Parameters p) {
    float x[Values::kValues];
    float dy[Shape::kColumns];
    float dx[Values::kValues];
    Values::decode_operands(in, x);
    decode_vector<Number, Shape::kPlainBytes>(in[Shape::kOperands], dy);
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kColumns; ++i) {
      const Gradients of = Functor::gradients(x[Values::gate_at(i)], Values::up_of(x, i), dy[i], p);
      dx[Values::gate_at(i)] = of.dgate;
      if constexpr (kLayout != InputLayout::unary) dx[Values::up_at(i)] = of.dup;
    }
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kOutputs; ++i)
      out[i] = encode_vector<Number, kVector>(&dx[i * Values::kPerVector]);
  }
};

template <class Functor, bool kBackward, DType kDType, InputLayout kLayout, int kVector>
using PassOf = std::conditional_t<kBackward, BackwardPass<Functor, NumberOf<kDType>, kLayout, kVector>,
                                  ForwardPass<Functor, NumberOf<kDType>, kLayout, kVector>>;

// Comparing first keeps the most negative value from wrapping.
template <class Integer>
GPUBENCH_INLINE Integer previous_position(Integer x) {
  return x > 0 ? x - 1 : 0;
}

template <class Integer, int kVector = 16>
struct ClampPositionPass {
  using Shape = PassShape<sizeof(Integer), InputLayout::unary, false, kVector>;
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

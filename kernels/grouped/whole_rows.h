#pragma once

// The routed backward, and the routed forward in fp32.
// A block takes a whole row, so that it can sum the gradient of the row's weight.

#include <cstdint>

#include "kernels/grouped/formula.h"

namespace gpubench::kernels {

// One launch.
struct WholeRows {
  Source operand[2];  // If they are interleaved, the second is the first, one element further on.
  Source dy;          // null in the forward
  Target output[2];   // the result, or the operands' gradients
  std::uint32_t rows = 0;
  std::int64_t columns = 0;
  bool interleaved = false;
  DType dtype = DType::bf16;
  const float* weights = nullptr;
  float* dweights = nullptr;
  Formula formula{};

  GPUBENCH_INLINE float weight(std::uint32_t row) const { return weights != nullptr ? weights[row] : 1; }

  // These work on the columns of thread `rank` of `threads`, and return their sum for the weight's gradient.

  // For the backward in 16 bits, with rows that start and end on vectors.
  template <class OnlyFunctor>
  GPUBENCH_INLINE float by_vectors(std::uint32_t row, int rank, int threads) const {
    const float scale = weight(row);
    float dweight = 0;
    for (std::int64_t byte = 16 * rank; byte < 2 * columns; byte += 16 * threads) {
      const auto place = [&](const auto& matrix, int i) {
        return matrix.data + row * matrix.row_bytes + (interleaved ? 2 * byte + 14 * i : byte);
      };
      Vector x[3] = {load_aligned<16>(place(operand[0], 0)), load_aligned<16>(place(operand[1], 1)),
                     load_aligned<16>(dy.data + row * dy.row_bytes + byte)};
      if (interleaved) separate_pairs(x[0], x[1]);
      float values[3][kPackColumns];
      decode_packs<3>(dtype, x, values);
      formula.visit<OnlyFunctor>([&](auto functor, bool) {
        dweight +=
            differentiate<decltype(functor), kPackColumns>(values[0], values[1], values[2], scale, formula.p);
      });
      x[0] = encode_pack(dtype, values[0]);
      x[1] = encode_pack(dtype, values[1]);
      if (interleaved) join_pairs(x[0], x[1]);
      store_aligned<16>(place(output[0], 0), x[0]);
      store_aligned<16>(place(output[1], 1), x[1]);
    }
    return dweight;
  }

  template <class OnlyFunctor, bool kBackward>
  GPUBENCH_INLINE float by_elements(std::uint32_t row, int rank, int threads) const {
    constexpr int kInFlight = 4;
    const float scale = weight(row);
    const int step = interleaved ? 2 : 1;
    float dweight = 0;
    for (std::int64_t first = rank; first < columns; first += kInFlight * threads) {
      const auto for_each = [&](const auto& use) {
        GPUBENCH_UNROLL
        for (int k = 0; k < kInFlight; ++k) {
          if (first + k * threads < columns) use(k, first + k * threads);
        }
      };
      std::uint32_t bits[3][kInFlight] = {};
      for_each([&](int k, std::int64_t column) {
        bits[0][k] = load(operand[0], row, column * step);
        bits[1][k] = load(operand[1], row, column * step);
        if constexpr (kBackward) bits[2][k] = load(dy, row, column);
      });
      float values[3][kInFlight];
      GPUBENCH_UNROLL
      for (int i = 0; i < 3 * kInFlight; ++i) values[i % 3][i / 3] = decode(bits[i % 3][i / 3]);
      if constexpr (kBackward) {
        formula.visit<OnlyFunctor>([&](auto functor, bool) {
          dweight +=
              differentiate<decltype(functor), kInFlight>(values[0], values[1], values[2], scale, formula.p);
        });
        for_each([&](int k, std::int64_t column) {
          store(output[0], row, column * step, values[0][k]);
          store(output[1], row, column * step, values[1][k]);
        });
      } else {
        formula.visit<OnlyFunctor>([&](auto functor, bool) {
          values_of<decltype(functor), Fp32, kInFlight>(values[0], values[1], formula.p, values[2]);
        });
        for_each([&](int k, std::int64_t column) { store(output[0], row, column, values[2][k] * scale); });
      }
    }
    return dweight;
  }

 private:
  GPUBENCH_INLINE std::uint32_t load(const Source& matrix, std::uint32_t row, std::int64_t element) const {
    const char* from = matrix.data + row * matrix.row_bytes;
    return dtype == DType::fp32 ? load_piece<std::uint32_t>(from + 4 * element)
                                : load_piece<std::uint16_t>(from + 2 * element);
  }

  GPUBENCH_INLINE float decode(std::uint32_t bits) const {
    const auto low = static_cast<std::uint16_t>(bits);
    return dtype == DType::fp32   ? Fp32::decode(bits)
           : dtype == DType::bf16 ? Bf16::decode(low)
                                  : Fp16::decode(low);
  }

  GPUBENCH_INLINE void store(const Target& matrix, std::uint32_t row, std::int64_t element,
                             float value) const {
    char* to = matrix.data + row * matrix.row_bytes;
    if (dtype == DType::fp32) return store_piece<std::uint32_t>(to + 4 * element, Fp32::encode(value));
    store_piece<std::uint16_t>(to + 2 * element,
                               dtype == DType::bf16 ? Bf16::encode(value) : Fp16::encode(value));
  }
};

enum class RowPass { forward, backward, backward_by_vectors };

template <RowPass kPass, class OnlyFunctor = void>
GPUBENCH_INLINE float pass_over_row(const WholeRows& work, std::uint32_t row, int rank, int threads) {
  if constexpr (kPass == RowPass::backward_by_vectors) {
    return work.by_vectors<OnlyFunctor>(row, rank, threads);
  } else {
    return work.by_elements<OnlyFunctor, kPass == RowPass::backward>(row, rank, threads);
  }
}

}  // namespace gpubench::kernels

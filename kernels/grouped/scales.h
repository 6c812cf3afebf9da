#pragma once

// How a group's scale is worked out, and where it goes.

#include <cstdint>

#include "kernels/math/fast_math.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

constexpr float kLeastFp8Scale = 1 / (E4m3::kLargest * 512);

struct Scale {
  std::uint32_t stored;
  float factor;  // from a result to its code
};

struct ScaleRule {
  // A `ratio` is stored as fp32, and the last two as bytes.
  enum class Kind { none, given, ratio, power_of_two, e4m3 };

  const float* given = nullptr;
  Kind kind = Kind::none;
  float per_amax = 0;
  float least = 0;  // scale, or for `power_of_two` the least amax. It keeps a group of zeros from 0/0.
  // These round to a power of two: the first is added to a float's bits, and the second then masks them.
  std::uint32_t carry = 0;
  std::uint32_t mask = ~0U;
  std::uint32_t code_exponent = 0;  // of the largest code

  GPUBENCH_INLINE bool is_computed() const { return kind > Kind::given; }
  GPUBENCH_INLINE float load_given() const { return kind == Kind::given || kind == Kind::e4m3 ? *given : 1; }

  // Only codes of four bits may have an e4m3 scale, and only others a ratio.
  template <bool kOfFourBits>
  GPUBENCH_INLINE Scale of(float amax, float given_value) const {
    if (!kOfFourBits && kind == Kind::ratio) {
      const std::uint32_t scale = (bits_as<std::uint32_t>(fmaxf(amax * per_amax, least)) + carry) & mask;
      return {scale, fast_reciprocal(bits_as<float>(scale))};
    }
    if (!kOfFourBits || kind == Kind::power_of_two) {
      const std::uint32_t exponent =
          ((bits_as<std::uint32_t>(fmaxf(amax, least)) + carry) >> 23) - code_exponent;
      return {exponent, bits_as<float>((254 - exponent) << 23)};
    }
    const std::uint32_t code = E4m3::encode_pair(given_value * (amax * per_amax), 0);
    const float stored = bits_as<float>(code << 20) * 0x1p120F;
    // One step of Newton's method rounds the quotient as a division would.
    const float inverse = fast_reciprocal(stored);
    const float rough = given_value * inverse;
    return {code, code == 0 ? 0 : multiply_add(multiply_add(-rough, stored, given_value), inverse, rough)};
  }

  GPUBENCH_INLINE Scale of(float amax, float given_value) const {
    return kind == Kind::ratio ? of<false>(amax, given_value) : of<true>(amax, given_value);
  }
};

// Any ScaleLayout, for the rows and groups of one launch. Distances count bytes.
struct ScaleMap {
  char* data = nullptr;
  std::uint32_t per_row = 0;     // or for each 128 of them, if it is swizzled
  std::uint32_t per_group = 0;   // or for each word of them
  std::uint32_t word_shift = 0;  // 2 if four groups share a word
  bool by_expert = false;
  bool swizzled = false;
  bool in_bytes = false;
  std::int64_t per_expert = 0;
  Divider capacity;

  GPUBENCH_INLINE void store(std::uint32_t row, std::uint32_t group, std::uint32_t scale) const {
    const std::uint32_t word = group >> word_shift;
    char* to = data + (std::uint64_t{word} * per_group + (group - (word << word_shift)));
    if (by_expert) {
      const Divider::Result at = capacity.divide(row);
      to += at.quotient * per_expert;
      row = at.remainder;
    }
    if (swizzled) {
      to += row % 32 * 16 + row % 128 / 32 * 4;
      row /= 128;
    }
    to += std::uint64_t{row} * per_row;
    in_bytes ? store_piece<std::uint8_t>(to, scale) : store_piece<std::uint32_t>(to, scale);
  }
};

// The last 128 rows of swizzled scales, if some of them are missing. A GEMM reads those too.
struct PaddedTiles {
  std::uint32_t words = 0;
  std::uint32_t rows = 0;  // that exist
  char* data = nullptr;

  GPUBENCH_INLINE void zero_missing_rows(std::uint32_t first, std::uint32_t step) const {
    for (std::uint32_t word = first; word < words; word += step) {
      if (word % 128 / 4 + word % 4 * 32 >= rows)
        store_piece<std::uint32_t>(data + std::int64_t{4} * word, 0);
    }
  }
};

}  // namespace gpubench::kernels

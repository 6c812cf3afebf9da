#pragma once

// The storage formats, each of which converts between fp32 and its bits, rounding to nearest even.

#include <cmath>
#include <cstdint>

#include "gpubench/dtype.h"
#include "kernels/math/portable.h"

namespace gpubench::kernels {

// The code of |value|, which must not be NaN, in a small binary format. `largest` is the code for overflow.
template <int kFraction, int kBias>
GPUBENCH_INLINE std::uint32_t round_magnitude(float value, std::uint32_t largest) {
  constexpr int kDropped = 23 - kFraction;
  constexpr std::uint32_t kRebias = 127 - kBias;
  const std::uint32_t bits = bits_as<std::uint32_t>(value) & 0x7FFFFFFFU;
  if (bits < (kRebias + 1) << 23) {
    // Adding this power of two leaves the subnormal's code in the low bits, already rounded.
    constexpr std::uint32_t kCarrier = (kRebias + 1 + kDropped) << 23;
    return bits_as<std::uint32_t>(bits_as<float>(bits) + bits_as<float>(kCarrier)) - kCarrier;
  }
  const std::uint32_t rounded = (bits + (1U << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1)) >> kDropped;
  const std::uint32_t code = rounded - (kRebias << kFraction);
  return code < largest ? code : largest;
}

GPUBENCH_INLINE std::uint32_t sign_bit(float value) { return bits_as<std::uint32_t>(value) >> 31; }

struct Bf16 {
  using Bits = std::uint16_t;
  static constexpr DType kDType = DType::bf16;

  static GPUBENCH_INLINE float decode(Bits bits) { return bits_as<float>(std::uint32_t{bits} << 16); }
  static GPUBENCH_INLINE void decode_word(std::uint32_t word, float* values) {
    values[0] = bits_as<float>(word << 16);
    values[1] = bits_as<float>(word & 0xFFFF0000U);
  }
  static GPUBENCH_INLINE Bits encode(float value) {
#ifdef __CUDA_ARCH__
    Bits bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    // The exponent is fp32's, so rounding carries into it, and on into infinity, by itself.
    const auto bits = bits_as<std::uint32_t>(value);
    return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
  }
  static GPUBENCH_INLINE std::uint32_t encode_word(const float* values) {
#ifdef __CUDA_ARCH__
    std::uint32_t word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[1]), "f"(values[0]));
    return word;
#else
    return encode(values[0]) | std::uint32_t{encode(values[1])} << 16;
#endif
  }
};

struct Fp16 {
  using Bits = std::uint16_t;
  static constexpr DType kDType = DType::fp16;

  static GPUBENCH_INLINE float decode(Bits bits) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t moved = (bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13;
    const bool finite = (bits & 0x7C00U) != 0x7C00U;
    return finite ? bits_as<float>(moved) * 0x1p112F : bits_as<float>(moved | 0x7F800000U);
#endif
  }
  static GPUBENCH_INLINE void decode_word(std::uint32_t word, float* values) {
    values[0] = decode(static_cast<Bits>(word));
    values[1] = decode(static_cast<Bits>(word >> 16));
  }
  static GPUBENCH_INLINE Bits encode(float value) {
#ifdef __CUDA_ARCH__
    Bits bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return std::isnan(value) ? 0x7FFF : sign_bit(value) << 15 | round_magnitude<10, 15>(value, 0x7C00);
#endif
  }
  static GPUBENCH_INLINE std::uint32_t encode_word(const float* values) {
#ifdef __CUDA_ARCH__
    std::uint32_t word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[1]), "f"(values[0]));
    return word;
#else
    return encode(values[0]) | std::uint32_t{encode(values[1])} << 16;
#endif
  }
};

struct Fp32 {
  using Bits = std::uint32_t;
  static constexpr DType kDType = DType::fp32;

  static GPUBENCH_INLINE float decode(Bits bits) { return bits_as<float>(bits); }
  static GPUBENCH_INLINE void decode_word(std::uint32_t word, float* values) { values[0] = decode(word); }
  static GPUBENCH_INLINE Bits encode(float value) { return bits_as<Bits>(value); }
  static GPUBENCH_INLINE std::uint32_t encode_word(const float* values) { return encode(values[0]); }
};

// The accuracy of a result that will be quantised. A scale shows all its bits, so that is nearly fp32's.
struct ForCodes : Fp32 {};

// It has no infinity, and saturates at ±448.
struct E4m3 {
  using Bits = std::uint8_t;
  static constexpr DType kDType = DType::fp8_e4m3;
  static constexpr float kLargest = 448;

  static GPUBENCH_INLINE float decode(Bits bits) {
    if ((bits & 0x7FU) == 0x7FU) return bits_as<float>(0x7FC00000U);
    return bits_as<float>((bits & 0x80U) << 24 | (bits & 0x7FU) << 20) * 0x1p120F;
  }
  static GPUBENCH_INLINE std::uint32_t encode_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    std::uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    const auto code = [](float value) {
      return std::isnan(value) ? 0x7FU : sign_bit(value) << 7 | round_magnitude<3, 7>(value, 0x7E);
    };
    return code(low) | code(high) << 8;
#endif
  }
  static GPUBENCH_INLINE Bits encode(float value) { return static_cast<Bits>(encode_pair(value, 0)); }
  static GPUBENCH_INLINE std::uint32_t encode_word(const float* values) {
    return encode_pair(values[0], values[1]) | encode_pair(values[2], values[3]) << 16;
  }
};

// It saturates at −128 and 127, and makes a NaN 0.
struct Int8 {
  using Bits = std::uint8_t;

  static GPUBENCH_INLINE Bits encode(float value) {
    return std::isnan(value) ? 0 : static_cast<Bits>(static_cast<int>(rintf(fminf(fmaxf(value, -128), 127))));
  }
  static GPUBENCH_INLINE std::uint32_t encode_word(const float* values) {
    std::uint32_t word = 0;
#ifdef __CUDA_ARCH__
    GPUBENCH_UNROLL
    for (int pair = 2; pair >= 0; pair -= 2) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
          : "+r"(word)
          : "r"(__float2int_rn(values[pair + 1])), "r"(__float2int_rn(values[pair])));
    }
#else
    for (int i = 0; i < 4; ++i) word |= std::uint32_t{encode(values[i])} << 8 * i;
#endif
    return word;
  }
};

// Its magnitudes are 0, ½, 1, 1½, 2, 3, 4 and 6. It saturates, and makes a NaN a zero.
struct E2m1 {
  static constexpr float kLargest = 6;

  // The codes of up to eight values, each times `factor`, with the first in the lowest bits. Hopper has no
  // instruction for this. A code grows linearly over [0, 2], [2, 4] and [4, 6], so it is a sum of three
  // saturating ramps. Each is added to 2^23, which rounds it to even and leaves it in the low bits.
  template <int kCount = 8>
  static GPUBENCH_INLINE std::uint32_t encode_scaled(const float* values, float factor) {
    constexpr float kRounder = 0x1p23F;
    const float half = 0.5F * factor;
    std::uint32_t word = 0;
    std::uint32_t rounders = 0;
    GPUBENCH_UNROLL
    for (int i = kCount - 1; i >= 0; --i) {
      const float size = rounded_product(fabsf(values[i]), half);
      const auto ramp = [&](float start) { return saturated(size - start); };
      const float code = ramp(2) + fmaf(ramp(1), 2, fmaf(ramp(0), 4, kRounder));
      word = shifted_in(word, values[i]) * 8 + bits_as<std::uint32_t>(code);
      rounders = rounders * 16 + bits_as<std::uint32_t>(kRounder);
    }
    return word - rounders;
  }

 private:
  // Fused into a ramp, it would break the ties that other quantisers see.
  static GPUBENCH_INLINE float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    return a * b;
#endif
  }
  static GPUBENCH_INLINE float saturated(float value) {
#ifdef __CUDA_ARCH__
    return __saturatef(value);
#else
    return value > 0 ? (value < 1 ? value : 1) : 0;
#endif
  }
  static GPUBENCH_INLINE std::uint32_t shifted_in(std::uint32_t word, float signed_value) {
#ifdef __CUDA_ARCH__
    return __funnelshift_l(bits_as<std::uint32_t>(signed_value), word, 1);
#else
    return word << 1 | sign_bit(signed_value);
#endif
  }
};

template <class Number>
constexpr int kBytesOf = sizeof(typename Number::Bits);

template <DType kDType>
using NumberOf =
    std::conditional_t<kDType == DType::bf16, Bf16, std::conditional_t<kDType == DType::fp16, Fp16, Fp32>>;

// These call visitor(Bf16{}) or the like, and return false if the dtype is not one of theirs.
template <class Visitor>
bool visit_16_bit(DType dtype, const Visitor& visitor) {
  if (dtype == DType::bf16) visitor(Bf16{});
  if (dtype == DType::fp16) visitor(Fp16{});
  return dtype == DType::bf16 || dtype == DType::fp16;
}

template <class Visitor>
bool visit_float(DType dtype, const Visitor& visitor) {
  if (dtype != DType::fp32) return visit_16_bit(dtype, visitor);
  visitor(Fp32{});
  return true;
}

}  // namespace gpubench::kernels

#pragma once

// The functions that a generated functor calls. Each is as accurate as its Number needs: a few ULP for Fp32,
// about 1e-6 of the result for ForCodes, and a fraction of an ULP for 16 bits. Polynomials are minimax fits.

#include "kernels/math/fast_math.h"
#include "kernels/math/numbers.h"

namespace gpubench::kernels {

template <class Number>
constexpr bool kIsFp32 = std::is_same_v<Number, Fp32>;

// The accuracy of a value whose error may be magnified, as by a sum that cancels.
template <class Number>
using Inner = std::conditional_t<kIsFp32<Number>, Fp32, ForCodes>;

// These keep subnormal numbers, which those of fast_math.h flush, and a NaN on either side.
#ifdef __CUDA_ARCH__
#define GPUBENCH_BINARY(instruction, on_host)         \
  asm(instruction " %0, %0, %1;" : "+f"(a) : "f"(b)); \
  return a
#define GPUBENCH_UNARY(instruction, on_host) \
  asm(instruction " %0, %0;" : "+f"(a));     \
  return a
#else
#define GPUBENCH_BINARY(instruction, on_host) return on_host
#define GPUBENCH_UNARY(instruction, on_host) return on_host
#endif
GPUBENCH_INLINE float minimum(float a, float b) {
  GPUBENCH_BINARY("min.NaN.f32", a < b || std::isnan(a) ? a : b);
}
GPUBENCH_INLINE float maximum(float a, float b) {
  GPUBENCH_BINARY("max.NaN.f32", a > b || std::isnan(a) ? a : b);
}
GPUBENCH_INLINE float divide(float a, float b) { GPUBENCH_BINARY("div.full.f32", a / b); }
GPUBENCH_INLINE float square_root(float a) { GPUBENCH_UNARY("sqrt.approx.f32", sqrtf(a)); }
GPUBENCH_INLINE float inverse_root(float a) { GPUBENCH_UNARY("rsqrt.approx.f32", 1 / sqrtf(a)); }
// Near 1, its error is 2^-22 however small the result is.
GPUBENCH_INLINE float rough_log2(float a) { GPUBENCH_UNARY("lg2.approx.f32", log2f(a)); }
#undef GPUBENCH_BINARY
#undef GPUBENCH_UNARY

// e^(factor·x). The constant factor shares the multiplication by log2(e).
template <class Number>
GPUBENCH_INLINE float exp_of(float x, float factor = 1) {
  return kIsFp32<Number> ? expf(x * factor) : fast_exp2(x * (factor * kLog2E));
}

template <class Number>
GPUBENCH_INLINE float expm1_of(float x) {
  if constexpr (kIsFp32<Number>) return expm1f(x);
  const float near_zero = x * polynomial(x, 1.0F, 0.499998361F, 0.166667104F, 0.041774191F, 0.00833593961F);
  const float far = exp_of<Number>(x) - 1;
  return fabsf(x) < 0.25F ? near_zero : far;
}

// log(x), given x − 1 too.
GPUBENCH_INLINE float quick_log(float x, float less_one) {
  const float near_one =
      less_one * polynomial(less_one, 1.0F, -0.499987274F, 0.33331728F, -0.253281444F, 0.203201547F);
  const float far = rough_log2(x) * (1 / kLog2E);
  return fabsf(less_one) < 0.125F ? near_one : far;
}

template <class Number>
GPUBENCH_INLINE float log_of(float x) {
  return kIsFp32<Number> ? logf(x) : quick_log(x, x - 1);
}

template <class Number>
GPUBENCH_INLINE float log1p_of(float x) {
  return kIsFp32<Number> ? log1pf(x) : quick_log(1 + x, x);
}

// x to a constant power that is no whole number. The quick form is 1e-5 off at the ends of fp32's range.
template <class Number>
GPUBENCH_INLINE float power_of(float x, float exponent) {
  return kIsFp32<Number> ? powf(x, exponent) : fast_exp2(exponent * rough_log2(x == -INFINITY ? -x : x));
}

// σ'(factor·x). It shares its exponential and its reciprocal with the Fp32 forms of σ and tanh.
GPUBENCH_INLINE float sigmoid_slope(float x, float factor) {
  const float tail = exp_of<Fp32>(fabsf(x), -fabsf(factor));
  return tail * fast_reciprocal(1 + tail) * fast_reciprocal(1 + tail);
}

template <class Number>
GPUBENCH_INLINE float sigmoid_of(float x, float factor) {
  if constexpr (!kIsFp32<Number>) return sigmoid_of_log2(x * (factor * kLog2E));
  const float tail = exp_of<Fp32>(fabsf(x), -fabsf(factor));
  return (x * factor < 0 ? tail : 1) * fast_reciprocal(1 + tail);
}

// tanh(factor·x). Near 0, where the exponential cancels, it takes a series.
template <class Number>
GPUBENCH_INLINE float tanh_of(float x, float factor) {
  const float z = x * factor;
  if constexpr (Number::kDType == DType::bf16) {
    return rough_tanh(z);
  } else if constexpr (kIsFp32<Number>) {
    const float tail = exp_of<Fp32>(fabsf(x), -fabsf(2 * factor));
    const float far = copysignf(multiply_add(-2 * tail, fast_reciprocal(1 + tail), 1), z);
    const float curve = z * z * polynomial(z * z, -0.333329469F, 0.133207247F, -0.0526718125F, 0.0164375808F);
    return fabsf(z) < 0.55F ? multiply_add(z, curve, z) : far;
  } else {
    const float far = multiply_add(-2, sigmoid_of<Number>(x, -2 * factor), 1);
    if constexpr (Number::kDType == DType::fp16) return fabsf(z) < 0x1p-7F ? z : far;
    return fabsf(z) < 0.25F ? z * polynomial(z * z, 1.0F, -0.333245724F, 0.128764212F) : far;
  }
}

// log(1 + e^x), as max(x, 0) + log(1 + t) with t = e^−|x|.
template <class Number>
GPUBENCH_INLINE float softplus_of(float x) {
  const float t = exp_of<Number>(fabsf(x), -1);
  const float ratio = kIsFp32<Number>
                          ? polynomial(t, 1.0F, -0.499996483F, 0.33321324F, -0.248571634F, 0.191536516F,
                                       -0.137537956F, 0.079204455F, -0.0300657433F, 0.00536481244F)
                          : polynomial(t, 1.0F, -0.499907464F, 0.331404269F, -0.236113399F, 0.15102762F,
                                       -0.0678511411F, 0.0145882973F);
  return multiply_add(t, ratio, at_least(x, 0));
}

// y = tanh(softplus(x)) = n/(n + 2), with n = e^x·(e^x + 2). Its `slope` is that of the tanh, 1 − y².
template <class Number>
GPUBENCH_INLINE ValueAndSlope tanh_of_softplus(float x) {
  const float e = exp_of<Number>(x);
  const float n = e * (e + 2);
  const float r = fast_reciprocal(n + 2);
  const float y = x > 20 ? 1 : n * r;
  return {y, 2 * r * (1 + y)};
}

// The library's reduction of a large angle is too long to inline for every element.
GPUBENCH_NO_INLINE float far_sine(float x, bool is_cosine) { return is_cosine ? cosf(x) : sinf(x); }

// sin(x) or cos(x), as ±sin(x − nπ), where n is whole or, for the cosine, halfway between whole numbers.
GPUBENCH_INLINE float sine(float x, bool is_cosine) {
  if (fabsf(x) > 1e4F) return far_sine(x, is_cosine);
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  const float rounded =
      is_cosine ? multiply_add(x, 0.318309886F, 0.5F) + kRounder : multiply_add(x, 0.318309886F, kRounder);
  const float n = rounded - kRounder - (is_cosine ? 0.5F : 0);
  const float r =
      multiply_add(n, 3.430249e-15F, multiply_add(n, 8.74227766e-08F, multiply_add(n, -3.14159274F, x)));
  const float curve =
      r * r * polynomial(r * r, -0.166666582F, 0.00833303481F, -0.00019807159F, 2.60017077e-06F);
  return bits_as<float>(bits_as<std::uint32_t>(multiply_add(r, curve, r)) ^ bits_as<std::uint32_t>(rounded)
                                                                                << 31);
}

// The upper byte of an fp16.
struct E5m2 {
  using Bits = std::uint8_t;

  static GPUBENCH_INLINE float decode(Bits bits) { return Fp16::decode(static_cast<Fp16::Bits>(bits << 8)); }
  static GPUBENCH_INLINE Bits encode(float value) {
    return std::isnan(value) ? 0x7F : sign_bit(value) << 7 | round_magnitude<2, 15>(value, 0x7C);
  }
};

// The exponent of an fp32, as the MX formats keep their scales. Halfway between two powers, it rounds up.
struct E8m0 {
  using Bits = std::uint8_t;

  static GPUBENCH_INLINE float decode(Bits bits) {
    return bits == 0xFF ? NAN : bits == 0 ? 0x1p-127F : bits_as<float>(std::uint32_t{bits} << 23);
  }
  static GPUBENCH_INLINE Bits encode(float value) {
    const auto bits = bits_as<std::uint32_t>(fabsf(value));
    return std::isnan(value) ? 0xFF : bits <= 0x400000 ? 0 : (bits + 0x400000) >> 23;
  }
};

template <class Format>
GPUBENCH_INLINE float rounded_to(float x) {
  return Format::decode(Format::encode(x));
}

}  // namespace gpubench::kernels

#pragma once

// Single instructions of the GPU, with host versions that flush subnormals as they do.

#include <cfloat>
#include <cmath>

#include "kernels/math/portable.h"

namespace gpubench::kernels {

constexpr float kLog2E = 1.44269504089F;

GPUBENCH_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }

// first + x·second + x²·third + ...
template <class... Rest>
GPUBENCH_INLINE float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return multiply_add(polynomial(x, rest...), x, first);
  }
}

GPUBENCH_INLINE float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  // A call of exp2f would keep a loop from being vectorised. This is 2^f·2^n with |f| ≤ ½, to about 1 ULP.
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves n in the low bits.
  const float rounded = x + kRounder;
  const float f = x - (rounded - kRounder);
  const float power = polynomial(f, 1.0F, 0.693147203F, 0.240226479F, 0.0555033247F, 0.00961843736F,
                                 0.00133988744F, 0.000153533618F);
  const auto scaled = bits_as<float>(bits_as<std::uint32_t>(power) + (bits_as<std::uint32_t>(rounded) << 23));
  const float beyond = x * INFINITY;  // which keeps a NaN
  const float result = x < 128 ? scaled : beyond;
  return x < -126 ? 0 : result;
#endif
}

GPUBENCH_INLINE float fast_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return fabsf(1 / x) < FLT_MIN ? 0 : 1 / x;
#endif
}

// Its relative error is up to 2^-11.
GPUBENCH_INLINE float rough_tanh(float x) {
#ifdef __CUDA_ARCH__
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  const float e = fast_exp2(fabsf(x) * (-2 * kLog2E));
  return fabsf(x) < 0x1p-7F ? x : copysignf((1 - e) / (1 + e), x);
#endif
}

GPUBENCH_INLINE float fast_sqrt(float x) {
#ifdef __CUDA_ARCH__
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return sqrtf(x);
#endif
}

// fminf and fmaxf swallow NaN; these two keep it.
GPUBENCH_INLINE float at_most(float x, float bound) {
#ifdef __CUDA_ARCH__
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
#else
  return x > bound ? bound : x;
#endif
}

GPUBENCH_INLINE float at_least(float x, float bound) {
#ifdef __CUDA_ARCH__
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
#else
  return x < bound ? bound : x;
#endif
}

// x within ±bound, which is not negative. It keeps a NaN too.
GPUBENCH_INLINE float within(float x, float bound) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 860
  asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(fabsf(bound)));
  return x;
#else
  return at_least(at_most(x, bound), -bound);
#endif
}

struct ValueAndSlope {
  float value;
  float slope;
};

// σ(z), given z·log2(e). Unlike tanh.approx, it keeps its relative accuracy in the negative tail.
GPUBENCH_INLINE float sigmoid_of_log2(float z) { return fast_reciprocal(1 + fast_exp2(-z)); }

// σ(z) and σ'(z), given z·log2(e). Working from −|z| avoids the cancellation in 1 − σ.
GPUBENCH_INLINE ValueAndSlope sigmoid_and_slope_of_log2(float z) {
  const float tail = fast_exp2(-fabsf(z));
  const float larger = fast_reciprocal(1 + tail);
  const float smaller = tail * larger;
  return {z < 0 ? smaller : larger, smaller * larger};
}

}  // namespace gpubench::kernels

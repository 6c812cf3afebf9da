#pragma once

// NVRTC has no standard library. This is the part of it that the kernels' headers use.

#ifdef __CUDACC_RTC__

#define FLT_MAX 0x1.FFFFFEp127F
#define FLT_MIN 0x1p-126F
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FC00000)
#define UINT32_MAX 0xFFFFFFFFU

namespace std {

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;
using ptrdiff_t = long;
using ::expm1;
using ::isfinite;
using ::isinf;
using ::isnan;
using ::size_t;

template <class T, T kValue>
struct integral_constant {
  static constexpr T value = kValue;
  constexpr operator T() const { return kValue; }
};

template <class A, class B>
constexpr bool is_same_v = false;
template <class A>
constexpr bool is_same_v<A, A> = true;
template <class A>
constexpr bool is_void_v = is_same_v<A, void>;

template <bool kFirst, class A, class B>
struct conditional {
  using type = A;
};
template <class A, class B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool kFirst, class A, class B>
using conditional_t = typename conditional<kFirst, A, B>::type;
template <class A>
using type_identity_t = conditional_t<true, A, A>;

template <class T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

constexpr int bit_width(unsigned value) { return value == 0 ? 0 : 1 + bit_width(value / 2); }
constexpr int countr_zero(unsigned value) { return value == 0 ? 32 : bit_width(value & -value) - 1; }

template <class T, size_t kCount>
struct array {
  T items[kCount];
};

struct string_view {
  constexpr string_view(const char* = "") {}
};

}  // namespace std

#endif

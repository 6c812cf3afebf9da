#pragma once

// What lets the kernels' arithmetic and indexing compile for the host too, where tests run them with no GPU.

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#define GPUBENCH_INLINE __host__ __device__ __forceinline__
#define GPUBENCH_NO_INLINE inline __host__ __device__ __noinline__
#else
#define GPUBENCH_INLINE inline
#define GPUBENCH_NO_INLINE inline
#endif

#ifdef __CUDA_ARCH__
#define GPUBENCH_UNROLL _Pragma("unroll")
#else
#define GPUBENCH_UNROLL
#endif

namespace gpubench::kernels {

template <class To, class From>
GPUBENCH_INLINE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

template <class Integer>
GPUBENCH_INLINE constexpr Integer divide_up(Integer amount, std::type_identity_t<Integer> divisor) {
  return (amount + divisor - 1) / divisor;
}

// A loop whose index is a constant expression: body(std::integral_constant<int, 0>{}), and so on.
template <int kCount, int kIndex = 0, class Body>
GPUBENCH_INLINE void static_for(const Body& body) {
  if constexpr (kIndex < kCount) {
    body(std::integral_constant<int, kIndex>{});
    static_for<kCount, kIndex + 1>(body);
  }
}

}  // namespace gpubench::kernels

#ifndef __CUDACC_RTC__
namespace gpubench::kernels::on_host {

// The host's loops are plain C++ that the compiler vectorises. One build must run on any CPU, so the choice
// of instructions waits until run time.
template <auto kFunction>
struct SimdVersions;

template <class... Arguments, void (*kFunction)(Arguments...)>
struct SimdVersions<kFunction> {
#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2,fma")]] static void with_avx2(Arguments... arguments) {
    kFunction(arguments...);
  }
#else
  [[gnu::flatten]] static void inlined(Arguments... arguments) { kFunction(arguments...); }
#endif
};

// The function, compiled whole for the SIMD instructions that this CPU has.
template <auto kFunction>
auto with_best_simd() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? SimdVersions<kFunction>::with_avx2
                                                                         : kFunction;
#else
  return SimdVersions<kFunction>::inlined;
#endif
}

}  // namespace gpubench::kernels::on_host
#endif

#pragma once

// The host's loops are plain C++ that the compiler vectorises. One build must run on any CPU, so the choice
// of instructions waits until run time.

namespace gpubench::kernels::on_host {

template <auto kFunction>
struct Versions;

template <class... Arguments, void (*kFunction)(Arguments...)>
struct Versions<kFunction> {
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
auto quickest() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? Versions<kFunction>::with_avx2
                                                                         : kFunction;
#else
  return Versions<kFunction>::inlined;
#endif
}

}  // namespace gpubench::kernels::on_host

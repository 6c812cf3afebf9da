#pragma once

// The instructions behind Launch::keep_output and Launch::discard_input. Each is there from sm_80.

#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// L2 evicts such a line only after all the ordinary ones of its set.
template <int kBytes>
__device__ __forceinline__ void store_to_keep(char* to, const Vector& v) {
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
  if constexpr (kBytes == 16) {
    asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%2, %3, %4, %5}, %1;" ::"l"(to), "l"(policy),
                 "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3])
                 : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("st.global.L2::cache_hint.v2.u32 [%0], {%2, %3}, %1;" ::"l"(to), "l"(policy), "r"(v.word[0]),
                 "r"(v.word[1])
                 : "memory");
  } else {
    asm volatile("st.global.L2::cache_hint.u32 [%0], %2, %1;" ::"l"(to), "l"(policy), "r"(v.word[0])
                 : "memory");
  }
}

// Drops the line that starts here from L2, without writing it back.
__device__ __forceinline__ void discard_line(const char* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

}  // namespace gpubench::kernels

#pragma once

// Hopper's asynchronous instructions: barriers in shared memory (mbarrier), the copy engine (TMA) and the
// warpgroup's matrix product (wgmma). They need sm_90a. An Address is one in shared memory.

#include "kernels/linear/product.h"

namespace gpubench::kernels::hopper {

using Address = std::uint32_t;

// A barrier's phase ends when all of its arrivals, and all the bytes that they announced, have come.
struct Barrier {
  Address at;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals) : "memory");
  }
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
  }
  // At the same barrier of a block of the cluster.
  __device__ void arrive_in(int block) const {
    Address there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(at), "r"(block));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(there) : "memory");
  }
  // For the end of a phase of this parity. On a new barrier, parity 1 counts as ended.
  __device__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(at),
        "r"(parity)
        : "memory");
  }
};

// Makes new barriers visible to the copy engine and to every thread that will use them.
__device__ inline void publish_barriers(bool in_cluster) {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if (in_cluster) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Before CUDA 12.6, ptxas drops the map's offset among the kernel's parameters, and the prefetch then faults.
__device__ inline void prefetch([[maybe_unused]] const TensorMap& map) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1206
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
#endif
}

__device__ inline void prefetch_bytes(const char* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

__device__ inline std::uint64_t cache_policy(bool evict_first) {
  std::uint64_t first;
  std::uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return evict_first ? first : normal;
}

// Copies the map's box at (row, k), with zeros for what lies outside the matrix, and counts its bytes at the
// barrier. `blocks` is the mask of the cluster's blocks that each get the copy, or 0 for this block alone.
__device__ inline void copy_box(Address to, const TensorMap& map, int row, int k, Barrier barrier,
                                std::uint16_t blocks, std::uint64_t policy) {
#define GPUBENCH_COPY "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if (blocks == 0) {
    asm volatile(GPUBENCH_COPY ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&map), "r"(k),
                 "r"(row), "r"(barrier.at), "l"(policy)
                 : "memory");
  } else {
    asm volatile(GPUBENCH_COPY
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(to),
                 "l"(&map), "r"(k), "r"(row), "r"(barrier.at), "h"(blocks), "l"(policy)
                 : "memory");
  }
#undef GPUBENCH_COPY
}

__device__ inline bool elect_one_lane() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// The low word of wgmma's descriptor of an operand: its address, in units of 16 bytes.
__device__ inline std::uint32_t describe(Address at) { return (at & 0x3FFFF) / 16; }

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kStillRunning>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// The compiler does not know that a wait writes the sums, and would move their uses across it.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// wgmma names each of its sums, so each width needs its own list of operands. The sums start at operand 3.
// A descriptor's high word says that rows have the 128-byte swizzle, and that eight of them take 1024 bytes.
// clang-format off
#define GPUBENCH_SUMS_16(F) F(4) F(5) F(6) F(7) F(8) F(9) F(10)
#define GPUBENCH_SUMS_32(F) GPUBENCH_SUMS_16(F) F(11) F(12) F(13) F(14) F(15) F(16) F(17) F(18)
#define GPUBENCH_SUMS_48(F) GPUBENCH_SUMS_32(F) F(19) F(20) F(21) F(22) F(23) F(24) F(25) F(26)
#define GPUBENCH_SUMS_64(F) GPUBENCH_SUMS_48(F) F(27) F(28) F(29) F(30) F(31) F(32) F(33) F(34)
#define GPUBENCH_SUMS_80(F) GPUBENCH_SUMS_64(F) F(35) F(36) F(37) F(38) F(39) F(40) F(41) F(42)
#define GPUBENCH_SUMS_96(F) GPUBENCH_SUMS_80(F) F(43) F(44) F(45) F(46) F(47) F(48) F(49) F(50)
#define GPUBENCH_SUMS_112(F) GPUBENCH_SUMS_96(F) F(51) F(52) F(53) F(54) F(55) F(56) F(57) F(58)
#define GPUBENCH_SUMS_128(F) GPUBENCH_SUMS_112(F) F(59) F(60) F(61) F(62) F(63) F(64) F(65) F(66)
#define GPUBENCH_SUMS_144(F) GPUBENCH_SUMS_128(F) F(67) F(68) F(69) F(70) F(71) F(72) F(73) F(74)
#define GPUBENCH_SUMS_160(F) GPUBENCH_SUMS_144(F) F(75) F(76) F(77) F(78) F(79) F(80) F(81) F(82)
#define GPUBENCH_SUMS_176(F) GPUBENCH_SUMS_160(F) F(83) F(84) F(85) F(86) F(87) F(88) F(89) F(90)
#define GPUBENCH_SUMS_192(F) GPUBENCH_SUMS_176(F) F(91) F(92) F(93) F(94) F(95) F(96) F(97) F(98)
#define GPUBENCH_SUMS_208(F) GPUBENCH_SUMS_192(F) F(99) F(100) F(101) F(102) F(103) F(104) F(105) F(106)
#define GPUBENCH_SUMS_224(F) GPUBENCH_SUMS_208(F) F(107) F(108) F(109) F(110) F(111) F(112) F(113) F(114)
#define GPUBENCH_SUMS_240(F) GPUBENCH_SUMS_224(F) F(115) F(116) F(117) F(118) F(119) F(120) F(121) F(122)
#define GPUBENCH_SUMS_256(F) GPUBENCH_SUMS_240(F) F(123) F(124) F(125) F(126) F(127) F(128) F(129) F(130)
#define GPUBENCH_NAME(i) ", %" #i
#define GPUBENCH_OPERAND(i) , "+f"(sums[i - 3])
#define GPUBENCH_WGMMA(n, type)                                                                  \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;\n"                                     \
               ".reg .b64 a, b; mov.b64 a, {%0, 0x40000040}; mov.b64 b, {%1, 0x40000040};\n"     \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
               " {%3" GPUBENCH_SUMS_##n(GPUBENCH_NAME) "}, a, b, add, 1, 1, 0, 0; }"             \
               : "+r"(a), "+r"(b), "+r"(add), "+f"(sums[0]) GPUBENCH_SUMS_##n(GPUBENCH_OPERAND))
#define GPUBENCH_WIDTH(n)                                                                        \
  if constexpr (2 * kCount == n && Number::kDType == DType::bf16) GPUBENCH_WGMMA(n, "bf16");     \
  if constexpr (2 * kCount == n && Number::kDType == DType::fp16) GPUBENCH_WGMMA(n, "f16");

// Starts sums = a·bᵀ, or adds that, for 64 rows of a, 2·kCount rows of b and 16 numbers of each row.
// Lane l of warp w gets row 16w + l/4 + 8h and column 8g + 2(l mod 4) + i in sums[4g + 2h + i].
template <class Number, int kCount>
__device__ __forceinline__ void multiply(float (&sums)[kCount], std::uint32_t a, std::uint32_t b, int add) {
  static_assert(kCount % 8 == 0 && kCount <= 128);
  GPUBENCH_WIDTH(16) GPUBENCH_WIDTH(32) GPUBENCH_WIDTH(48) GPUBENCH_WIDTH(64)
  GPUBENCH_WIDTH(80) GPUBENCH_WIDTH(96) GPUBENCH_WIDTH(112) GPUBENCH_WIDTH(128)
  GPUBENCH_WIDTH(144) GPUBENCH_WIDTH(160) GPUBENCH_WIDTH(176) GPUBENCH_WIDTH(192)
  GPUBENCH_WIDTH(208) GPUBENCH_WIDTH(224) GPUBENCH_WIDTH(240) GPUBENCH_WIDTH(256)
}
// clang-format on

}  // namespace gpubench::kernels::hopper

#pragma once

// Reductions over lanes, warps, blocks and clusters.
// A maximum is of values that are not negative and not NaN, so that their bits order as they do.

#include "kernels/card.h"

namespace gpubench::kernels {

// Over each group of `lanes` lanes, a power of two up to kMost. The whole warp must call it.
template <int kMost = kWarp>
__device__ __forceinline__ float lanes_max(float value, int lanes) {
#pragma unroll
  for (int step = 1; step < kMost; step *= 2)
    value = fmaxf(value, __shfl_xor_sync(~0U, value, step & (lanes - 1)));
  return value;
}

__device__ __forceinline__ float warp_max(float value) {
  return __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(value)));
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) value += __shfl_xor_sync(~0U, value, step);
  return value;
}

// A block that calls it again must synchronise in between. Zeros must not change the result.
template <float (*kOverWarp)(float)>
__device__ __forceinline__ float over_block(float value) {
  __shared__ float of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = kOverWarp(value);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return kOverWarp(lane < blockDim.x / kWarp ? of_warp[lane] : 0);
}

__device__ __forceinline__ float block_max(float value) { return over_block<warp_max>(value); }
__device__ __forceinline__ float block_sum(float value) { return over_block<warp_sum>(value); }

// Over a cluster of blocks, or over the block where there is no cluster. Every warp sends its value to every
// block, each of which counts the arrivals; a cluster barrier would cost a fence over all of the card.
class ClusterMax {
 public:
  // Call it first in the kernel: a block may be sent to only once it has set up its counter.
  __device__ explicit ClusterMax(unsigned blocks) : blocks_(blocks) {
#if __CUDA_ARCH__ >= 900
    if (blocks_ == 1) return;
    if (threadIdx.x == 0) {
      const auto counter = address_of(&inbox().counter);
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(counter));
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter), "r"(4 * warps()));
      asm volatile("fence.mbarrier_init.release.cluster;");
    }
    __syncwarp();
    __cluster_barrier_arrive_relaxed();
#endif
  }

  // Call it once. `rank` is this thread's number in the cluster.
  __device__ float of(float value, [[maybe_unused]] unsigned rank) const {
#if __CUDA_ARCH__ >= 900
    if (blocks_ > 1) {
      const unsigned lane = threadIdx.x % kWarp;
      const auto counter = address_of(&inbox().counter);
      value = warp_max(value);
      __cluster_barrier_wait();
      if (lane < blocks_) {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                         in_block(address_of(&inbox().of_warp[rank / kWarp]), lane)),
                     "f"(value), "r"(in_block(counter, lane))
                     : "memory");
      }
      for (unsigned full = 0; full == 0;) {
        asm volatile(
            "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
            : "=r"(full)
            : "r"(counter)
            : "memory");
      }
#pragma unroll
      for (unsigned warp = 0; warp < kMostWarps; warp += kWarp) {
        if (warp + lane < warps()) value = fmaxf(value, inbox().of_warp[warp + lane]);
      }
      return warp_max(value);
    }
#endif
    return block_max(value);
  }

 private:
  static constexpr int kMostWarps = kMaxCluster * kMaxGroupThreads / kWarp;

  struct Inbox {
    std::uint64_t counter;
    float of_warp[kMostWarps];
  };

  static __device__ Inbox& inbox() {
    __shared__ Inbox own;
    return own;
  }
  static __device__ std::uint32_t address_of(const void* shared) {
    return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared));
  }
  static __device__ std::uint32_t in_block(std::uint32_t address, unsigned block) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
  }
  __device__ unsigned warps() const { return blocks_ * blockDim.x / kWarp; }

  unsigned blocks_;
};

}  // namespace gpubench::kernels

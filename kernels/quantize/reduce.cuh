#pragma once

// The largest of values that are not negative and not NaN, so that their bits order as they do.

#include "kernels/tuning.h"

namespace gpubench::kernels {

// Over each run of `lanes` lanes, a power of two. The whole warp must call it.
__device__ __forceinline__ float lanes_max(float value, int lanes) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    if (step < lanes) value = fmaxf(value, __shfl_xor_sync(~0U, value, step));
  }
  return value;
}

__device__ __forceinline__ float warp_max(float value) {
  return __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(value)));
}

// A block that calls it again must synchronise in between.
__device__ __forceinline__ float block_max(float value) {
  __shared__ float of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  value = warp_max(value);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_max(lane < blockDim.x / kWarp ? of_warp[lane] : 0);
}

// Over a cluster of blocks, or over the block where there is no cluster.
class ClusterMax {
 public:
  // Call it first in the kernel: a block's shared memory may be written only once that block has started.
  __device__ ClusterMax() {
#if __CUDA_ARCH__ >= 900
    if (blocks() > 1) __cluster_barrier_arrive_relaxed();
#endif
  }

  static __device__ unsigned blocks() {
#if __CUDA_ARCH__ >= 900
    return __clusterSizeInBlocks();
#else
    return 1;
#endif
  }

  // Call it once. Each block sends its value to all the others, so none has to outlive another's read.
  __device__ float of(float value) const {
    value = block_max(value);
#if __CUDA_ARCH__ >= 900
    if (blocks() == 1) return value;
    __shared__ float of_block[kMaxCluster];
    __cluster_barrier_wait();
    if (threadIdx.x < blocks()) {
      *static_cast<float*>(__cluster_map_shared_rank(&of_block[__clusterRelativeBlockRank()], threadIdx.x)) =
          value;
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    const unsigned lane = threadIdx.x % kWarp;
    value = warp_max(lane < blocks() ? of_block[lane] : 0);
#endif
    return value;
  }
};

}  // namespace gpubench::kernels

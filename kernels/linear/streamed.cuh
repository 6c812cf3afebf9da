#pragma once

// The product with the activation for up to 16 rows, where all the time goes in reading the weights once.
//
// The weights go from memory straight into the registers of mma's first operand: eight rows of gate weights
// above the same eight of up, so that an element's gate and up end in one thread. A sum does not care about
// the order of its terms, so each lane takes 16 adjacent bytes, of the weights and of x alike. A block has
// eight columns of y. Its warps divide the hidden size among them, and their sums are added in a fixed order.

#include "kernels/linear/product.h"
#include "kernels/overlap.cuh"

namespace gpubench::kernels {

// It leaves L1 to x, which every block reads.
__device__ __forceinline__ Vector load_once(const char* from) {
  Vector v;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "l"(from));
  return v;
}

// Lane l gets the gates of column l/4 in rows 2(l mod 4) and the next, and then their ups.
template <DType kDType>
__device__ __forceinline__ void multiply_packs(float4& sums, const Vector& gate, const Vector& up,
                                               const Vector& x) {
#define GPUBENCH_MMA(type)                                                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
               : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)                          \
               : "r"(gate.word[i]), "r"(up.word[i]), "r"(gate.word[i + 1]), "r"(up.word[i + 1]), \
                 "r"(x.word[i]), "r"(x.word[i + 1]))
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    if constexpr (kDType == DType::bf16) GPUBENCH_MMA("bf16");
    if constexpr (kDType == DType::fp16) GPUBENCH_MMA("f16");
  }
#undef GPUBENCH_MMA
}

// A group is eight rows of x. Unless it is kRagged, the hidden size is a multiple of kStreamedDepth.
template <class Functor, DType kDType, bool kBias, bool kRagged, int kGroups, int kWarps>
__global__ void __launch_bounds__(32 * kWarps, 1)
    streamed_linear_kernel(const __grid_constant__ Product product, Overlap overlap) {
  using Number = NumberOf<kDType>;
  constexpr int kLoads = kStreamedDepth / 32;  // of 64 bytes for each quad of lanes
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int column = blockIdx.x * 8 + lane / 4;

  // A quad needs 64 bytes of its own row, but memory is quicker with whole lines. So two quads load a line of
  // the one's row and then of the other's, and trade.
  const char* of_weights[2][2];
  const char* of_x[kGroups];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Source from = product.weights[i / 2];
    of_weights[i / 2][i % 2] = from.data + ((column & ~1) + i % 2) * from.row_bytes + lane % 8 * 16;
  }
#pragma unroll
  for (int group = 0; group < kGroups; ++group)
    of_x[group] =
        product.x.data + min(8 * group + lane / 4, product.rows - 1) * product.x.row_bytes + lane % 4 * 16;
  overlap.begin([] {});

  float4 sums[kGroups] = {};
#pragma unroll 1
  for (unsigned start = warp * kLoads * 64; start < 2 * product.hidden; start += kWarps * kLoads * 64) {
    const int left = 2 * product.hidden - start;
    Vector weights[2][kLoads] = {};
    Vector x[kLoads][kGroups] = {};
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const int line = i % kLoads / 2 * 128;
      if (!kRagged || line + lane % 8 * 16 < left)
        weights[i / kLoads][i % kLoads] = load_once(of_weights[i / kLoads][i % 2] + start + line);
    }
#pragma unroll
    for (int i = 0; i < kLoads * kGroups; ++i) {
      const int byte = i / kGroups * 64;
      if (!kRagged || byte + lane % 4 * 16 < left)
        x[i / kGroups][i % kGroups] = load_aligned<16>(of_x[i % kGroups] + start + byte);
    }
    keep_loads_together();
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
#pragma unroll
      for (int i = 0; i < 8 && load % 2 == 0; ++i)
        trade(weights[i / 4][load].word[i % 4], weights[i / 4][load + 1].word[i % 4], 4);
#pragma unroll
      for (int group = 0; group < kGroups; ++group)
        multiply_packs<kDType>(sums[group], weights[0][load], weights[1][load], x[load][group]);
    }
  }

  __shared__ float4 parts[kGroups][kWarps][32];
#pragma unroll
  for (int group = 0; group < kGroups; ++group) parts[group][warp][lane] = sums[group];
  __syncthreads();
  if (warp >= kGroups) return;
  float gate[2] = {};
  float up[2] = {};
  if constexpr (kBias) {
    gate[0] = gate[1] = product.bias_of<Number>(0, column);
    up[0] = up[1] = product.bias_of<Number>(1, column);
  }
#pragma unroll
  for (const auto& of_warp : parts[warp]) {
    const float4 part = of_warp[lane];
    gate[0] += part.x, gate[1] += part.y, up[0] += part.z, up[1] += part.w;
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = warp * 8 + lane % 4 * 2 + i;
    if (row >= product.rows) return;
    store_piece<std::uint16_t>(product.y.data + row * product.y.row_bytes + 2 * column,
                               Number::encode(Functor::template value<Number>(gate[i], up[i], product.p)));
  }
}

}  // namespace gpubench::kernels

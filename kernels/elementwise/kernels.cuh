#pragma once

// The elementwise kernels.

#include "kernels/elementwise/packs.h"
#include "kernels/elementwise/passes.h"
#include "kernels/overlap.cuh"

namespace gpubench::kernels {

// For Launch::keep_output. L2 evicts such a line only after all the ordinary ones of its set.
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

// For Launch::discard_input. Drops the line that starts here from L2, without writing it back.
__device__ __forceinline__ void discard_line(const char* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// Every instruction before the loads adds to a small case's time, so the block's size is a constant, and a
// plain launch has no code for the options of a Launch.
template <class Pass, int kPerThread, bool kWithOptions>
__global__ void aligned_kernel(const __grid_constant__ AlignedPacks<typename Pass::Shape> packs,
                               Overlap overlap) {
  using Shape = typename Pass::Shape;
  constexpr bool kTakesHints = kWithOptions && Shape::kColumns > 1;
  // Behind a branch, a second column's loads can end up after the first one's arithmetic. So a thread with no
  // second column loads its first again.
  constexpr bool kLoadsAlways = Shape::kColumns == 1 && kPerThread > 1;
  const std::uint32_t first = blockIdx.x * (kPerThread * kAlignedThreads) + threadIdx.x;
  if (first >= packs.count) return;
  const auto for_each_pack = [&](const auto& use) {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      const std::uint32_t index = first + k * kAlignedThreads;
      if (k == 0 || index < packs.count) use(index, k);
    }
  };
  typename AlignedPacks<Shape>::Sources from[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const std::uint32_t index = first + k * kAlignedThreads;
    from[k] = packs.sources(kLoadsAlways && index >= packs.count ? first : index);
  }
  if constexpr (kWithOptions) {
    overlap.begin([&] {
      for_each_pack([&](std::uint32_t /*index*/, int k) {
#pragma unroll
        for (const char* address : from[k].address) prefetch_to_l2(address);
      });
    });
  }
  Vector in[kPerThread][Shape::kInputs];
  if constexpr (kLoadsAlways) {
    static_for<kPerThread>([&](auto k) { from[k].fetch(in[k]); });
  } else {
    for_each_pack([&](std::uint32_t /*index*/, int k) { from[k].fetch(in[k]); });
  }
  if constexpr (kPerThread * Shape::kInputs > 2) keep_loads_together();
  for_each_pack([&](std::uint32_t index, int k) {
    Vector out[Shape::kOutputs];
    Pass::apply(in[k], out, packs.parameters);
    if (!kTakesHints || !packs.keep_output) return packs.store(index, out);
    static_for<Shape::kOutputs>(
        [&](auto i) { store_to_keep<Shape::output_bytes(i)>(packs.output_address(index, i), out[i]); });
  });
  if (!kTakesHints || !packs.discard_input) return;
  __syncwarp();
  for_each_pack([&](std::uint32_t /*index*/, int k) {
#pragma unroll
    for (const char* address : from[k].address) {
      if (misalignment<kCacheLineBytes>(address) == 0) discard_line(address);
    }
  });
}

// For a plain launch whose tensors nearly fill L2.
template <class Pass>
__global__ void looping_kernel(const __grid_constant__ AlignedPacks<typename Pass::Shape> packs,
                               Overlap /*overlap*/) {
#pragma unroll 1
  for (std::uint32_t index = blockIdx.x * kLoopingThreads + threadIdx.x; index < packs.count;
       index += gridDim.x * kLoopingThreads) {
    Vector in[Pass::Shape::kInputs];
    Vector out[Pass::Shape::kOutputs];
    packs.sources(index).fetch(in);
    Pass::apply(in, out, packs.parameters);
    packs.store(index, out);
  }
}

template <class Pass, class Shifted = ShiftedPacks<typename Pass::Shape>>
__global__ void __launch_bounds__(kShiftedThreads,
                                  blocks_of_sm(resident_shifted_threads(Pass::Shape::kCarries),
                                               kShiftedThreads))
    shifted_kernel(const __grid_constant__ Shifted packs, Overlap overlap) {
  using Shape = typename Pass::Shape;
  constexpr int kPerThread = Shifted::kPerThread;
  std::uint32_t first = (blockIdx.x + 1 - packs.first_plain_block) * Shifted::kPerBlock + threadIdx.x;
  bool at_edge = false;
  if (blockIdx.x < packs.first_plain_block) {
    first = packs.first_pack_of(blockIdx.x) + threadIdx.x;
    at_edge = blockIdx.x < packs.edge_blocks;
    overlap.begin([&] {
      for (int i = 0; i < Shape::kInputs && !at_edge; ++i)
        prefetch_to_l2(packs.input[i] + packs.input_offset(packs.place_of(first), i));
    });
  }
  typename Shifted::Place place[kPerThread];
  static_for<kPerThread>([&](auto k) { place[k] = packs.place_of(first + k * kShiftedThreads); });
  typename Shifted::Loads loads[kPerThread];
  if (!at_edge) {
    static_for<kPerThread>([&](auto k) { packs.fetch(place[k], loads[k]); });
  } else {
    static_for<kPerThread>([&](auto k) { packs.fetch_pieces(place[k], loads[k]); });
  }

  static_for<kPerThread>([&](auto k) {
    Vector in[Shape::kInputs];
    Vector out[Shape::kOutputs];
    Vector previous[Shape::kOutputs];
    loads[k].values(in);
    Pass::apply(in, out, packs.parameters);
    if constexpr (Shape::kCarries) {
      static_assert(kPerThread == 1);
      __shared__ __align__(16) Vector from_neighbour[kShiftedThreads + 1];
      if (packs.carries) {
        from_neighbour[threadIdx.x + 1] = out[Shifted::kFirstCarried];
        __syncthreads();
        previous[Shifted::kFirstCarried] = from_neighbour[threadIdx.x];
      }
    }
    packs.store(place[k], previous, out, threadIdx.x == 0, threadIdx.x == kShiftedThreads - 1);
  });
}

}  // namespace gpubench::kernels

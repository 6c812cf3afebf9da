#pragma once

// Tiles in shared memory. A tile is one or two panels of 64 rows by 64 columns, whose 16-byte chunks are
// swizzled as wgmma expects; that spares ldmatrix its bank conflicts too. Addresses are shared-memory
// offsets.

#include <cstdint>

#include "kernels/attention/tile_order.h"
#include "kernels/tuning.h"

namespace gpubench::kernels::attention {

constexpr int kWarpgroup = 4 * kWarp;
constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = 2 * kPanelColumns;
constexpr int kPanelBytes = kTileRows * kPanelRowBytes;

// A thread's 32 of a warpgroup's 64 by 64 values.
struct Fragment {
  static constexpr int kValues = 32;
  float value[kValues];
};

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

template <class Value>
__device__ __forceinline__ Value* shared_pointer(std::uint32_t address) {
  return static_cast<Value*>(__cvta_shared_to_generic(address));
}

__device__ __forceinline__ std::uint32_t shared_memory_start() {
  extern __shared__ __align__(1024) char shared_memory[];
  return shared_address(shared_memory);
}

__device__ __forceinline__ std::uint32_t chunk_offset(std::uint32_t row, std::uint32_t chunk) {
  return chunk / 8 * kPanelBytes + row * kPanelRowBytes + (chunk ^ row) % 8 * 16;
}

// Reads so many bytes, and fills up to 16 with zeros.
__device__ __forceinline__ void start_chunk_copy(std::uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
}

// Copies tiles of one head of one sequence, with all the block's threads. Rows past the end become zeros, so
// nothing of the next sequence, not even a NaN, can reach a product.
template <int kHeadDim, int kThreads, RowOrder kOrder>
class TileLoader {
 public:
  __device__ __forceinline__ TileLoader(const Rows<const char>& tensor, const Assignment& work, int head)
      : start_(tensor.at(work.first_row, head) + threadIdx.x % kChunks * 16),
        row_bytes_(tensor.row_bytes),
        length_(work.length) {
    // Seen as one address, it takes one instruction a copy and not three.
    asm("" : "+l"(start_));
  }

  __device__ __forceinline__ void start_copy(std::uint32_t to, int tile) const {
    const std::uint32_t first = threadIdx.x / kChunks;
    to += chunk_offset(first, threadIdx.x % kChunks);
#pragma unroll
    for (int step = 0; step < kTileRows; step += kThreads / kChunks) {
      const std::uint32_t row = tile * kTileRows + row_at(kOrder, first) + row_at(kOrder, step);
      start_chunk_copy(to + step * kPanelRowBytes, start_ + std::uint64_t{row} * row_bytes_,
                       row < length_ ? 16 : 0);
    }
  }

 private:
  static constexpr int kChunks = kHeadDim / 8;

  const char* start_;
  std::uint32_t row_bytes_;
  std::uint32_t length_;
};

// If it is not wanted, nothing is read and the word becomes 0.
__device__ __forceinline__ void start_word_copy(void* to, const void* from, bool wanted = true) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 4 : 0));
}

__device__ __forceinline__ void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void wait_for_own_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Waits until all but the block's newest kPending groups can be multiplied.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  wait_for_own_copies<kPending>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

// Stores a warpgroup's sum, by way of a tile that is no longer needed, so that it leaves in whole rows.
template <class Number, RowOrder kOrder, int kPanels>
__device__ __forceinline__ void store_tile(const Fragment (&sum)[kPanels], float factor, std::uint32_t spare,
                                           char* to, std::uint32_t row_bytes, int rows) {
  const int first_place = Scatter{threadIdx.x % kWarpgroup}.first_row();
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
    for (int i = 0; i < Fragment::kValues; i += 2) {
      const float pair[2] = {sum[panel].value[i] * factor, sum[panel].value[i + 1] * factor};
      const std::uint32_t at =
          spare + chunk_offset(first_place + Scatter::row(i), 8 * panel + i / 4) + threadIdx.x % 4 * 4;
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(at), "r"(Number::encode_word(pair)) : "memory");
    }
  }
  __syncwarp();
  constexpr int kChunks = 8 * kPanels;
  const std::uint32_t chunk = threadIdx.x % kChunks;
#pragma unroll
  for (int step = 0; step < 16; step += kWarp / kChunks) {
    const int place =
        static_cast<int>(threadIdx.x % kWarpgroup / kWarp * 16 + threadIdx.x % kWarp / kChunks) + step;
    uint4 v;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(spare + chunk_offset(place, chunk)));
    const auto row = static_cast<int>(row_at(kOrder, place));
    if (row < rows) *reinterpret_cast<uint4*>(to + std::uint64_t{row_bytes} * row + 16 * chunk) = v;
  }
}

}  // namespace gpubench::kernels::attention

#pragma once

// The gradients of the bias's weights. All blocks add to the same few, so each warp first sums its share of a
// tile. Summing a block's share in shared memory as well costs more than it saves.

#include "kernels/attention/bias.cuh"
#include "kernels/attention/fixed_point.h"

namespace gpubench::kernels::attention {

// A warp's sums for some neighbouring buckets.
template <int kBytes>
struct alignas(16) BucketWindow {
  // A term for another window goes to its lane's spare word, which is cheaper than a branch.
  static constexpr std::uint32_t kBuckets = kBytes / 8 - kWarp;

  std::int32_t units[kBuckets + kWarp];
  float rests[kBuckets + kWarp];  // what rounding took from the small terms
};

// For a block of one warpgroup that holds queries. Scores that are masked or past the end have gradient 0.
class BlockBiasGradients {
 public:
  using Scores = float[Fragment::kValues];

  __device__ __forceinline__ BlockBiasGradients(const Problem& problem, const Assignment& work)
      : problem_(problem), index_(problem, work.sequence, work.length), held_tile_(work.first_held) {}

  // Each lane collects the warp's sums on its patch's first two diagonals. The last lanes' patches reach on
  // to diagonals that the first lanes collect in the next tile; after the last tile those are masked.
  __device__ __forceinline__ void add_positions(int tile, const Scores& dscores) {
    float own[Patch::kDiagonals];
    own[0] = dscores[Patch::index(1, 0)];
#pragma unroll
    for (int column = 0; column < Patch::kColumns; ++column) {
      own[column + 1] = dscores[Patch::index(0, column)];
      if (column + 1 < Patch::kColumns) own[column + 1] += dscores[Patch::index(1, column + 1)];
    }
    const Patch patch{threadIdx.x};
    float sums[Patch::kRows];
#pragma unroll
    for (int i = 0; i < Patch::kRows; ++i) {
      sums[i] = own[i] + carried_[i];
      carried_[i] = 0;
    }
#pragma unroll
    for (int i = Patch::kRows; i < Patch::kDiagonals; ++i) {
      const int from = patch.rank() - i / Patch::kRows;
      const float sum = __shfl_sync(~0U, own[i], Patch::lane_of_rank(from));
      if (from >= 0) sums[i % Patch::kRows] += sum;
      if (from < 0) carried_[i % Patch::kRows] += sum;
    }
#pragma unroll
    for (int i = 0; i < Patch::kRows; ++i) {
      const int distance = distance_on(Pass::dq, held_tile_, tile, patch.first_diagonal() + i);
      if (index_.has_distance(distance))
        add_to_result(problem_.dbias.position[index_.position(distance)], sums[i]);
    }
  }

  // The window is the warp's own. It moves over as many buckets as the warp's scores span.
  template <class Window>
  __device__ __forceinline__ void add_times(const Scores& dscores, const Buckets& buckets,
                                            Window& window) const {
    float sizes[Patch::kRows] = {};
    std::uint32_t lowest = ~0U;
    std::uint32_t highest = 0;
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) {
      sizes[Patch::row(i)] += fabsf(dscores[i]);
      lowest = min(lowest, buckets.offset[i]);
      highest = max(highest, buckets.offset[i]);
    }
    // As integers, sizes keep their order and a NaN is the largest.
    auto most = bits_as<float>(__reduce_max_sync(~0U, bits_as<std::uint32_t>(sizes[0] + sizes[1])));
    lowest = __reduce_min_sync(~0U, lowest);
    highest = __reduce_max_sync(~0U, highest);
    constexpr std::uint32_t kSpan = 4 * Window::kBuckets;
#pragma unroll 1
    for (std::uint32_t first = lowest; first <= highest; first += kSpan) {
      // Keeps the encoding in the loop, where it overlaps the atomics.
      asm volatile("" : "+f"(most));
      const FixedPoint fixed(most);
      const std::uint32_t count = min(highest - first + 4, kSpan) / 4;
      clear(window, count);
      add_terms(dscores, buckets, fixed, first, window);
      flush(window, count, fixed, &word_at(problem_.dbias.time, first));
    }
  }

 private:
  static __device__ __forceinline__ std::uint32_t lane() { return threadIdx.x % kWarp; }

  template <class Window>
  static __device__ __forceinline__ void clear(Window& window, std::uint32_t count) {
#pragma unroll 1
    for (std::uint32_t i = 4 * lane(); i < count; i += 4 * kWarp) {
      *reinterpret_cast<int4*>(&window.units[i]) = {};
      *reinterpret_cast<float4*>(&window.rests[i]) = {};
    }
    __syncwarp();
  }

  template <class Window>
  static __device__ __forceinline__ void add_terms(const Scores& dscores, const Buckets& buckets,
                                                   FixedPoint fixed, std::uint32_t first, Window& window) {
    const std::uint32_t spare = 4 * (Window::kBuckets + lane());
    std::uint32_t small = 0;
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) {
      atomicAdd(&word_at(window.units, min(buckets.offset[i] - first, spare)), fixed.encode(dscores[i]));
      if (fixed.blurs(dscores[i])) small |= 1U << i;
    }
#pragma unroll 1
    for (; small != 0; small &= small - 1) {
      const int i = __ffs(small) - 1;
      const std::uint32_t offset = pick<Fragment::kValues>(buckets.offset, i) - first;
      const float rest = fixed.rest(pick<Fragment::kValues>(dscores, i));
      if (offset < 4 * Window::kBuckets) atomicAdd(&word_at(window.rests, offset), rest);
    }
    __syncwarp();
  }

  template <class Window>
  __device__ __forceinline__ void flush(const Window& window, std::uint32_t count, FixedPoint fixed,
                                        float* results) const {
#pragma unroll 1
    for (std::uint32_t i = lane(); i < count; i += kWarp) {
      const float sum = fixed.decode(window.units[i]) + window.rests[i];
      if (sum != 0) add_to_result(results[i], sum);
    }
    __syncwarp();
  }

  // values[index], with the values kept in registers.
  template <int kCount, class Value>
  static __device__ __forceinline__ Value pick(const Value* values, int index) {
    if constexpr (kCount == 1) {
      return values[0];
    } else {
      const Value low = pick<kCount / 2>(values, index);
      const Value high = pick<kCount / 2>(values + kCount / 2, index);
      return (index & kCount / 2) != 0 ? high : low;
    }
  }

  __device__ __forceinline__ void add_to_result(float& result, float sum) const {
    atomicAdd(&result, sum * problem_.inverse_length);
  }

  const Problem& problem_;
  BiasIndex index_;
  int held_tile_;
  float carried_[Patch::kRows] = {};
};

}  // namespace gpubench::kernels::attention

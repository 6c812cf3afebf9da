#pragma once

// The bias of a block's scores. What a tile needs is staged in shared memory along with the streamed rows.

#include <type_traits>

#include "kernels/attention/scores.h"
#include "kernels/attention/tiles.cuh"

namespace gpubench::kernels::attention {

// Each score's bucket, as a word's offset in bytes: that spares every use a shift.
struct Buckets {
  std::uint32_t offset[Fragment::kValues];
};

template <class Word>
__device__ __forceinline__ Word& word_at(Word* words, std::uint32_t offset) {
  using Byte = std::conditional_t<std::is_const_v<Word>, const char, char>;
  return *reinterpret_cast<Word*>(reinterpret_cast<Byte*>(words) + offset);
}

// What the bias of one streamed tile needs in shared memory.
template <int kHeldTiles>
struct alignas(16) BiasStage {
  static constexpr int kDiagonals = (kHeldTiles + 1) * kTileRows;
  static constexpr int kFirstDiagonal = 1 - kHeldTiles * kTileRows;

  std::uint32_t stamps[kTileRows];  // low words
  float positions[kDiagonals];
};

// With kAhead, a step's bias is staged with the tiles of the step before, and must be computed before the
// barrier that waits for its own.
template <class V, Pass kPass, class Layout, bool kAhead>
class BlockBias {
 public:
  using Stage = BiasStage<V::kHeldTiles>;

  // The cached time weights follow the stages.
  __device__ __forceinline__ BlockBias(const Problem& problem, const Assignment& work, Stage* stages)
      : problem_(problem),
        work_(work),
        index_(problem, work.sequence, work.length),
        stages_(stages),
        weights_(reinterpret_cast<float*>(stages + V::kStages)) {}

  __device__ __forceinline__ void start_preparing() const {
    start_caching_weights();
    if constexpr (kAhead) start_filling_stage(0);
    end_copy_group();
  }

  // The whole block must call it, kLater groups of copies after start_preparing().
  template <int kLater>
  __device__ __forceinline__ void finish_preparing() {
    bool close = problem_.bias.time != nullptr;
    if (close) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = first_row() + i * Layout::kRowStep;
        held_stamps_[i] = static_cast<std::uint32_t>(*index_.stamp(row, holds_queries(kPass)));
      }
      close = index_.has_close_stamps(work_, threadIdx.x, V::kThreads);
    }
    wait_for_own_copies<kLater>();
    close_ = __syncthreads_and(close);
  }

  __device__ __forceinline__ void start_staging(unsigned step_of_tiles) const {
    start_filling_stage(kAhead ? step_of_tiles + 1 : step_of_tiles);
  }

  // The bias over alpha, for the dot products to be added to.
  __device__ __forceinline__ void compute(unsigned step, Fragment& bias, Buckets& buckets) const {
    if (close_) {
      look_up_close_times(step, bias, buckets);
    } else if (problem_.bias.time != nullptr) {
      look_up_any_times(step, bias, buckets);
    } else {
      bias = {};
    }
    const float* positions =
        &stage(step).positions[layout().first_column() - layout().first_row() - Stage::kFirstDiagonal];
    const float scale = problem_.inverse_alpha;
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i)
      bias.value[i] =
          multiply_add(bias.value[i], scale, positions[Layout::column(i) - Layout::row(i)] * scale);
  }

 private:
  static __device__ __forceinline__ Layout layout() { return {threadIdx.x}; }
  __device__ __forceinline__ Stage& stage(unsigned step) const {
    return *static_cast<Stage*>(__builtin_assume_aligned(&stages_[step % V::kStages], alignof(Stage)));
  }
  __device__ __forceinline__ int first_row() const {
    return work_.first_held * kTileRows + layout().first_row();
  }

  __device__ __forceinline__ void start_caching_weights() const {
    const float* table = problem_.bias.time;
    const int count = problem_.cached_times;
    if (reinterpret_cast<std::uintptr_t>(table) % 16 == 0) {
#pragma unroll 1
      for (int i = 4 * threadIdx.x; i < count; i += 4 * V::kThreads)
        start_chunk_copy(shared_address(&weights_[i]), &table[i], 4 * min(count - i, 4));
    } else {
#pragma unroll 1
      for (int i = threadIdx.x; i < count; i += V::kThreads) start_word_copy(&weights_[i], &table[i]);
    }
  }

  __device__ __forceinline__ void start_filling_stage(unsigned step) const {
    const int tile = work_.first_streamed + step;
    const int thread = threadIdx.x;
    if (problem_.bias.time != nullptr && thread < kTileRows)
      start_word_copy(&stage(step).stamps[thread],
                      index_.stamp(tile * kTileRows + thread, !holds_queries(kPass)));
    if (thread >= Stage::kDiagonals) return;
    const int distance = distance_on(kPass, work_.first_held, tile, Stage::kFirstDiagonal + thread);
    start_word_copy(&stage(step).positions[thread], problem_.bias.position + index_.position(distance),
                    problem_.bias.position != nullptr && index_.has_distance(distance));
  }

  __device__ __forceinline__ void look_up_close_times(unsigned step, Fragment& bias, Buckets& buckets) const {
    const std::uint32_t* stamps = &stage(step).stamps[layout().first_column()];
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) {
      const std::uint32_t held = held_stamps_[Layout::row(i) / Layout::kRowStep];
      const std::uint32_t streamed = stamps[Layout::column(i)];
      buckets.offset[i] = 4 * (holds_queries(kPass) ? problem_.close_stamps.bucket(held, streamed)
                                                    : problem_.close_stamps.bucket(streamed, held));
      bias.value[i] = word_at(weights_, buckets.offset[i]);
    }
  }

  __device__ __forceinline__ void look_up_any_times(unsigned step, Fragment& bias, Buckets& buckets) const {
    const int first_column = (work_.first_streamed + step) * kTileRows + layout().first_column();
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) {
      const int held = first_row() + Layout::row(i);
      const int streamed = first_column + Layout::column(i);
      const std::uint32_t bucket =
          holds_queries(kPass) ? index_.time(held, streamed) : index_.time(streamed, held);
      buckets.offset[i] = 4 * bucket;
      bias.value[i] = problem_.bias.time[bucket];
    }
  }

  const Problem& problem_;
  Assignment work_;
  BiasIndex index_;
  Stage* stages_;
  float* weights_;
  std::uint32_t held_stamps_[2] = {};
  bool close_ = false;
};

}  // namespace gpubench::kernels::attention

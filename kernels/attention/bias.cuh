#pragma once

// The bias of a tile of scores, and its gradients.

#include "kernels/attention/scores.h"
#include "kernels/attention/tiles.cuh"

namespace gpubench::kernels::attention {

// Calls use(index in a Fragment, query, key).
template <Pass kPass, class Use>
__device__ __forceinline__ void for_each_score(int held_tile, int streamed_tile, const Use& use) {
#pragma unroll
  for (int i = 0; i < Fragment::kValues; ++i) {
    const int row = held_tile * kTileRows + Fragment::row(i);
    const int column = streamed_tile * kTileRows + Fragment::column(i);
    use(i, holds_queries(kPass) ? row : column, holds_queries(kPass) ? column : row);
  }
}

inline void share_out_gathered_weights(Problem& problem, std::int64_t room) {
  const std::int64_t positions = problem.dbias.position != nullptr ? problem.batch.max_length : 0;
  const std::int64_t times = problem.dbias.time != nullptr ? problem.time_weights() : 0;
  problem.gathered_positions = static_cast<int>(std::min(positions, std::max(room / 2, room - times)));
  problem.gathered_times = static_cast<int>(std::min(times, room - problem.gathered_positions));
}

// All blocks add to the same few weights, so each first gathers its share of the nearest distances and the
// first buckets in shared memory. A barrier must come between clearing, adding and flushing.
struct GatheredGradients {
  const Problem& problem;
  float* shared;

  __device__ __forceinline__ int count() const { return problem.gathered_positions + problem.gathered_times; }
  __device__ __forceinline__ float* of_distance(int distance) const {
    return problem.dbias.position + (problem.batch.max_length - 1 - distance);
  }

  __device__ __forceinline__ void clear() const {
    for (int i = threadIdx.x; i < count(); i += blockDim.x) shared[i] = 0;
  }

  __device__ __forceinline__ void add_position(int distance, float dscore) const {
    if (distance < problem.gathered_positions) {
      atomicAdd(&shared[distance], dscore);
    } else {
      atomicAdd(of_distance(distance), dscore * problem.inverse_length);
    }
  }

  __device__ __forceinline__ void add_time(int bucket, float dscore) const {
    if (bucket < problem.gathered_times) {
      atomicAdd(&shared[problem.gathered_positions + bucket], dscore);
    } else {
      atomicAdd(&problem.dbias.time[bucket], dscore * problem.inverse_length);
    }
  }

  __device__ __forceinline__ void flush() const {
    for (int i = threadIdx.x; i < count(); i += blockDim.x) {
      const int bucket = i - problem.gathered_positions;
      if (shared[i] != 0)
        atomicAdd(bucket < 0 ? of_distance(i) : &problem.dbias.time[bucket],
                  shared[i] * problem.inverse_length);
    }
  }
};

template <Pass kPass>
class TileBias {
 public:
  __device__ __forceinline__ TileBias(const Problem& problem, const Assignment& work, int held, int streamed)
      : problem_(problem),
        index_(problem, work.sequence, work.length),
        length_(work.length),
        held_(held),
        streamed_(streamed) {}

  __device__ __forceinline__ void add_to(float* dots) const {
    const AttentionBias& bias = problem_.bias;
    const float scale = fast_reciprocal(problem_.alpha);
    if (bias.position != nullptr)
      each([&](int i, int query, int key) { dots[i] += scale * bias.position[index_.position(query, key)]; });
    if (bias.time != nullptr)
      each([&](int i, int query, int key) { dots[i] += scale * bias.time[index_.time(query, key)]; });
  }

  // A score that is masked or past the end has a gradient of 0.
  __device__ __forceinline__ void add_gradients(const float* dscores, const GatheredGradients& to) const {
    if (problem_.dbias.position != nullptr) {
      // Six values on from one in a thread's upper row is the one eight rows down the same diagonal.
      constexpr int kDown = 6;
      each([&](int i, int query, int key) {
        const bool upper = i % 4 < 2;
        if (!upper && i >= kDown) return;
        const float sum = dscores[i] + (upper && i + kDown < Fragment::kValues ? dscores[i + kDown] : 0);
        if (key <= query && query < length_) to.add_position(query - key, sum);
      });
    }
    if (problem_.dbias.time != nullptr) {
      each([&](int i, int query, int key) {
        if (dscores[i] != 0) to.add_time(index_.time(query, key), dscores[i]);
      });
    }
  }

 private:
  template <class Use>
  __device__ __forceinline__ void each(const Use& use) const {
    for_each_score<kPass>(held_, streamed_, use);
  }

  const Problem& problem_;
  BiasIndex index_;
  int length_;
  int held_;
  int streamed_;
};

}  // namespace gpubench::kernels::attention

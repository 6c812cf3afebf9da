#pragma once

// One block's work in one pass. Each of its warpgroups holds a tile, and all share the streamed ones.

#include "kernels/attention/bias.cuh"
#include "kernels/attention/products.cuh"
#include "kernels/attention/scores.h"

namespace gpubench::kernels::attention {

template <class NumberType, int kHeadDimension, bool kWithBias, AttentionTuning kChosen>
struct Variant {
  using Number = NumberType;
  static constexpr int kHeadDim = kHeadDimension;
  static constexpr bool kBias = kWithBias;
  static constexpr int kHeldTiles = kChosen.warpgroups;
  static constexpr int kStages = kChosen.stages;
  static constexpr int kThreads = kHeldTiles * kWarpgroup;
  static constexpr int kPanels = kHeadDim / kPanelColumns;
  static constexpr int kTileBytes = kPanels * kPanelBytes;

  static constexpr int shared_bytes(int held_tensors) {
    return (held_tensors * kHeldTiles + 2 * kStages) * kTileBytes;
  }
};

template <class V, Pass kPass>
class Block {
 public:
  __device__ __forceinline__ Block(const Problem& problem, const Assignment& work, int head)
      : problem_(problem),
        tensors_(problem.tensors(kPass)),
        work_(work),
        head_(head),
        // The shuffle tells the compiler that a warp agrees on it.
        warpgroup_(V::kHeldTiles == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / kWarpgroup, 0)),
        streams_{{tensors_.streamed[0], work, head}, {tensors_.streamed[1], work, head}} {}

  __device__ __forceinline__ void run() {
#pragma unroll
    for (int tensor = 0; tensor < kHeldTensors; ++tensor) {
      const Loader loader(tensors_.held[tensor], work_, head_);
#pragma unroll
      for (int i = 0; i < V::kHeldTiles; ++i) loader.start_copy(held(i, tensor), work_.first_held + i);
    }
#pragma unroll
    for (int step = 0; step < V::kStages - 1; ++step) start_streaming(step);
    if constexpr (kBiasGradients) gathered().clear();
#pragma unroll 1
    for (int step = 0; step < work_.steps; ++step) {
      // Its barrier also says that the last step's stage is free again.
      wait_for_copies<V::kStages - 2>();
      if (V::kHeldTiles == 1 || work_.meets(kPass, own_tile(), work_.first_streamed + step)) {
        multiply(step);
      } else {
        start_streaming(step + V::kStages - 1);
      }
    }
    __syncthreads();
    if constexpr (kBiasGradients) gathered().flush();
    if constexpr (sums_dscores(kPass)) store(0, held(warpgroup_, 0));
    if constexpr (sums_weights(kPass)) store(1, held(warpgroup_, kHeldTensors - 1));
  }

 private:
  using Number = typename V::Number;
  using Loader = TileLoader<V::kHeadDim, V::kThreads>;
  static constexpr int kHeldTensors = sums_dscores(kPass) ? 2 : 1;

  static constexpr bool kBiasGradients = V::kBias && kPass == Pass::dq;

  __device__ __forceinline__ int own_tile() const { return work_.first_held + warpgroup_; }
  __device__ __forceinline__ std::uint32_t streamed(unsigned step, int tensor) const {
    return shared_memory_start() + (step % V::kStages * 2 + tensor) * V::kTileBytes;
  }
  __device__ __forceinline__ std::uint32_t held(int warpgroup, int tensor) const {
    return shared_memory_start() + (2 * V::kStages + warpgroup * kHeldTensors + tensor) * V::kTileBytes;
  }

  __device__ __forceinline__ void start_streaming(int step) const {
    if (step < work_.steps) {
#pragma unroll
      for (int i = 0; i < 2; ++i) streams_[i].start_copy(streamed(step, i), work_.first_streamed + step);
    }
    end_copy_group();
  }

  // The sums take the scores a band at a time, so the tensor cores work while the next band is weighed.
  __device__ __forceinline__ void multiply(int step) {
    Fragment dots;
    Fragment dscores;
    begin_products();
    multiply_tiles<Number, V::kHeadDim>(dots, held(warpgroup_, 0), streamed(step, 0));
    if constexpr (sums_dscores(kPass))
      multiply_tiles<Number, V::kHeadDim>(dscores, held(warpgroup_, 1), streamed(step, 1));
    end_product_group();
    start_streaming(step + V::kStages - 1);
    wait_for_products();
    pin(dots);
    if constexpr (sums_dscores(kPass)) pin(dscores);

    const int tile = work_.first_streamed + step;
    float scores[Fragment::kValues];
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) scores[i] = dots.value[i];
    const TileBias<kPass> bias(problem_, work_, own_tile(), tile);
    if constexpr (V::kBias) bias.add_to(scores);
    if (tile == own_tile()) {
      for_each_score<kPass>(
          0, 0, [&](int i, int query, int key) { scores[i] = key > query ? kMaskedDot : scores[i]; });
    }

#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      float weights[kBandValues];
      float* gradients = &scores[band * kBandValues];
#pragma unroll
      for (int i = 0; i < kBandValues; ++i) {
        const ValueAndSlope weight = weigh(scores[band * kBandValues + i], problem_.alpha);
        weights[i] = weight.value;
        if constexpr (sums_dscores(kPass))
          gradients[i] = weight.slope * dscores.value[band * kBandValues + i];
      }
      Band left[2] = {round_band<Number>(gradients), round_band<Number>(weights)};
      for_each_sum([&](int sum) { pin(left[sum]); });
      begin_products();
      for_each_sum([&](int sum) {
#pragma unroll
        for (int panel = 0; panel < V::kPanels; ++panel)
          add_product<Number>(sums_[sum][panel], left[sum], streamed(step, sum), panel, band);
      });
    }
    end_product_group();
    wait_for_products();
    for_each_sum([&](int sum) {
#pragma unroll
      for (Fragment& panel : sums_[sum]) pin(panel);
    });
    if constexpr (kBiasGradients) bias.add_gradients(scores, gathered());
  }

  template <class Use>
  static __device__ __forceinline__ void for_each_sum(const Use& use) {
    if constexpr (sums_dscores(kPass)) use(0);
    if constexpr (sums_weights(kPass)) use(1);
  }

  __device__ __forceinline__ GatheredGradients gathered() const {
    return {problem_, static_cast<float*>(__cvta_shared_to_generic(held(V::kHeldTiles, 0)))};
  }

  __device__ __forceinline__ void store(int sum, std::uint32_t spare) const {
    const Rows<char>& to = tensors_.sum[sum];
    const int first = own_tile() * kTileRows;
    store_tile<Number>(sums_[sum], factor_of_sum(problem_, sum), spare, to.at(work_.first_row + first, head_),
                       to.row_bytes, work_.length - first);
  }

  const Problem& problem_;
  const PassTensors& tensors_;
  Assignment work_;
  int head_;
  int warpgroup_;
  Loader streams_[2];
  Fragment sums_[2][V::kPanels] = {};
};

}  // namespace gpubench::kernels::attention

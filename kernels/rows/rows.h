#pragma once

// The kernel of any op that works row by row. Its functor F is generated from the op's PyTorch function.
// It is C++17, since `gpubench new --fused` prints it for other programs.

#include "kernels/math/functions.h"
#ifdef __CUDACC__  // GPU only
#include "kernels/overlap.cuh"
#endif  // GPU only

namespace gpubench::kernels {

// One dimension of a layout. The innermost comes first, and the outermost has no size.
struct Mode {
  std::int64_t stride = 0;
  std::uint32_t size = 0;
};

// Where a load or a store finds each row and column, in elements.
struct RowAccess {
  int tensor;
  DType dtype;
  int alignment;  // of every pack, in bytes
  std::int64_t offset;
  Mode rows[4];
  Mode columns[4];
  int skipped = 0;  // 1 for the odd elements of pairs, which are loaded from the pair's start
};

enum class Combine { sum, maximum, minimum };

struct Reduction {
  Combine combine;
  int columns;  // that share one total
  int stage;    // Its terms need the totals of earlier stages only.
};

template <class F>
struct RowArguments {
  std::uint64_t segments;
  char* tensors[F::kTensorCount];
};

// What one instruction loads or stores.
template <int kBytes>
struct alignas(kBytes) Piece {
  std::conditional_t<kBytes == 1, std::uint8_t, std::conditional_t<kBytes == 2, std::uint16_t, std::uint32_t>>
      part[(kBytes + 3) / 4];
};

// Moves a pack of F::kPack columns between memory and words, for one of F's loads or stores.
template <class F, int kIndex, bool kIsLoad>
struct Mover {
  static constexpr RowAccess kAccess = (kIsLoad ? F::kLoads : F::kStores)[kIndex];
  static constexpr DType kDType = kAccess.dtype;
  static constexpr int kSize = kDType == DType::fp32                            ? 4
                               : kDType == DType::bf16 || kDType == DType::fp16 ? 2
                                                                                : 1;
  static constexpr std::int64_t kStep = kAccess.columns[0].stride;
  static constexpr std::uint32_t kRun = kAccess.columns[0].size;
  // A dense pack moves in aligned pieces, and any other an element at a time.
  static constexpr bool kIsDense = kStep == 1 || (kStep == 2 && kAccess.alignment > kSize);
  static constexpr int kPieceBytes = kIsDense ? kAccess.alignment : kSize;
  static constexpr int kBytes = (kIsDense ? F::kPack * kStep : kStep == 0 ? 1 : F::kPack) * kSize;
  static constexpr std::int64_t kSpread = kIsDense ? 1 : kStep;

  template <bool kOfRow, int kMode = 0>
  static GPUBENCH_INLINE std::int64_t offset(std::uint32_t index) {
    constexpr Mode kOwn = (kOfRow ? kAccess.rows : kAccess.columns)[kMode];
    if constexpr (kOwn.size == 0) {
      return index * kOwn.stride;
    } else {
      return index % kOwn.size * kOwn.stride + offset<kOfRow, kMode + 1>(index / kOwn.size);
    }
  }

  // Of the column `first + later`. `later` is a multiple of kPitch, and where it can be added apart, a lane's
  // packs share one address register.
  template <int kPitch>
  static GPUBENCH_INLINE char* address(char* const* tensors, std::uint32_t row, std::uint32_t first,
                                       int later) {
    constexpr bool kIsApart = kRun == 0 || (kAccess.columns[1].size == 0 && kPitch % (kRun ? kRun : 1) == 0);
    constexpr std::int64_t kOffset = kAccess.offset - kAccess.skipped;
    constexpr int kTensor = kAccess.tensor;
    char* start = tensors[kTensor] +
                  (kOffset + offset<true>(row) + offset<false>(first + (kIsApart ? 0 : later))) * kSize;
    return start + (kIsApart ? offset<false>(later) * kSize : 0);
  }

  static GPUBENCH_INLINE void load(const char* from, std::uint32_t* words) {
    GPUBENCH_UNROLL
    for (int at = 0; at < kBytes; at += kPieceBytes) {
      const auto piece = *reinterpret_cast<const Piece<kPieceBytes>*>(from + at * kSpread);
      GPUBENCH_UNROLL
      for (int i = 0; 4 * i < kPieceBytes; ++i)
        words[at / 4 + i] |= std::uint32_t{piece.part[i]} << at % 4 * 8;
    }
  }

  static GPUBENCH_INLINE float value(const std::uint32_t* words, int column) {
    constexpr int kSkipped = kAccess.skipped;
    const int at = (kIsDense || kStep == 0 ? column * kStep + kSkipped : column) * kSize;
    const std::uint32_t bits = words[at / 4] >> at % 4 * 8;
    if constexpr (kDType == DType::fp8_e4m3) return E4m3::decode(bits);
    if constexpr (kDType == DType::fp8_e5m2) return E5m2::decode(bits);
    if constexpr (kDType == DType::fp8_e8m0) return E8m0::decode(bits);
    if constexpr (kDType == DType::int8) return static_cast<std::int8_t>(bits);
    return kSize == 1 ? bits & 0xFF : NumberOf<kDType>::decode(bits);
  }

  // As many of the values as a word holds.
  static GPUBENCH_INLINE std::uint32_t encode_word(const float* values) {
    if constexpr (kDType == DType::fp8_e4m3) return E4m3::encode_word(values);
    if constexpr (kDType == DType::int8) return Int8::encode_word(values);
    if constexpr (kSize > 1) return NumberOf<kDType>::encode_word(values);
    std::uint32_t word = 0;
    GPUBENCH_UNROLL
    for (int i = 3; i >= 0; --i) {
      word = word << 8 | (kDType == DType::fp8_e5m2   ? E5m2::encode(values[i])
                          : kDType == DType::fp8_e8m0 ? E8m0::encode(values[i])
                                                      : static_cast<int>(values[i]) & 0xFF);
    }
    return word;
  }

  // Of the columns that share an element, the first stores it.
  static GPUBENCH_INLINE void store(char* to, std::uint32_t column, const float* values) {
    if (kStep == 0 && column % (kRun ? kRun : F::kWidth) != 0) return;
    GPUBENCH_UNROLL
    for (int at = 0; at < kBytes; at += kPieceBytes) {
      Piece<kPieceBytes> piece;
      GPUBENCH_UNROLL
      for (int i = 0; 4 * i < kPieceBytes; ++i) piece.part[i] = encode_word(&values[(at + 4 * i) / kSize]);
      *reinterpret_cast<Piece<kPieceBytes>*>(to + at * kSpread) = piece;
    }
  }
};

// One of F's reductions.
template <class F, int kPosition>
struct Reducer {
  static constexpr int kIndex = kPosition;
  static constexpr Combine kCombine = F::kReductions[kIndex].combine;
  static constexpr int kStage = F::kReductions[kIndex].stage;
  static constexpr int kColumns = F::kReductions[kIndex].columns;

  static GPUBENCH_INLINE float identity() {
    return kCombine == Combine::sum ? -0.0F : kCombine == Combine::maximum ? -INFINITY : INFINITY;
  }
  static GPUBENCH_INLINE float of(float a, float b) {
    return kCombine == Combine::sum ? a + b : kCombine == Combine::maximum ? maximum(a, b) : minimum(a, b);
  }
  static GPUBENCH_INLINE float of_array(const float* values, int count) {
    float total = values[0];
    GPUBENCH_UNROLL
    for (int i = 1; i < count; ++i) total = of(total, values[i]);
    return total;
  }
  // Over each `count` neighbouring lanes of a warp.
  static GPUBENCH_INLINE float of_lanes(float value, [[maybe_unused]] int count) {
#ifdef __CUDA_ARCH__
    GPUBENCH_UNROLL
    for (int step = 1; step < count; step *= 2) value = of(value, __shfl_xor_sync(~0U, value, step));
#endif
    return value;
  }
};

// A row is cut into segments that no reduction crosses. F::kLanes threads hold a segment in registers, each
// in F::kPacks packs of F::kPack columns. A longer segment is taken in such tiles, and read again in each
// stage. On the host, one lane takes all the packs.
//
// F::compute has the arithmetic of one column. From the column's value in each load (`in`) and each
// reduction's `total`, it gives each reduction's `term` and each store's value (`out`). A lane calls it in
// each stage of reductions and then to store, and the compiler drops what a call does not need. What is
// costly to compute again is `kept` from one stage to the next.
template <class F>
class Lane {
 public:
  // A block's spare lanes repeat the last segment, so that they reach its barriers, but store nothing.
  GPUBENCH_INLINE Lane(const RowArguments<F>& arguments, std::uint32_t segment, std::uint32_t thread)
      : tensors_(arguments.tensors),
        lane_(kTeams > 1 ? thread % kLanes : thread),
        team_(kTeams > 1 ? thread / kLanes : 0) {
    const auto last = static_cast<std::uint32_t>(arguments.segments - 1);
    is_spare_ = kTeams > 1 && segment > last;
    segment = is_spare_ ? last : segment;
    row_ = segment / (F::kWidth / F::kSegment);
    column_ = segment % (F::kWidth / F::kSegment) * F::kSegment + lane_ * F::kPack;
  }

  GPUBENCH_INLINE void run() {
    if constexpr (kTiles == 1) load();
    static_for<F::kStageCount>([&](auto stage) { reduce<decltype(stage)::value>(); });
    for_tiles<F::kStageCount>([&] { store(); });
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr int kLanes = F::kLanes, kTeams = F::kThreads / kLanes;
#else
  static constexpr int kLanes = 1, kTeams = 1;
#endif
  static constexpr int kWarpLanes = kLanes < 32 ? kLanes : 32;
  static constexpr int kPacks = F::kPacks * F::kLanes / kLanes;
  static constexpr int kPitch = kLanes * F::kPack;  // from one of a lane's packs to the next
  static constexpr int kTiles = (F::kSegment - 1) / (kPacks * kPitch) + 1;
  static constexpr int kSlots = F::kReductionCount + 1;  // An array cannot be empty.

  struct Column {
    float term[kSlots];
    float out[F::kStoreCount];
  };

  // Visits a stage's reductions over the whole segment, or those over its groups.
  template <int kStage, bool kWhole, class Visit>
  static GPUBENCH_INLINE void for_reductions(const Visit& visit) {
    static_for<F::kReductionCount>([&](auto position) {
      using R = Reducer<F, decltype(position)::value>;
      if constexpr (R::kStage == kStage && (R::kColumns == F::kSegment) == kWhole) visit(R{}, R::kIndex);
    });
  }

  template <bool kIsLoad, class Visit>
  static GPUBENCH_INLINE void for_movers(const Visit& visit) {
    static_for<kIsLoad ? F::kLoadCount : F::kStoreCount>(
        [&](auto i) { visit(Mover<F, decltype(i)::value, kIsLoad>{}, decltype(i)::value); });
  }

  template <class Visit>
  static GPUBENCH_INLINE void for_packs(const Visit& visit) {
    GPUBENCH_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) visit(pack);
  }

  // Calls `work` on each tile, with the totals of all the stages before kStage.
  template <int kStage, class Work>
  GPUBENCH_INLINE void for_tiles(const Work& work) {
    for (tile_ = 0; tile_ < kTiles; ++tile_) {
      if constexpr (kTiles > 1) {
        load();
        static_for<kStage>([&](auto earlier) { reduce_groups<decltype(earlier)::value>(); });
      }
      work();
    }
  }

  GPUBENCH_INLINE int start_of(int pack) const { return ((kTiles > 1 ? tile_ * kPacks : 0) + pack) * kPitch; }
  GPUBENCH_INLINE bool is_inside(int pack) const {
    return start_of(pack) + kPitch <= F::kSegment || start_of(pack) + lane_ * F::kPack < F::kSegment;
  }

  GPUBENCH_INLINE void load() {
    for_packs([&](int pack) {
      for_movers<true>([&](auto mover, int i) {
        GPUBENCH_UNROLL
        for (std::uint32_t& word : loaded_[pack][i]) word = 0;
        if (is_inside(pack))
          mover.load(mover.template address<kPitch>(tensors_, row_, column_, start_of(pack)),
                     loaded_[pack][i]);
      });
    });
#ifdef __CUDA_ARCH__
    if constexpr (kPacks > 1) keep_loads_together();
#endif
  }

  GPUBENCH_INLINE Column compute(int stage, int pack, int column) {
    float in[F::kLoadCount + 1];
    for_movers<true>([&](auto mover, int i) { in[i] = mover.value(loaded_[pack][i], column); });
    Column result;
    F::compute(kTiles > 1 ? 0 : stage, in, totals_[pack], kept_[pack][column], result.term, result.out);
    return result;
  }

  template <class R>
  GPUBENCH_INLINE float reduce_pack(R /*reducer*/, int pack) {
    float terms[F::kPack];
    GPUBENCH_UNROLL
    for (int i = 0; i < F::kPack; ++i) terms[i] = compute(R::kStage, pack, i).term[R::kIndex];
    return R::of_array(terms, F::kPack);
  }

  // Shuffles combine as many of a group's packs as they can, and shared memory the rest.
  template <int kStage>
  GPUBENCH_INLINE void reduce_groups() {
    for_reductions<kStage, false>([&](auto reducer, int r) {
      using R = decltype(reducer);
      constexpr int kGroup = R::kColumns / F::kPack;
      constexpr int kShuffled =
          (kGroup | kWarpLanes) & -(kGroup | kWarpLanes);  // their greatest common divisor
      for_packs([&](int pack) { totals_[pack][r] = R::of_lanes(reduce_pack(reducer, pack), kShuffled); });
      if constexpr (kShuffled < kGroup) {
        constexpr int kParts = kGroup / kShuffled;
        float* parts = shared_floats<R, kPacks * kLanes / kShuffled + kParts>();
        for_packs([&](int pack) {
          if (lane_ % kShuffled == 0) parts[(pack * kLanes + lane_) / kShuffled] = totals_[pack][r];
        });
        barrier();
        for_packs([&](int pack) {
          totals_[pack][r] = R::of_array(&parts[(pack * kLanes + lane_) / kGroup * kParts], kParts);
        });
        if constexpr (kTiles > 1) barrier();
      }
    });
  }

  // A stage's reductions over the whole segment share one barrier.
  template <int kStage>
  GPUBENCH_INLINE void reduce() {
    constexpr int kWarps = kLanes / kWarpLanes;
    float own[kSlots];
    bool has_any = false;
    for_reductions<kStage, true>([&](auto reducer, int r) { own[r] = reducer.identity(), has_any = true; });
    if constexpr (kTiles == 1) reduce_groups<kStage>();
    if (!has_any) return;
    for_tiles<kStage>([&] {
      for_reductions<kStage, true>([&](auto reducer, int r) {
        for_packs([&](int pack) {
          const float total = reduce_pack(reducer, pack);
          own[r] = reducer.of(own[r], is_inside(pack) ? total : reducer.identity());
        });
      });
    });
    for_reductions<kStage, true>([&](auto reducer, int r) {
      own[r] = reducer.of_lanes(own[r], kWarpLanes);
      if (kWarps > 1 && lane_ % 32 == 0) shared_floats<decltype(reducer), kWarps>()[lane_ / 32] = own[r];
    });
    if constexpr (kWarps > 1) barrier();
    for_reductions<kStage, true>([&](auto reducer, int r) {
      if constexpr (kWarps > 1) {
        const float* of_warps = shared_floats<decltype(reducer), kWarps>();
        own[r] = kWarps <= 8
                     ? reducer.of_array(of_warps, kWarps)
                     : reducer.of_lanes(lane_ % 32 < kWarps ? of_warps[lane_ % 32] : reducer.identity(), 32);
      }
      for_packs([&](int pack) { totals_[pack][r] = own[r]; });
    });
#ifdef __CUDA_ARCH__
    // Hiding the loads keeps the compiler from holding every value of this stage for the next.
    for_packs([&](int pack) {
      for_movers<true>([&](auto mover, int i) {
        GPUBENCH_UNROLL
        for (int at = 0; kTiles == 1 && mover.kStep != 0 && at < mover.kBytes; at += 4)
          asm("" : "+r"(loaded_[pack][i][at / 4]));
      });
    });
#endif
  }

  GPUBENCH_INLINE void store() {
    for_packs([&](int pack) {
      for_movers<false>([&](auto mover, int i) {
        float values[F::kPack + 3] = {};  // A word takes up to four.
        GPUBENCH_UNROLL
        for (int at = 0; at < F::kPack; ++at) values[at] = compute(F::kStageCount, pack, at).out[i];
        char* to = mover.template address<kPitch>(tensors_, row_, column_, start_of(pack));
        if (!is_spare_ && is_inside(pack)) mover.store(to, column_ + start_of(pack), values);
      });
    });
  }

  // Each reduction has its own, for each segment of the block.
  template <class R, int kCount>
  GPUBENCH_INLINE float* shared_floats() const {
#ifdef __CUDA_ARCH__
    __shared__ __align__(16) float floats[kTeams][kCount];
#else
    thread_local float floats[kTeams][kCount];
#endif
    return floats[team_];
  }

  static GPUBENCH_INLINE void barrier() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  char* const* tensors_;
  std::uint32_t lane_, team_, row_, column_;
  bool is_spare_;
  int tile_ = 0;
  std::uint32_t loaded_[kPacks][F::kLoadCount + 1][2 * F::kPack];
  float kept_[kPacks][F::kPack][F::kKeptCount + 1];
  float totals_[kPacks][kSlots] = {};
};

#ifdef __CUDACC__  // GPU only
template <class F>
__global__ void __launch_bounds__(F::kThreads) row_kernel(const RowArguments<F> arguments) {
  constexpr int kTeams = F::kThreads / F::kLanes;
  Lane<F>(arguments, blockIdx.x * kTeams + (kTeams > 1 ? threadIdx.x / F::kLanes : 0), threadIdx.x).run();
}
#endif  // GPU only

template <class F>
void rows_on_host(const RowArguments<F>& arguments) {
  for (std::uint32_t segment = 0; segment < arguments.segments; ++segment)
    Lane<F>(arguments, segment, 0).run();
}

}  // namespace gpubench::kernels

#pragma once

// A thread's fragment of a group, which it holds in registers from its loads to its stores.
// Each kind has prefetch(), load() and finish(), which takes the function that reduces amax over the group.

#include "kernels/grouped/groups.h"
#include "kernels/grouped/reduce.cuh"
#include "kernels/overlap.cuh"

namespace gpubench::kernels {

// A thread with no work is given a row that exists too, which it may read.
struct ThreadPlace {
  std::uint32_t row;
  std::uint32_t group;
  std::uint32_t rank;    // among the group's threads
  std::uint32_t in_row;  // among the row's threads
  bool exists;
};

// For any group, output and address.
template <int kInputs, int kPackCount>
class GeneralFragment {
 public:
  static constexpr int kInputCount = kInputs;
  static constexpr int kPacks = kPackCount;
  static constexpr int kColumns = kPacks * kPackColumns;
  static constexpr int kCodeBits = 0;  // for any
  // The threads that an SM has registers for, with a Specialization and without.
  static constexpr int kSpecializedThreads = kPacks == 1 ? 2048 : 1024;
  static constexpr int kGeneralThreads = kPacks == 1 ? 1536 : 1024;

  // `threads` share a group.
  __device__ __forceinline__ GeneralFragment(const Groups& groups, ThreadPlace at, int threads)
      : groups_(groups), place_(groups, at.row, at.group, at.exists), rank_(at.rank) {
    clear_of_end_ = packs_.locate(groups, place_, rank_, threads);
  }

  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int i = 0; i < kPacks * kInputs; ++i) {
      if (packs_.pack[i / kInputs].exists()) prefetch_to_l2(packs_.pack[i / kInputs].source[i % kInputs]);
    }
  }

  __device__ __forceinline__ void load() {
    // The whole warp takes one path, or it would wait for memory twice.
    if (__all_sync(~0U, clear_of_end_)) return packs_.fetch(groups_, place_, true);
    prefetch();
    packs_.fetch(groups_, place_, false);
  }

  template <class OnlyFunctor, class GroupMax>
  __device__ __forceinline__ void finish(const GroupMax& group_max) {
    const float given = groups_.rule.load_given();
    keep_loads_together();
    const float amax = packs_.template compute<OnlyFunctor>(groups_);
    packs_.store(groups_, place_,
                 groups_.rule.is_computed() ? store_scale(groups_, place_, group_max(amax), given, rank_ == 0)
                                            : fast_reciprocal(given));
  }

 private:
  const Groups& groups_;
  GroupPlace place_;
  int rank_;
  bool clear_of_end_;
  GroupFragment<kInputs, false, kPacks> packs_;
};

// For aligned rows and groups that fill their lanes. GeneralFragment's checks would be a third of a thread's
// instructions, and the card could not then keep up with its memory. A thread takes a part of a row, which is
// half a pack or some adjacent ones.
template <int kInputs, int kBits, int kPartColumns>
class AlignedFragment {
 public:
  static constexpr int kInputCount = kInputs;
  static constexpr int kColumns = kPartColumns;
  static constexpr int kCodeBits = kBits;
  static constexpr int kPacks = divide_up(kColumns, kPackColumns);
  static constexpr int kSpecializedThreads = kPacks == 1   ? 2048
                                             : kPacks == 2 ? (kBits == 4 ? 1280 : 1536)
                                                           : 1024;
  static constexpr int kGeneralThreads = kPacks == 1 ? 2048 : 1280;

  // A thread past a row's end reads the row's last part again, which does not change its group's amax.
  __device__ __forceinline__ AlignedFragment(const Groups& groups, ThreadPlace at, int /*threads*/)
      : groups_(groups), at_(at), part_(min(at.in_row, groups.last_part)) {}

  __device__ __forceinline__ void prefetch() const {
    static_for<kInputs>([&](auto i) { prefetch_to_l2(source(i, 0)); });
  }

  __device__ __forceinline__ void load() {
    // The weight is loaded first, or ptxas would put it off until it is needed.
    if (weight_.exists)
      weight_.value =
          bits_as<float>(load_aligned<4>(reinterpret_cast<const char*>(groups_.weights + at_.row)).word[0]);
    if (kColumns < kPackColumns && groups_.pack_bytes == 32) {
      in_[0][0] = load_aligned<16>(source(0, 0));
      return;
    }
    static_for<kPacks>([&](auto k) {
      static_for<kInputs>([&](auto i) { in_[k][i] = load_aligned<2 * kPackWidth>(source(i, k)); });
    });
  }

  template <class OnlyFunctor, class GroupMax>
  __device__ __forceinline__ void finish(const GroupMax& group_max) {
    const ScaleRule& rule = groups_.rule;
    const float given = kBits == 16 ? 1 : rule.load_given();
    const Code code = kBits == 4                   ? Code::e2m1
                      : kBits == 16                ? Code::input_dtype
                      : groups_.code == Code::int8 ? Code::int8
                                                   : Code::e4m3;
    float y[kPacks][kPackColumns];
    compute_packs<kInputs, kPacks, OnlyFunctor>(groups_, code, in_, y);

    const bool in_row = at_.in_row <= groups_.last_part;
    const bool scaled = kBits == 4 || (kBits == 8 && rule.is_computed());
    Scale scale{};
    if (scaled) {
      float amax = 0;
      static_for<kColumns>([&](auto i) { amax = fmaxf(amax, fabsf(y[i / kPackColumns][i % kPackColumns])); });
      scale = rule.template of<kBits == 4>(weight_.times_amax(group_max(amax)), given);
    } else {
      scale.factor = fast_reciprocal(given);
    }
    Vector stored[kStores];
    static_for<kPacks>([&](auto k) {
      const Vector codes = encode_codes<kPackWidth>(code, groups_.dtype, y[k], weight_, scale.factor);
      static_for<kBits / 4>(
          [&](auto i) { stored[k * kBits / 16].word[k * kBits % 16 / 4 + i] = codes.word[i]; });
    });
    if (!at_.exists) return;
    char* to = groups_.output + part_ * kPartBytes + std::uint64_t{at_.row} * groups_.output_row_bytes;
    if (in_row)
      static_for<kStores>([&](auto k) { store_aligned<kPartBytes / kStores>(to + 16 * k, stored[k]); });
    if (scaled && at_.rank == 0) groups_.scales.store(at_.row, at_.group, in_row ? scale.stored : 0);
  }

 private:
  // The compiler drops the arithmetic of the columns that half a pack lacks.
  static constexpr int kPackWidth = kColumns / kPacks;
  static constexpr int kPartBytes = kColumns * kBits / 8;
  static constexpr int kStores = divide_up(kPartBytes, 16);

  __device__ __forceinline__ const char* source(int input, int pack) const {
    const char* row = groups_.input[input] + std::uint64_t{at_.row} * groups_.input_row_bytes[input];
    return row + part_ * (groups_.pack_bytes * kColumns / kPackColumns) + pack * groups_.pack_bytes;
  }

  const Groups& groups_;
  ThreadPlace at_;
  std::uint32_t part_;
  RowWeight weight_{kInputs == 2 && groups_.weights != nullptr};
  Vector in_[kPacks][kInputs] = {};
};

// For a gated op. With no bits, it is the general one.
template <int kBits, int kColumns>
using FragmentOf = std::conditional_t<kBits == 0, GeneralFragment<2, kColumns / kPackColumns>,
                                      AlignedFragment<2, kBits, kColumns>>;

}  // namespace gpubench::kernels

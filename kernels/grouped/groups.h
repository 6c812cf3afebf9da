#pragma once

// The routed or quantised forward from bf16 or fp16, as far as the GPU and the host share it.
// A group is the columns of one row that share a scale, and a pack is eight of them. An output with no
// computed scales has groups too, of any size that keeps a warp busy.

#include <cstddef>
#include <cstdint>

#include "gpubench/routing.h"
#include "kernels/grouped/formula.h"
#include "kernels/grouped/scales.h"
#include "kernels/math/portable.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

struct RowRange {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

// Which rows are live. gpubench/routing.h states the rules.
struct Experts {
  const std::int32_t* counts = nullptr;  // null if every row is live
  std::uint32_t count = 0;
  std::int32_t most = 0;  // the bound of a count: the capacity, or with `prefix` all the rows
  bool prefix = false;

  GPUBENCH_INLINE RowRange rows_of(std::uint32_t expert) const {
    const std::uint32_t previous = prefix && expert > 0 ? clamped(counts[expert - 1]) : 0;
    const std::uint32_t own = clamped(counts[expert]);
    constexpr std::uint32_t kAlignment = kPrefixAlignment;
    const std::uint32_t first = divide_up(previous, kAlignment) * kAlignment;
    return {prefix ? first : expert * most, own > first ? own - first : 0};
  }

 private:
  GPUBENCH_INLINE std::uint32_t clamped(std::int32_t value) const {
    return static_cast<std::uint32_t>(std::max(std::min(value, most), 0));
  }
};

// Eight 16-bit numbers from any address, as a window on two aligned vectors. With a quantised output's many
// small stores, ShiftedLoad's words are too many requests.
struct WindowLoad {
  Vector low{};
  Vector high{};
  std::uint32_t shift = 0;

  // It needs 32 bytes from `from` on. Before the start it may read the rest of the aligned vector, which
  // every allocation includes.
  GPUBENCH_INLINE void fetch(const char* from) {
    shift = misalignment<16>(from);
    low = load_aligned<16>(from - shift);
    high = load_aligned<16>(from - shift + 16);
  }

  // The bytes from `end` on read as zero.
  GPUBENCH_INLINE void fetch_before(const char* from, const char* end) {
    const auto left = static_cast<int>(std::min<std::ptrdiff_t>(end - from, 16));
    GPUBENCH_UNROLL
    for (int at = 0; at < 16; at += 2) {
      if (at < left) low.word[at / 4] |= std::uint32_t{load_piece<std::uint16_t>(from + at)} << (at % 4 * 8);
    }
  }

  GPUBENCH_INLINE Vector value() const { return window<16, std::uint16_t>(low, high, shift); }
};

enum class Code { e4m3, int8, e2m1, input_dtype };

GPUBENCH_INLINE constexpr std::uint32_t bits_of(Code code) {
  return code == Code::e2m1 ? 4 : code == Code::input_dtype ? 16 : 8;
}

// One launch. A kernel waits for each 64 bytes of its parameters when it first reads them. So what the loads
// need comes first, and what the stores need lies beside what is read while the loads are on their way.
struct Groups {
  const char* input[2] = {};
  std::uint32_t input_row_bytes[2] = {};
  Divider threads_per_row;  // if lanes share a group
  std::uint32_t rows = 0;

  std::uint32_t last_part = 0;    // of a row, where a part is the columns of one AlignedFragment
  std::uint32_t pack_bytes = 16;  // 32 if interleaved; input[1] is then a vector past input[0]
  const float* weights = nullptr;
  ScaleRule rule;
  char* output = nullptr;
  std::uint32_t output_row_bytes = 0;
  int log2_sharers = 0;  // log2 of the lanes, or of the blocks, that share a group

  ScaleMap scales;
  Formula formula{};

  DType dtype = DType::bf16;
  Code code = Code::e4m3;
  bool has_padding = false;
  PaddedTiles padding;
  int columns = 0;
  int group_columns = 0;
  Divider per_row;  // With four scales in a word, this counts the groups that pad a row's last word.
  const char* input_end[2] = {};
};

struct GroupPlace {
  std::uint32_t row;
  std::uint32_t group;  // within the row
  bool exists;
  int first_column;
  int columns;  // not above 0 for a group that does not exist, or only pads

  GPUBENCH_INLINE GroupPlace(const Groups& groups, std::uint32_t in_row, std::uint32_t of_row, bool is_real)
      : row(in_row),
        group(of_row),
        exists(is_real),
        first_column(static_cast<int>(of_row) * groups.group_columns),
        columns(std::min(groups.columns - first_column, is_real ? groups.group_columns : 0)) {}
};

// A band is some adjacent rows, in each of which a warp has as many lanes. Scales that are stored by columns
// then still go out in runs.
GPUBENCH_INLINE std::uint32_t warps_in_bands(std::uint32_t rows, std::uint32_t threads_per_row,
                                             std::uint32_t band_rows) {
  return divide_up(divide_up(rows, band_rows) * threads_per_row, 32 / band_rows);
}

// The thread's row as the quotient, and its number within that row as the remainder.
GPUBENCH_INLINE Divider::Result place_in_bands(std::uint32_t thread, const Divider& threads_per_row,
                                               std::uint32_t band_rows) {
  if (band_rows == 1) return threads_per_row.divide(thread);
  const std::uint32_t lanes = 32 / band_rows;
  const Divider::Result at = threads_per_row.divide(thread / 32 * lanes + thread % lanes);
  return {at.quotient * band_rows + thread % 32 / lanes, at.remainder};
}

// The results of some packs of one row, before its weight. With one input there is no op.
template <int kInputs, int kPacks, class OnlyFunctor>
GPUBENCH_INLINE void compute_packs(const Groups& groups, Code code, Vector (*in)[kInputs],
                                   float (*y)[kPackColumns]) {
  if constexpr (kInputs == 1) {
    static_for<kPacks>([&](auto k) { decode_packs<1>(groups.dtype, in[k], &y[k]); });
  } else {
    groups.formula.visit<OnlyFunctor>([&]<class Functor>(Functor, bool may_interleave) {
      const auto as_accurate_as = [&]<class Number>(Number) {
        static_for<kPacks>([&](auto k) {
          if (may_interleave && groups.pack_bytes == 32) separate_pairs(in[k][0], in[k][1]);
          float x[2][kPackColumns];
          decode_packs<2>(groups.dtype, in[k], x);
          values_of<Functor, Number, kPackColumns>(x[0], x[1], groups.formula.p, y[k]);
        });
      };
      // Every kernel of a formula takes the same form of it, so that strides change no bits. Most built-in
      // ones have only one form, and a kernel for them all has no room for three copies of each.
      if constexpr (!std::is_void_v<OnlyFunctor> || requires { requires Functor::kHasFormForCodes; }) {
        code != Code::input_dtype     ? as_accurate_as(ForCodes{})
        : groups.dtype == DType::bf16 ? as_accurate_as(Bf16{})
                                      : as_accurate_as(Fp16{});
      } else {
        as_accurate_as(Fp32{});
      }
    });
  }
}

// A row's routing weight. It goes into the group's amax and factor, which spares each element a product.
struct RowWeight {
  bool exists = false;
  float value = 1;

  GPUBENCH_INLINE float times_amax(float amax) const { return exists ? fmaxf(amax * fabsf(value), 0) : amax; }

  // The factor of a group of zeros is so large that the product could overflow.
  GPUBENCH_INLINE float times_factor(float factor) const {
    return exists ? within(factor * value, FLT_MAX) : factor;
  }
};

// The codes of the first kColumns results.
template <int kColumns = kPackColumns>
GPUBENCH_INLINE Vector encode_codes(Code code, DType dtype, float* y, RowWeight weight, float scale_factor) {
  const float factor = code == Code::input_dtype ? weight.value : weight.times_factor(scale_factor);
  if (code == Code::e2m1) {
    const std::uint32_t signs = weight.exists && weight.value < 0 ? 0x88888888U : 0;
    return {{E2m1::encode_scaled<kColumns>(y, fabsf(factor)) ^ signs}};
  }
  if (code != Code::input_dtype || weight.exists) {
    GPUBENCH_UNROLL
    for (int i = 0; i < kColumns; ++i) y[i] *= factor;
  }
  if (code == Code::input_dtype) return encode_pack(dtype, y);
  return code == Code::e4m3 ? encode_vector<E4m3, kColumns>(y) : encode_vector<Int8, kColumns>(y);
}

template <int kInputs, bool kAligned>
struct GroupPack {
  int column;
  int columns;  // from this pack to the end of its group; it may be negative
  const char* source[kInputs];
  WindowLoad load[kInputs];

  GPUBENCH_INLINE void locate(const Groups& groups, const GroupPlace& place, int pack) {
    column = place.first_column + pack * kPackColumns;
    columns = place.columns - pack * kPackColumns;
    const std::uint32_t byte = column * (groups.pack_bytes / kPackColumns);
    GPUBENCH_UNROLL
    for (int i = 0; i < kInputs; ++i)
      source[i] = groups.input[i] + byte + std::uint64_t{place.row} * groups.input_row_bytes[i];
  }

  GPUBENCH_INLINE bool exists() const { return columns > 0; }

  GPUBENCH_INLINE bool is_clear_of_end(const Groups& groups) const {
    bool clear = true;
    // A distance that wraps only sends its thread to fetch_before().
    GPUBENCH_UNROLL
    for (int i = 0; i < kInputs; ++i)
      clear &= static_cast<std::uint32_t>(groups.input_end[i] - source[i]) >= 32;
    return kAligned || clear || !exists();
  }

  GPUBENCH_INLINE void fetch(const Groups& groups, bool clear_of_end) {
    if (!exists()) return;
    GPUBENCH_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      if constexpr (kAligned) {
        load[i].low = load_aligned<16>(source[i]);
      } else if (clear_of_end) {
        load[i].fetch(source[i]);
      } else {
        load[i].fetch_before(source[i], groups.input_end[i]);
      }
    }
  }

  GPUBENCH_INLINE Vector value(int input) const { return kAligned ? load[input].low : load[input].value(); }

  GPUBENCH_INLINE void store(const Groups& groups, const GroupPlace& place, float* y, RowWeight weight,
                             float factor) const {
    if (!exists()) return;
    char* row = groups.output + std::uint64_t{place.row} * groups.output_row_bytes;
    const auto at = static_cast<std::uint32_t>(column);
    const auto codes = [&] { return encode_codes(groups.code, groups.dtype, y, weight, factor); };
    if (groups.code == Code::e2m1) {
      // An odd row ends in half a byte of zeros.
      const std::uint32_t own = columns < kPackColumns ? (1U << 4 * columns) - 1 : ~0U;
      return store_codes<4>(row + at / 2, {{codes().word[0] & own}}, (columns + 1) / 2);
    }
    if (groups.code == Code::input_dtype) return store_numbers(row + 2 * at, codes());
    store_codes<8>(row + at, codes(), columns);
  }

 private:
  GPUBENCH_INLINE void store_numbers(char* to, const Vector& numbers) const {
    if (kAligned || (columns >= kPackColumns && misalignment<16>(to) == 0))
      return store_aligned<16>(to, numbers);
    store_part<16, std::uint16_t>(to, numbers, 0, 2 * columns);
  }

  template <int kBytes>
  static GPUBENCH_INLINE void store_codes(char* to, const Vector& codes, int room) {
    if (kAligned || (room >= kBytes && misalignment<kBytes>(to) == 0))
      return store_aligned<kBytes>(to, codes);
    if (kBytes == 8 && room >= 8) return store_straddling(to, codes);
    store_part<kBytes, std::uint8_t>(to, codes, 0, room);
  }
};

// A thread's fragment of a group: `kCount` packs, `step` apart.
template <int kInputs, bool kAligned, int kCount>
struct GroupFragment {
  GroupPack<kInputs, kAligned> pack[kCount];
  RowWeight weight;
  float y[kCount][kPackColumns];

  // Returns whether every pack is clear of the inputs' ends.
  GPUBENCH_INLINE bool locate(const Groups& groups, const GroupPlace& place, int first, int step) {
    bool clear = true;
    GPUBENCH_UNROLL
    for (int k = 0; k < kCount; ++k) {
      pack[k].locate(groups, place, first + k * step);
      clear &= pack[k].is_clear_of_end(groups);
    }
    return clear;
  }

  GPUBENCH_INLINE void fetch(const Groups& groups, const GroupPlace& place, bool clear_of_end) {
    GPUBENCH_UNROLL
    for (int k = 0; k < kCount; ++k) pack[k].fetch(groups, clear_of_end);
    weight.exists = kInputs == 2 && groups.weights != nullptr;
    if (weight.exists && place.columns > 0) weight.value = groups.weights[place.row];
  }

  // Returns the largest magnitude. A NaN is left out of it, so that it spoils only its own element.
  template <class OnlyFunctor>
  GPUBENCH_INLINE float compute(const Groups& groups) {
    Vector in[kCount][kInputs];
    static_for<kCount * kInputs>(
        [&](auto i) { in[i / kInputs][i % kInputs] = pack[i / kInputs].value(i % kInputs); });
    compute_packs<kInputs, kCount, OnlyFunctor>(groups, groups.code, in, y);
    float amax = 0;
    static_for<kCount * kPackColumns>([&](auto i) {
      if (kAligned || i % kPackColumns < pack[i / kPackColumns].columns)
        amax = fmaxf(amax, fabsf(y[i / kPackColumns][i % kPackColumns]));
    });
    return weight.times_amax(amax);
  }

  GPUBENCH_INLINE void store(const Groups& groups, const GroupPlace& place, float factor) {
    static_for<kCount>([&](auto k) { pack[k].store(groups, place, y[k], weight, factor); });
  }
};

// Gives the factor from a result to its code. The group's leader thread stores the scale.
GPUBENCH_INLINE float store_scale(const Groups& groups, const GroupPlace& place, float amax, float given,
                                  bool is_leader) {
  const Scale scale = groups.rule.of(amax, given);
  if (is_leader && place.exists)
    groups.scales.store(place.row, place.group, place.columns > 0 ? scale.stored : 0);
  return scale.factor;
}

// For threads that do not hold their group, and so read it once for the scale and again for the codes.
// `group_max` gives the largest value of the group's threads.
template <int kInputs, bool kAligned, class OnlyFunctor = void, class GroupMax>
GPUBENCH_INLINE void stream_group(const Groups& groups, const GroupPlace& place, int rank, int threads,
                                  const GroupMax& group_max) {
  const float given = groups.rule.load_given();
  float factor = fast_reciprocal(given);
  for (bool storing = !groups.rule.is_computed();; storing = true) {
    float amax = 0;
    for (int at = rank; at * kPackColumns < place.columns; at += threads) {
      GroupFragment<kInputs, kAligned, 1> fragment;
      fragment.fetch(groups, place, fragment.locate(groups, place, at, 0));
      amax = fmaxf(amax, fragment.template compute<OnlyFunctor>(groups));
      if (storing) fragment.store(groups, place, factor);
    }
    if (storing) return;
    factor = store_scale(groups, place, group_max(amax), given, rank == 0);
  }
}

}  // namespace gpubench::kernels

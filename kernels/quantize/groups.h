#pragma once

// fp8 output. A group is the columns of one row that share a scale; an item is eight of them.

#include <cstdint>

#include "kernels/arguments.h"
#include "kernels/elementwise/passes.h"
#include "kernels/math/indexing.h"
#include "kernels/ops/swish.h"

namespace gpubench::kernels {

constexpr int kGroupItemColumns = 8;

// The floor keeps an all-zero group from dividing 0 by 0.
GPUBENCH_INLINE float fp8_scale(float amax) {
  return fmaxf(amax * (1 / E4m3::kLargest), 1 / (E4m3::kLargest * 512));
}

template <class Number>
using SiluAndMulValues = ForwardPass<ops::Silu, PlainMultiplier, Number, Feed::apart>;

template <class Number>
struct StoredValues {
  static constexpr int kInputs = 1;
  static GPUBENCH_INLINE void compute(const Vector* in, float* y, Parameters /*p*/) {
    decode_vector<Number, 16>(in[0], y);
  }
};

// One launch.
template <class Values>
struct Groups {
  std::uint32_t count;
  Divider per_row;
  std::int64_t group_columns;
  std::int64_t columns;
  Source input[Values::kInputs];
  Target output;
  const float* fixed_scale;
  float* scales;   // one for each group, in order
  int team_shift;  // log2 of the lanes, or of the blocks, that share a group
  std::int64_t input_span[Values::kInputs];
};

struct GroupPlace {
  std::uint32_t row;
  std::int64_t first_column;
  std::int64_t columns;  // 0 for a group past the last
};

template <class Values>
GPUBENCH_INLINE GroupPlace place_of(const Groups<Values>& groups, std::uint32_t group) {
  const Divider::Result at = groups.per_row.divide(group);
  const std::int64_t first = at.remainder * groups.group_columns;
  const std::int64_t left = groups.columns - first;
  return {at.quotient, first,
          group >= groups.count         ? 0
          : left < groups.group_columns ? left
                                        : groups.group_columns};
}

template <class Values, bool kAligned>
struct GroupItem {
  std::int64_t column;
  int columns;  // how many of the eight exist; it may be negative
  ShiftedLoad<16, std::uint16_t> load[Values::kInputs];
  float y[kGroupItemColumns];

  GPUBENCH_INLINE void locate(const GroupPlace& place, std::int64_t item) {
    const std::int64_t left = place.columns - item * kGroupItemColumns;
    column = place.first_column + item * kGroupItemColumns;
    columns = left < kGroupItemColumns ? static_cast<int>(left) : kGroupItemColumns;
  }

  GPUBENCH_INLINE std::int64_t offset(const Groups<Values>& groups, const GroupPlace& place,
                                      int input) const {
    return place.row * groups.input[input].row_bytes + column * 2;
  }

  GPUBENCH_INLINE void fetch(const Groups<Values>& groups, const GroupPlace& place) {
    if (columns <= 0) return;
    GPUBENCH_UNROLL
    for (int i = 0; i < Values::kInputs; ++i) {
      if constexpr (kAligned) {
        load[i].low = load_aligned<16>(groups.input[i].data + offset(groups, place, i));
      } else {
        load[i].fetch(groups.input[i].data, groups.input_span[i], offset(groups, place, i));
      }
    }
  }

  // Returns the largest magnitude. A NaN is left out of it, so that it spoils only its own element.
  GPUBENCH_INLINE float compute() {
    Vector in[Values::kInputs];
    GPUBENCH_UNROLL
    for (int i = 0; i < Values::kInputs; ++i) in[i] = kAligned ? load[i].low : load[i].value();
    Values::compute(in, y, {});
    float amax = 0;
    GPUBENCH_UNROLL
    for (int i = 0; i < kGroupItemColumns; ++i) {
      if (kAligned || i < columns) amax = fmaxf(amax, fabsf(y[i]));
    }
    return amax;
  }

  GPUBENCH_INLINE void store(const Groups<Values>& groups, const GroupPlace& place, float inverse_scale) {
    if (columns <= 0) return;
    GPUBENCH_UNROLL
    for (float& value : y) value *= inverse_scale;
    const Vector codes = encode_vector<E4m3, 8>(y);
    char* to = groups.output.data + place.row * groups.output.row_bytes + column;
    if (kAligned || (columns == 8 && misalignment<8>(to) == 0)) {
      store_aligned<8>(to, codes);
    } else if (columns < 8) {
      store_part<8, std::uint8_t>(to, codes, 0, columns);
    } else {
      store_straddling(to, codes);
    }
  }

 private:
  // Eight bytes at any address, in at most four aligned pieces.
  static GPUBENCH_INLINE void store_straddling(char* to, const Vector& codes) {
    std::uint64_t bits = std::uint64_t{codes.word[1]} << 32 | codes.word[0];
    const auto put = [&]<class Piece>(Piece, bool wanted) {
      if (!wanted) return;
      store_piece<Piece>(to, static_cast<std::uint32_t>(bits));
      to += sizeof(Piece);
      bits >>= 8 * sizeof(Piece);
    };
    const std::uint32_t tail = misalignment<8>(to);
    const std::uint32_t head = 8 - tail;
    put(std::uint8_t{}, (head & 1) != 0);
    put(std::uint16_t{}, (head & 2) != 0);
    put(std::uint32_t{}, (head & 4) != 0);
    put(std::uint32_t{}, (tail & 4) != 0);
    put(std::uint16_t{}, (tail & 2) != 0);
    put(std::uint8_t{}, (tail & 1) != 0);
  }
};

// A group takes at most a warp's 32 threads, or a cluster's 8 blocks, so 32-bit counts hold this many.
constexpr std::int64_t kMaxGroupsPerLaunch = kMaxItemsPerLaunch / 32;

// Calls run(groups, aligned), which returns a Status, for each launch.
template <class Values, class Run>
Status run_groups(Groups<Values> whole, Extent extent, Output y, Scaling scaling, const Run& run) {
  // A fixed scale needs no groups, so any that keep a warp busy will do.
  whole.group_columns = std::min<std::int64_t>(scaling.fixed != nullptr ? 256 : scaling.group, extent.width);
  whole.output = as_bytes(y, DType::fp8_e4m3);
  whole.fixed_scale = scaling.fixed;
  bool aligned = extent.width % 8 == 0 && whole.group_columns % 8 == 0 &&
                 misalignment<8>(whole.output.data) == 0 && whole.output.row_bytes % 8 == 0;
  for (const Source& input : whole.input)
    aligned = aligned && misalignment<16>(input.data) == 0 && input.row_bytes % 16 == 0;

  const std::int64_t per_row = divide_up(extent.width, whole.group_columns);
  Status status = Status::ok;
  for_each_tile(extent.rows, per_row, kMaxGroupsPerLaunch, [&](const Tile& tile) {
    const std::int64_t first_column = tile.first_column * whole.group_columns;
    Groups<Values> groups = whole;
    groups.count = static_cast<std::uint32_t>(tile.rows * tile.columns);
    groups.per_row = Divider(static_cast<std::uint32_t>(tile.columns));
    groups.columns = std::min(tile.columns * whole.group_columns, extent.width - first_column);
    groups.output.data += tile.first_row * whole.output.row_bytes + first_column;
    if (scaling.computed != nullptr)
      groups.scales = scaling.computed + tile.first_row * per_row + tile.first_column;
    for (int i = 0; i < Values::kInputs; ++i) {
      groups.input[i].data += tile.first_row * whole.input[i].row_bytes + first_column * 2;
      groups.input_span[i] = (tile.rows - 1) * whole.input[i].row_bytes + groups.columns * 2;
    }
    if (status == Status::ok) status = run(groups, aligned);
  });
  return status;
}

// `form` is gate_then_up for SiluAndMulValues and unary for StoredValues.
template <template <class> class Values, class Run>
Status dispatch_fp8(Form form, Extent extent, Operands<Input> x, Output y, Scaling scaling, const Run& run) {
  Status status = Status::unsupported_dtype;
  visit_16_bit(extent.dtype, [&]<class Number>(Number) {
    status = check_extent(extent);
    if (status != Status::ok || is_empty(extent)) return;
    status =
        first_failure({check_operands(x, form, extent),
                       check_plain(y, {DType::fp8_e4m3, extent.rows, extent.width}), check_scaling(scaling)});
    if (status != Status::ok) return;
    Groups<Values<Number>> whole{};
    place_operands<Values<Number>::kInputs>(x, form, extent, whole.input);
    status = run_groups(whole, extent, y, scaling, run);
  });
  return status;
}

}  // namespace gpubench::kernels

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
  int group_columns;
  int columns;
  int team_shift;  // log2 of the lanes, or of the blocks, that share a group
  Patch<const char> input[Values::kInputs];
  Patch<char> output;
  const float* fixed_scale;
  float* scales;  // one for each group, in order
};

struct GroupPlace {
  std::uint32_t row;
  int first_column;
  int columns;  // 0 for a group past the last
};

template <class Values>
GPUBENCH_INLINE GroupPlace place_of(const Groups<Values>& groups, std::uint32_t group) {
  const Divider::Result at = groups.per_row.divide(group);
  const int first = static_cast<int>(at.remainder) * groups.group_columns;
  return {at.quotient, first,
          group < groups.count ? std::min(groups.columns - first, groups.group_columns) : 0};
}

template <class Values, bool kAligned>
struct GroupItem {
  using Load = ShiftedLoad<16, std::uint16_t>;

  int column;
  int columns;  // from this item to the end of its group; it may be negative
  Load load[Values::kInputs];
  float y[kGroupItemColumns];

  GPUBENCH_INLINE void locate(const GroupPlace& place, int item) {
    column = place.first_column + item * kGroupItemColumns;
    columns = place.columns - item * kGroupItemColumns;
  }

  GPUBENCH_INLINE bool exists() const { return columns > 0; }

  GPUBENCH_INLINE std::uint32_t offset(const Groups<Values>& groups, const GroupPlace& place,
                                       int input) const {
    return groups.input[input].offset(place.row, column * 2);
  }

  GPUBENCH_INLINE bool is_clear_of_end(const Groups<Values>& groups, const GroupPlace& place) const {
    bool clear = true;
    GPUBENCH_UNROLL
    for (int i = 0; i < Values::kInputs; ++i)
      clear &= Load::is_clear_of_end(groups.input[i], offset(groups, place, i));
    return kAligned || clear || !exists();
  }

  GPUBENCH_INLINE void fetch(const Groups<Values>& groups, const GroupPlace& place, bool clear_of_end) {
    if (!exists()) return;
    GPUBENCH_UNROLL
    for (int i = 0; i < Values::kInputs; ++i) {
      const char* from = groups.input[i].data + offset(groups, place, i);
      if constexpr (kAligned) {
        load[i].low = load_aligned<16>(from);
      } else {
        clear_of_end ? load[i].fetch(from) : load[i].fetch_pieces(groups.input[i], offset(groups, place, i));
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
    if (!exists()) return;
    GPUBENCH_UNROLL
    for (float& value : y) value *= inverse_scale;
    const Vector codes = encode_vector<E4m3, 8>(y);
    char* to = groups.output.data + groups.output.offset(place.row, column);
    if (kAligned || (columns >= 8 && misalignment<8>(to) == 0)) {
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

// Calls use(item, its largest magnitude) for every `step`th item of a group, loading one at a time.
template <bool kAligned, class Values, class Use>
GPUBENCH_INLINE void stream_items(const Groups<Values>& groups, const GroupPlace& place, int first, int step,
                                  const Use& use) {
  for (int at = first; at * kGroupItemColumns < place.columns; at += step) {
    GroupItem<Values, kAligned> item;
    item.locate(place, at);
    item.fetch(groups, place, item.is_clear_of_end(groups, place));
    use(item, item.compute());
  }
}

// A group lies in one launch.
constexpr std::int64_t kMaxGroupColumns = kMaxItemsPerLaunch * kGroupItemColumns;

// Calls run(groups, aligned), which returns a Status, for each launch.
template <class Values, class Run>
Status run_groups(const Source* inputs, Extent extent, Output y, Scaling scaling, const Run& run) {
  // A fixed scale needs no groups, so any that keep a warp busy will do.
  const std::int64_t group =
      std::min<std::int64_t>(scaling.fixed != nullptr ? 256 : scaling.group, extent.width);
  if (group > kMaxGroupColumns) return Status::bad_parameter;
  const Target output = as_bytes(y, DType::fp8_e4m3);
  std::int64_t row_bytes = output.row_bytes;
  bool aligned = extent.width % 8 == 0 && group % 8 == 0 && misalignment<8>(output.data) == 0 &&
                 output.row_bytes % 8 == 0;
  for (int i = 0; i < Values::kInputs; ++i) {
    aligned = aligned && misalignment<16>(inputs[i].data) == 0 && inputs[i].row_bytes % 16 == 0;
    row_bytes = std::max(row_bytes, inputs[i].row_bytes);
  }

  const std::int64_t per_row = divide_up(extent.width, group);
  Status status = Status::ok;
  for_each_tile(extent.rows, per_row, kMaxItemsPerLaunch / divide_up(group, kGroupItemColumns), row_bytes,
                [&](const Tile& tile) {
                  const std::int64_t first = tile.first_column * group;
                  const std::int64_t columns = std::min(tile.columns * group, extent.width - first);
                  Groups<Values> groups{static_cast<std::uint32_t>(tile.rows * tile.columns),
                                        Divider(static_cast<std::uint32_t>(tile.columns)),
                                        static_cast<int>(group), static_cast<int>(columns)};
                  for (int i = 0; i < Values::kInputs; ++i)
                    groups.input[i] = Patch(inputs[i], tile, 2 * first, 2 * columns);
                  groups.output = Patch(output, tile, first, columns);
                  groups.fixed_scale = scaling.fixed;
                  if (scaling.computed != nullptr)
                    groups.scales = scaling.computed + tile.first_row * per_row + tile.first_column;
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
    Source inputs[2];
    place_operands(x, form, extent, inputs);
    status = run_groups<Values<Number>>(inputs, extent, y, scaling, run);
  });
  return status;
}

}  // namespace gpubench::kernels

#pragma once

// A launch is a flat series of items, each a vector's worth of columns of one row. Flat, because a block a
// row leaves the card idle on few rows and wastes threads on narrow ones.

#include <cstdint>

#include "gpubench/parameters.h"
#include "kernels/math/indexing.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// A whole call, before it is cut into launches.
template <class Pass>
struct Work {
  Source input[Pass::kInputs];
  Target output[Pass::kOutputs];
  std::int64_t rows;
  std::int64_t columns;
  Parameters parameters;
};

// One launch.
template <class Pass>
struct Items {
  std::uint32_t count;
  Divider per_row;
  Patch<const char> input[Pass::kInputs];
  Patch<char> output[Pass::kOutputs];
  Parameters parameters;
  int columns;
  std::uint32_t clear_count;  // the first items, whose shifted loads are all clear of their inputs' ends
};

template <class Pass>
struct ItemPlace {
  std::uint32_t row;
  std::uint32_t in_row;

  GPUBENCH_INLINE void locate(const Items<Pass>& items, std::uint32_t index) {
    const Divider::Result place = items.per_row.divide(index);
    row = place.quotient;
    in_row = place.remainder;
  }
  GPUBENCH_INLINE std::uint32_t input_offset(const Items<Pass>& items, int input) const {
    return items.input[input].offset(row, in_row * Pass::input_bytes(input));
  }
  GPUBENCH_INLINE const char* input_address(const Items<Pass>& items, int input) const {
    return items.input[input].data + input_offset(items, input);
  }
  GPUBENCH_INLINE char* output_address(const Items<Pass>& items, int output) const {
    return items.output[output].data + items.output[output].offset(row, in_row * Pass::output_bytes(output));
  }
};

// An item of a launch whose rows all start and end on vectors.
template <class Pass>
struct AlignedItem : ItemPlace<Pass> {
  static constexpr bool kShifted = false;

  Vector in[Pass::kInputs];

  GPUBENCH_INLINE void fetch(const Items<Pass>& items) {
    static_for<Pass::kInputs>(
        [&](auto i) { in[i] = load_aligned<Pass::input_bytes(i)>(this->input_address(items, i)); });
  }

  GPUBENCH_INLINE void compute(const Items<Pass>& items, Vector* out) const {
    Pass::apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Pass>& items, const Vector* /*previous*/, const Vector* out) const {
    static_for<Pass::kOutputs>(
        [&](auto i) { store_aligned<Pass::output_bytes(i)>(this->output_address(items, i), out[i]); });
  }
};

// An item at any address. It stores the end of the previous item with the start of its own, so each row has
// one more item, whose own results are not used.
template <class Pass>
struct ShiftedItem : ItemPlace<Pass> {
  static constexpr bool kShifted = true;
  using Piece = typename Pass::Piece;

  ShiftedLoad<16, Piece> first;
  ShiftedLoad<Pass::input_bytes(Pass::kInputs - 1), Piece>
      others[Pass::kInputs];  // from 1; `first` may be wider

  template <class Use>
  GPUBENCH_INLINE void for_each_load(const Use& use) {
    use(first, 0);
    GPUBENCH_UNROLL
    for (int i = 1; i < Pass::kInputs; ++i) use(others[i], i);
  }

  // Only for an item below clear_count.
  GPUBENCH_INLINE void fetch(const Items<Pass>& items) {
    for_each_load([&](auto& load, int i) { load.fetch(this->input_address(items, i)); });
  }

  GPUBENCH_INLINE void fetch_pieces(const Items<Pass>& items) {
    for_each_load(
        [&](auto& load, int i) { load.fetch_pieces(items.input[i], this->input_offset(items, i)); });
  }

  GPUBENCH_INLINE void compute(const Items<Pass>& items, Vector* out) {
    Vector in[Pass::kInputs];
    for_each_load([&](auto& load, int i) { in[i] = load.value(); });
    Pass::apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Pass>& items, const Vector* previous, const Vector* out) const {
    const int left = items.columns - static_cast<int>(this->in_row) * Pass::kColumns;
    static_for<Pass::kOutputs>([&](auto i) {
      constexpr int kBytes = Pass::output_bytes(i);
      store_shifted<kBytes, Piece>(this->output_address(items, i), previous[i], out[i], this->in_row == 0,
                                   left * (kBytes / Pass::kColumns));
    });
  }
};

// Calls visitor(matrix, bytes of an item) for every input and output.
template <class Pass, class Matrices, class Visitor>
void for_each_matrix(Matrices& matrices, const Visitor& visitor) {
  for (int i = 0; i < Pass::kInputs; ++i) visitor(matrices.input[i], Pass::input_bytes(i));
  for (int i = 0; i < Pass::kOutputs; ++i) visitor(matrices.output[i], Pass::output_bytes(i));
}

// Rows that follow each other with no gap are one long row, whatever their width.
template <class Pass>
void join_contiguous_rows(Work<Pass>& work) {
  bool contiguous = true;
  for_each_matrix<Pass>(work, [&](const auto& matrix, int item_bytes) {
    contiguous = contiguous && matrix.row_bytes == work.columns * (item_bytes / Pass::kColumns);
  });
  if (!contiguous) return;
  work.columns *= work.rows;
  work.rows = 1;
}

template <class Pass>
bool is_aligned(const Work<Pass>& work) {
  bool aligned = work.columns % Pass::kColumns == 0;
  for_each_matrix<Pass>(work, [&](const auto& matrix, int item_bytes) {
    aligned = aligned && misalignment<16>(matrix.data) % item_bytes == 0 &&
              (work.rows == 1 || matrix.row_bytes % item_bytes == 0);
  });
  return aligned;
}

// A row's last item starts less than a vector past its end and loads two, so three vectors are at stake.
template <class Pass>
std::uint32_t count_clear_items(const Items<Pass>& items, const Tile& tile) {
  constexpr std::uint32_t kBytesAtStake = 3 * 16;
  const bool long_rows = tile.rows == 1 || std::ranges::all_of(items.input, [](const auto& input) {
                           return input.row_bytes >= kBytesAtStake;
                         });
  const std::int64_t at_stake = long_rows ? 4 : kBytesAtStake * (tile.columns + 1);
  return static_cast<std::uint32_t>(std::max<std::int64_t>(items.count - at_stake, 0));
}

// Cuts the work into launches of at most `most` vectors a matrix, and calls visitor(items, aligned) for each.
template <class Pass, class Visitor>
void for_each_launch(Work<Pass> work, std::int64_t most, const Visitor& visitor) {
  join_contiguous_rows(work);
  const bool aligned = is_aligned(work);
  std::int64_t row_bytes = 0;
  for_each_matrix<Pass>(work, [&](const auto& matrix, int /*item_bytes*/) {
    row_bytes = std::max(row_bytes, matrix.row_bytes);
  });
  for_each_tile(work.rows, divide_up(work.columns, Pass::kColumns), most, row_bytes, [&](const Tile& tile) {
    const std::int64_t per_row = tile.columns + (aligned ? 0 : 1);
    const std::int64_t columns =
        std::min(tile.columns * Pass::kColumns, work.columns - tile.first_column * Pass::kColumns);
    const auto patch = [&](const auto& matrix, int item_bytes) {
      return Patch(matrix, tile, tile.first_column * item_bytes, columns * (item_bytes / Pass::kColumns));
    };
    Items<Pass> items{static_cast<std::uint32_t>(tile.rows * per_row),
                      Divider(static_cast<std::uint32_t>(per_row))};
    for (int i = 0; i < Pass::kInputs; ++i) items.input[i] = patch(work.input[i], Pass::input_bytes(i));
    for (int i = 0; i < Pass::kOutputs; ++i) items.output[i] = patch(work.output[i], Pass::output_bytes(i));
    items.parameters = work.parameters;
    items.columns = static_cast<int>(columns);
    items.clear_count = count_clear_items(items, tile);
    visitor(items, aligned);
  });
}

}  // namespace gpubench::kernels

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

// One launch. The fields that aligned items read come first, so they share the fewest constant cache lines.
template <class Pass>
struct Items {
  std::uint32_t count;
  Divider per_row;
  Source input[Pass::kInputs];
  Target output[Pass::kOutputs];
  Parameters parameters;
  std::int64_t columns;
  std::int64_t input_span[Pass::kInputs];  // bytes from the first element to the end of the last
};

// An item of a launch whose rows all start and end on vectors.
template <class Pass>
struct AlignedItem {
  static constexpr bool kShifted = false;

  Divider::Result place;
  Vector in[Pass::kInputs];

  GPUBENCH_INLINE const char* address(const Items<Pass>& items, int input) const {
    return items.input[input].data + place.quotient * items.input[input].row_bytes +
           std::int64_t{place.remainder} * Pass::input_bytes(input);
  }

  GPUBENCH_INLINE bool has_input(const Items<Pass>& /*items*/) const { return true; }

  GPUBENCH_INLINE void fetch(const Items<Pass>& items) {
    static_for<Pass::kInputs>([&](auto i) { in[i] = load_aligned<Pass::input_bytes(i)>(address(items, i)); });
  }

  GPUBENCH_INLINE void compute(const Items<Pass>& items, Vector* out) const {
    Pass::apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Pass>& items, const Vector* /*previous*/, const Vector* out) const {
    static_for<Pass::kOutputs>([&](auto i) {
      constexpr int kBytes = Pass::output_bytes(i);
      const Target& target = items.output[i];
      store_aligned<kBytes>(
          target.data + place.quotient * target.row_bytes + std::int64_t{place.remainder} * kBytes, out[i]);
    });
  }
};

// An item at any address. It stores the end of the previous item with the start of its own, so each row has
// one more item, which only stores.
template <class Pass>
struct ShiftedItem {
  static constexpr bool kShifted = true;
  using Piece = typename Pass::Piece;
  static constexpr int kLastBytes = Pass::input_bytes(Pass::kInputs - 1);

  Divider::Result place;
  ShiftedLoad<16, Piece> first;
  ShiftedLoad<kLastBytes, Piece> others[Pass::kInputs];  // [0] is unused, as `first` may be wider

  GPUBENCH_INLINE std::int64_t offset(const Items<Pass>& items, int input) const {
    return place.quotient * items.input[input].row_bytes +
           std::int64_t{place.remainder} * Pass::input_bytes(input);
  }

  GPUBENCH_INLINE const char* address(const Items<Pass>& items, int input) const {
    return items.input[input].data + offset(items, input);
  }

  GPUBENCH_INLINE std::int64_t columns_left(const Items<Pass>& items) const {
    return items.columns - std::int64_t{place.remainder} * Pass::kColumns;
  }

  GPUBENCH_INLINE bool has_input(const Items<Pass>& items) const { return columns_left(items) > 0; }

  GPUBENCH_INLINE void fetch(const Items<Pass>& items) {
    if (!has_input(items)) return;
    first.fetch(items.input[0].data, items.input_span[0], offset(items, 0));
    GPUBENCH_UNROLL
    for (int i = 1; i < Pass::kInputs; ++i)
      others[i].fetch(items.input[i].data, items.input_span[i], offset(items, i));
  }

  GPUBENCH_INLINE void compute(const Items<Pass>& items, Vector* out) const {
    Vector in[Pass::kInputs] = {first.value()};
    GPUBENCH_UNROLL
    for (int i = 1; i < Pass::kInputs; ++i) in[i] = others[i].value();
    Pass::apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Pass>& items, const Vector* previous, const Vector* out) const {
    const int left =
        columns_left(items) < Pass::kColumns ? static_cast<int>(columns_left(items)) : Pass::kColumns;
    static_for<Pass::kOutputs>([&](auto i) {
      constexpr int kBytes = Pass::output_bytes(i);
      const Target& target = items.output[i];
      char* to = target.data + place.quotient * target.row_bytes + std::int64_t{place.remainder} * kBytes;
      store_shifted<kBytes, Piece>(to, previous[i], out[i], place.remainder == 0,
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

// Cuts the work into launches of at most `most` vectors a matrix, and calls visitor(items, aligned) for each.
template <class Pass, class Visitor>
void for_each_launch(Work<Pass> work, std::int64_t most, const Visitor& visitor) {
  join_contiguous_rows(work);
  const bool aligned = is_aligned(work);
  const std::int64_t spare = aligned ? 0 : 1;
  const std::int64_t vectors = divide_up(work.columns, Pass::kColumns);
  // A spare item can double a row's count, so such launches get half the room.
  for_each_tile(work.rows, vectors, most >> spare, [&](const Tile& tile) {
    Items<Pass> items{};
    items.count = static_cast<std::uint32_t>(tile.rows * (tile.columns + spare));
    items.per_row = Divider(static_cast<std::uint32_t>(tile.columns + spare));
    items.parameters = work.parameters;
    items.columns =
        std::min(tile.columns * Pass::kColumns, work.columns - tile.first_column * Pass::kColumns);
    std::copy_n(work.input, Pass::kInputs, items.input);
    std::copy_n(work.output, Pass::kOutputs, items.output);
    for_each_matrix<Pass>(items, [&](auto& matrix, int item_bytes) {
      matrix.data += tile.first_row * matrix.row_bytes + tile.first_column * item_bytes;
    });
    for (int i = 0; i < Pass::kInputs; ++i) {
      items.input_span[i] = (tile.rows - 1) * items.input[i].row_bytes +
                            items.columns * (Pass::input_bytes(i) / Pass::kColumns);
    }
    visitor(items, aligned);
  });
}

}  // namespace gpubench::kernels

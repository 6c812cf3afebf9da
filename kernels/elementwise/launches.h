#pragma once

// From a whole call to its launches, and the kind of item that suits them.

#include <algorithm>
#include <type_traits>

#include "kernels/elementwise/aligned.h"
#include "kernels/elementwise/items.h"
#include "kernels/tuning.h"

namespace gpubench::kernels {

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

template <class Pass>
constexpr ItemBytes item_bytes() {
  ItemBytes bytes{};
  for (int i = 0; i < Pass::kInputs; ++i) bytes.read += Pass::input_bytes(i);
  for (int i = 0; i < Pass::kOutputs; ++i) bytes.written += Pass::output_bytes(i);
  return bytes;
}

template <class Pass, class Item, class Visitor>
void cut_into_launches(const Work<Pass>& work, std::int64_t most, const Visitor& visitor) {
  std::int64_t row_bytes = 0;
  for_each_matrix<Pass>(work, [&](const auto& matrix, int /*item_bytes*/) {
    row_bytes = std::max(row_bytes, matrix.row_bytes);
  });
  for_each_tile(work.rows, divide_up(work.columns, Pass::kColumns), most, row_bytes, [&](const Tile& tile) {
    const std::int64_t per_row = tile.columns + (Item::kShifted ? 1 : 0);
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
    if constexpr (std::is_same_v<Item, AlignedItems<Pass>>) {
      visitor(Item(items));
    } else {
      visitor(items, std::type_identity<Item>{});
    }
  });
}

// The same work in items of fewer bytes.
template <int kBytes, class Pass>
auto narrowed(const Work<Pass>& work) {
  return bits_as<Work<typename Pass::template Narrow<kBytes>>>(work);
}

// Cuts the work into launches of at most `most` items. For each it calls visitor(AlignedItems), or
// visitor(Items, the type of item).
template <class Pass, class Visitor>
void for_each_launch(Work<Pass> work, const Card& card, std::int64_t most, const Visitor& visitor) {
  using Half = typename Pass::template Narrow<8>;
  using Loose = typename Pass::template Narrow<4>;
  join_contiguous_rows(work);
  const Alignment alignment = is_aligned(work)                ? Alignment::vector
                              : is_aligned(narrowed<8>(work)) ? Alignment::half
                                                              : Alignment::element;
  switch (choose_access(card, work.rows * divide_up(work.columns, Pass::kColumns), item_bytes<Pass>(),
                        alignment)) {
    case Access::vectors:
      if constexpr (suits_vectors(item_bytes<Pass>()))
        cut_into_launches<Pass, AlignedItems<Pass>>(work, most, visitor);
      return;
    case Access::halves:
      return cut_into_launches<Half, AlignedItems<Half>>(narrowed<8>(work), most, visitor);
    case Access::shifted:
      return cut_into_launches<Pass, ShiftedItem<Pass>>(work, most, visitor);
    case Access::elements:
      return cut_into_launches<Loose, LooseItem<Loose>>(narrowed<4>(work), most, visitor);
  }
}

}  // namespace gpubench::kernels

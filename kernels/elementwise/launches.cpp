#include "kernels/elementwise/launches.h"

#include <algorithm>

namespace gpubench::kernels {
namespace {

// Calls visitor(matrix, bytes of an item) for every input and output.
template <class Visitor>
void for_each_matrix(const Work& work, const ItemShape& shape, const Visitor& visitor) {
  for (int i = 0; i < shape.inputs; ++i) visitor(work.input[i], shape.input_bytes[i]);
  for (int i = 0; i < shape.outputs; ++i) visitor(work.output[i], shape.output_bytes[i]);
}

// Rows that follow each other with no gap are one long row, whatever their width.
void join_contiguous_rows(Work& work, const ItemShape& shape) {
  bool contiguous = true;
  for_each_matrix(work, shape, [&](const auto& matrix, int item_bytes) {
    contiguous = contiguous && matrix.row_bytes == work.columns * (item_bytes / shape.columns);
  });
  if (!contiguous) return;
  work.columns *= work.rows;
  work.rows = 1;
}

bool is_aligned(const Work& work, const ItemShape& shape) {
  bool aligned = work.columns % shape.columns == 0;
  for_each_matrix(work, shape, [&](const auto& matrix, int item_bytes) {
    aligned = aligned && misalignment<16>(matrix.data) % item_bytes == 0 &&
              (work.rows == 1 || matrix.row_bytes % item_bytes == 0);
  });
  return aligned;
}

const Launcher& choose_launcher(const Work& work, const Launchers& launchers, const Card& card) {
  const ItemShape& whole = launchers.vectors.shape;
  const Alignment alignment = is_aligned(work, whole)                    ? Alignment::vector
                              : is_aligned(work, launchers.halves.shape) ? Alignment::half
                                                                         : Alignment::element;
  const Access access =
      choose_access(card, work.rows * divide_up(work.columns, whole.columns), whole.bytes(), alignment);
  return access == Access::vectors   ? launchers.vectors
         : access == Access::halves  ? launchers.halves
         : access == Access::shifted ? launchers.shifted
                                     : launchers.elements;
}

// A row's last item starts less than a vector past its end and loads two, so three vectors are at stake.
std::uint32_t count_clear_items(const Items<AnyShape>& items, int inputs, const Tile& tile) {
  constexpr std::uint32_t kBytesAtStake = 3 * 16;
  const auto is_long = [](const Patch<const char>& input) { return input.row_bytes >= kBytesAtStake; };
  const bool long_rows = tile.rows == 1 || std::all_of(items.input, items.input + inputs, is_long);
  const std::int64_t at_stake = long_rows ? 4 : kBytesAtStake * (tile.columns + 1);
  return static_cast<std::uint32_t>(std::max<std::int64_t>(items.count - at_stake, 0));
}

Items<AnyShape> items_of(const Work& work, const ItemShape& shape, bool shifted, const Tile& tile) {
  const std::int64_t per_row = tile.columns + (shifted ? 1 : 0);
  const std::int64_t columns =
      std::min(tile.columns * shape.columns, work.columns - tile.first_column * shape.columns);
  const auto patch = [&](const auto& matrix, int item_bytes) {
    return Patch(matrix, tile, tile.first_column * item_bytes, columns * (item_bytes / shape.columns));
  };
  Items<AnyShape> items{static_cast<std::uint32_t>(tile.rows * per_row),
                        Divider(static_cast<std::uint32_t>(per_row))};
  for (int i = 0; i < shape.inputs; ++i) items.input[i] = patch(work.input[i], shape.input_bytes[i]);
  for (int i = 0; i < shape.outputs; ++i) items.output[i] = patch(work.output[i], shape.output_bytes[i]);
  items.parameters = work.parameters;
  items.columns = static_cast<int>(columns);
  items.clear_count = count_clear_items(items, shape.inputs, tile);
  return items;
}

}  // namespace

Status launch_work(Work work, const Launchers& launchers, const Card& card, std::int64_t most,
                   Launch launch) {
  join_contiguous_rows(work, launchers.vectors.shape);
  const Launcher& chosen = choose_launcher(work, launchers, card);
  const bool shifted = &chosen == &launchers.shifted;
  std::int64_t row_bytes = 0;
  for_each_matrix(work, chosen.shape, [&](const auto& matrix, int /*item_bytes*/) {
    row_bytes = std::max(row_bytes, matrix.row_bytes);
  });
  Status status = Status::ok;
  for_each_tile(work.rows, divide_up(work.columns, chosen.shape.columns), most, row_bytes,
                [&](const Tile& tile) {
                  if (status == Status::ok)
                    status = chosen.launch(items_of(work, chosen.shape, shifted, tile), card, launch);
                });
  return status;
}

}  // namespace gpubench::kernels

// Chooses the kind of pack for an elementwise call, and cuts the call into launches.

#include "kernels/elementwise/launches.h"

#include <algorithm>

namespace gpubench::kernels {
namespace {

// Calls visitor(matrix, bytes of a pack) for every input and output.
template <class Visitor>
void for_each_matrix(const Work& work, const PackShape& shape, const Visitor& visitor) {
  for (int i = 0; i < shape.inputs; ++i) visitor(work.input[i], shape.input_bytes[i]);
  for (int i = 0; i < shape.outputs; ++i) visitor(work.output[i], shape.output_bytes[i]);
}

// Rows that follow each other with no gap are one long row, whatever their width.
void join_contiguous_rows(Work& work, const PackShape& shape) {
  bool contiguous = true;
  for_each_matrix(work, shape, [&](const auto& matrix, int pack_bytes) {
    contiguous = contiguous && matrix.row_bytes == work.columns * (pack_bytes / shape.columns);
  });
  if (!contiguous) return;
  work.columns *= work.rows;
  work.rows = 1;
}

bool is_aligned(const Work& work, const PackShape& shape) {
  bool aligned = work.columns % shape.columns == 0;
  for_each_matrix(work, shape, [&](const auto& matrix, int pack_bytes) {
    aligned = aligned && misalignment<16>(matrix.data) % pack_bytes == 0 &&
              (work.rows == 1 || matrix.row_bytes % pack_bytes == 0);
  });
  return aligned;
}

const Launcher& choose_launcher(const Work& work, const Launchers& launchers, const Card& card) {
  const PackShape& whole = launchers.vectors.shape;
  const Alignment alignment = is_aligned(work, whole)                    ? Alignment::vector
                              : is_aligned(work, launchers.halves.shape) ? Alignment::half
                                                                         : Alignment::element;
  const Access access = choose_access(card, work.rows, divide_up(work.columns, whole.columns), whole.bytes,
                                      whole.carries, alignment);
  return access == Access::vectors   ? launchers.vectors
         : access == Access::halves  ? launchers.halves
         : access == Access::shifted ? launchers.shifted
                                     : launchers.elements;
}

Packs packs_of(const Work& work, const PackShape& shape, const Tile& tile) {
  const std::int64_t columns =
      std::min(tile.columns * shape.columns, work.columns - tile.first_column * shape.columns);
  const auto tile_view = [&](const auto& matrix, int pack_bytes) {
    return TileView(matrix, tile, tile.first_column * pack_bytes, columns * (pack_bytes / shape.columns));
  };
  Packs packs{.rows = static_cast<std::uint32_t>(tile.rows),
              .per_row = static_cast<std::uint32_t>(tile.columns),
              .columns = static_cast<int>(columns),
              .parameters = work.parameters,
              .op = work.op};
  for (int i = 0; i < shape.inputs; ++i) packs.input[i] = tile_view(work.input[i], shape.input_bytes[i]);
  for (int i = 0; i < shape.outputs; ++i) packs.output[i] = tile_view(work.output[i], shape.output_bytes[i]);
  return packs;
}

}  // namespace

Status launch_work(Work work, const Launchers& launchers, const Card& card, std::int64_t most,
                   Launch launch) {
  join_contiguous_rows(work, launchers.vectors.shape);
  const Launcher& chosen = choose_launcher(work, launchers, card);
  std::int64_t row_bytes = 0;
  for_each_matrix(work, chosen.shape, [&](const auto& matrix, int /*pack_bytes*/) {
    row_bytes = std::max(row_bytes, matrix.row_bytes);
  });
  Status status = Status::ok;
  for_each_tile(work.rows, divide_up(work.columns, chosen.shape.columns), most, row_bytes,
                [&](const Tile& tile) {
                  if (status == Status::ok)
                    status = chosen.launch(packs_of(work, chosen.shape, tile), card, launch);
                });
  return status;
}

}  // namespace gpubench::kernels

#pragma once

// Which rows a block works on. The host does not know the lengths, so it launches a slot for every block's
// worth of the total and a spare one for each sequence. Blocks are then about equally full whatever the
// lengths, and neighbours share a sequence, which keeps what they stream in L2.

#include <algorithm>
#include <cstdint>

#include "kernels/attention/problem.h"

namespace gpubench::kernels::attention {

// Tiles start at their sequence's first row, so only those on the diagonal need a mask.
constexpr int kTileRows = 64;

GPUBENCH_INLINE std::int64_t count_slots(const RaggedBatch& batch, int held_tiles) {
  return batch.total_length / (held_tiles * kTileRows) + batch.sequences;
}

struct Assignment {
  int sequence;
  std::int64_t first_row;  // of the sequence
  int length;
  int first_held;  // these three count tiles in the sequence
  int first_streamed;
  int steps;  // 0 for a spare slot

  // Whether a held tile has any unmasked score with a streamed one.
  GPUBENCH_INLINE bool meets(Pass pass, int held, int streamed) const {
    return holds_queries(pass) ? streamed <= held && held * kTileRows < length : streamed >= held;
  }
};

template <int kHeldTiles>
GPUBENCH_INLINE Assignment assign(const RaggedBatch& batch, Pass pass, std::uint32_t slot) {
  const auto first_slot = [&](int sequence) {
    return static_cast<std::uint32_t>(static_cast<std::uint64_t>(batch.offsets[sequence]) /
                                      (kHeldTiles * kTileRows)) +
           sequence;
  };
  int sequence = 0;
  for (auto end = static_cast<int>(batch.sequences); end - sequence > 1;) {
    const int middle = (sequence + end) / 2;
    (first_slot(middle) <= slot ? sequence : end) = middle;
  }
  const std::int64_t first_row = batch.offsets[sequence];
  // Whatever the offsets hold, no row outside the tensors and no weight outside the tables is touched.
  const std::int64_t rows = std::min(batch.offsets[sequence + 1], batch.total_length) - first_row;
  const auto length = static_cast<int>(first_row < 0 || rows < 0 ? 0 : std::min(rows, batch.max_length));
  const int tiles = divide_up(length, kTileRows);
  const int blocks = divide_up(tiles, kHeldTiles);
  const std::uint32_t place = slot - first_slot(sequence);
  if (place >= static_cast<std::uint32_t>(blocks)) return {};

  // The blocks with the most steps start first: the last queries, and the first keys.
  const int held = kHeldTiles * (holds_queries(pass) ? blocks - 1 - int(place) : int(place));
  if (holds_queries(pass)) return {sequence, first_row, length, held, 0, std::min(held + kHeldTiles, tiles)};
  return {sequence, first_row, length, held, held, tiles - held};
}

}  // namespace gpubench::kernels::attention

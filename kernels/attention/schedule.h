#pragma once

// Which rows a block works on. The host does not know the lengths, so it launches a slot for every block's
// worth of the total, and then one for each sequence. Neighbours share a sequence, which keeps what they
// stream in L2. Each sequence's heaviest block starts first, and its lightest takes the slot at the end,
// where such blocks fill the SMs that would else wait for the last heavy ones.

#include <algorithm>
#include <cstdint>

#include "kernels/attention/problem.h"
#include "kernels/tuning.h"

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

// For how many lanes of a warp `holds(lane)` is true.
template <class Predicate>
GPUBENCH_INLINE int count_lanes(const Predicate& holds) {
#ifdef __CUDA_ARCH__
  return __popc(__ballot_sync(~0U, holds(static_cast<int>(threadIdx.x % kWarp))));
#else
  int count = 0;
  for (int lane = 0; lane < kWarp; ++lane) count += holds(lane) ? 1 : 0;
  return count;
#endif
}

// The last sequence that starts before this row. Each round waits for memory once, and narrows it 32 times.
GPUBENCH_INLINE int last_sequence_before(const RaggedBatch& batch, std::int64_t row) {
  const auto sequences = static_cast<int>(batch.sequences);
  int found = 0;
  for (int span = sequences; span > 1;) {
    span = divide_up(span, kWarp);
    const int before = count_lanes([&](int lane) {
      const int sequence = found + lane * span;
      return sequence < sequences && batch.offsets[sequence] < row;
    });
    found += span * std::max(before - 1, 0);
  }
  return found;
}

// A whole warp must call it together.
template <int kHeldTiles>
GPUBENCH_INLINE Assignment assign(const RaggedBatch& batch, Pass pass, std::uint32_t slot) {
  constexpr std::int64_t kRows = kHeldTiles * kTileRows;
  const std::int64_t extra = slot - batch.total_length / kRows;
  const int sequence = extra >= 0 ? static_cast<int>(extra) : last_sequence_before(batch, (slot + 1) * kRows);
  const std::int64_t first_row = batch.offsets[sequence];
  // Whatever the offsets hold, no row outside the tensors and no weight outside the tables is touched.
  const std::int64_t rows = std::min(batch.offsets[sequence + 1], batch.total_length) - first_row;
  const auto length = static_cast<int>(first_row < 0 || rows < 0 ? 0 : std::min(rows, batch.max_length));
  const int tiles = divide_up(length, kTileRows);
  const int blocks = divide_up(tiles, kHeldTiles);
  const std::int64_t place = extra >= 0 ? blocks - 1 : slot - first_row / kRows;
  if (place < 0 || (extra < 0 && place >= blocks - 1)) return {};

  // The last queries and the first keys have the most steps.
  const int held = kHeldTiles * (holds_queries(pass) ? blocks - 1 - int(place) : int(place));
  if (holds_queries(pass)) return {sequence, first_row, length, held, 0, std::min(held + kHeldTiles, tiles)};
  return {sequence, first_row, length, held, held, tiles - held};
}

}  // namespace gpubench::kernels::attention

#pragma once

// Which of a tile's scores a thread gets. The tensor cores deal them out in scattered pairs, but a tile's
// rows may lie in shared memory in any order. Each layout gives a thread's first row and column, and for an
// index in a Fragment, how far on from those its score is. A block's held tiles count as one.

#include "kernels/attention/schedule.h"

namespace gpubench::kernels::attention {

enum class RowOrder { plain, held, streamed };

// The row that lies at a place in shared memory. It only moves bits, so row(a | b) is row(a) + row(b).
GPUBENCH_INLINE constexpr std::uint32_t row_at(RowOrder order, std::uint32_t place) {
  if (order == RowOrder::held) return (place & 48) | (place & 7) << 1 | (place & 8) >> 3;
  if (order == RowOrder::streamed) return (place & 6) << 3 | (place & 56) >> 2 | (place & 1);
  return place;
}

// The same score of each of a warp's threads is on one of 14 neighbouring diagonals, so their time weights
// are seldom in one bank.
struct Scatter {
  static constexpr RowOrder kHeldOrder = RowOrder::plain;
  static constexpr RowOrder kStreamedOrder = RowOrder::plain;
  static constexpr int kRowStep = 8;

  std::uint32_t thread;

  GPUBENCH_INLINE int first_row() const { return static_cast<int>(thread / kWarp * 16 + thread % kWarp / 4); }
  GPUBENCH_INLINE int first_column() const { return static_cast<int>(thread % 4 * 2); }
  static GPUBENCH_INLINE constexpr int row(int index) { return index / 2 % 2 * kRowStep; }
  static GPUBENCH_INLINE constexpr int column(int index) { return index / 4 * 8 + index % 2; }
};

// Neighbouring rows by neighbouring columns. A patch has only 17 diagonals, and the same score of each of a
// warp's patches is on a different one, so their gradients seldom meet at one weight.
struct Patch {
  static constexpr RowOrder kHeldOrder = RowOrder::held;
  static constexpr RowOrder kStreamedOrder = RowOrder::streamed;
  static constexpr int kRowStep = 1;
  static constexpr int kRows = 2;
  static constexpr int kColumns = 16;
  static constexpr int kDiagonals = kRows + kColumns - 1;

  std::uint32_t thread;

  GPUBENCH_INLINE int first_row() const { return static_cast<int>(thread / 4 * kRows); }
  GPUBENCH_INLINE int first_column() const { return static_cast<int>(thread % 4 * kColumns); }
  static GPUBENCH_INLINE constexpr int row(int index) { return index / 2 % 2; }
  static GPUBENCH_INLINE constexpr int column(int index) { return index / 4 * 2 + index % 2; }

  static GPUBENCH_INLINE constexpr int index(int row, int column) {
    return column / 2 * 4 + row * 2 + column % 2;
  }
  // A diagonal is a column less a row.
  GPUBENCH_INLINE int first_diagonal() const { return first_column() - first_row() - (kRows - 1); }

  // In order of rank, each of a warp's patches starts kRows diagonals after the last.
  GPUBENCH_INLINE int rank() const { return static_cast<int>(thread % 4 * 8 + 7 - thread % kWarp / 4); }
  static GPUBENCH_INLINE int lane_of_rank(int rank) { return (~rank & 7) * 4 + (rank >> 3 & 3); }
};

// The query less the key, on a diagonal of two tiles.
GPUBENCH_INLINE int distance_on(Pass pass, int held_tile, int streamed_tile, int diagonal) {
  const int ahead = (streamed_tile - held_tile) * kTileRows + diagonal;
  return holds_queries(pass) ? -ahead : ahead;
}

}  // namespace gpubench::kernels::attention

#pragma once

// The arguments of the kernels that compute y = formula(x·gateᵀ, x·upᵀ), and the order of their tiles.

#include <algorithm>

#include "gpubench/parameters.h"
#include "kernels/grouped/scales.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// Every packing of the weights is two matrices with a row stride, so the kernels know of no other.
struct Product {
  Source x;
  Source weights[2];  // the gate's, then up's
  int rows;
  int width;  // of y
  int hidden;
  Target y;
  Source bias[2];  // a number for each row of the weights, or null
  Parameters p;
  ScaleRule rule;  // if y is fp8
  ScaleMap scales;

  template <class Number>
  GPUBENCH_INLINE float bias_of(int half, int column) const {
    return Number::decode(load_piece<std::uint16_t>(bias[half].data + column * bias[half].row_bytes));
  }
};

// The driver's CUtensorMap: a matrix, and the box that one copy takes from it.
struct alignas(64) TensorMap {
  std::uint64_t opaque[16];
};

constexpr int kStreamedDepth = 128;  // the numbers of a row that a warp takes at once
constexpr int kSliceDepth = 64;      // the numbers of a row that one copy takes
constexpr int kSliceRowBytes = 2 * kSliceDepth;
constexpr int kWgmmaRows = 64;
constexpr int kBarrierBytes = 1024;  // They come first, and the swizzle needs this alignment after them.

// How a block's warpgroups divide its tiles.
enum class Schedule {
  single,       // There is only one.
  cooperative,  // Each of two takes half the rows of every tile.
  ping_pong,    // Two take tiles in turn, so that one's epilogue runs behind the other's products.
};

// What the tiled kernel is compiled for.
struct TileShape {
  Schedule schedule;
  int rows;
  int columns;  // of y, so a tile has twice as many rows of weights
  int slices;   // in a stage

  GPUBENCH_INLINE constexpr int consumers() const { return schedule == Schedule::single ? 1 : 2; }
  GPUBENCH_INLINE constexpr int sharers() const { return schedule == Schedule::cooperative ? 2 : 1; }
  GPUBENCH_INLINE constexpr int threads() const { return schedule == Schedule::single ? 224 : 384; }
};

struct TileIndex {
  int row;
  int column;
};

// What the tiled kernel learns at its launch. A cluster's blocks take a patch of adjacent tiles. Those in a
// row of it share their x, and those in a column their weights.
struct Tiling {
  TileIndex cluster;  // the tiles of a patch: 1 or 2 rows, and 1, 2 or 4 in all
  TileIndex patches;
  TileIndex last_corner;
  int band;    // in rows of patches
  int x_rows;  // of a tile; fewer than its shape has if there are no more
  int x_part;  // the rows of those that each block copies
  int stages;
  bool weights_read_once;

  GPUBENCH_INLINE int blocks_of_cluster() const { return cluster.row * cluster.column; }
  GPUBENCH_INLINE int patch_count() const { return patches.row * patches.column; }

  // In a slice the weights follow x, at the start of a group of eight rows.
  GPUBENCH_INLINE int x_bytes() const { return ((x_rows + 7) & ~7) * kSliceRowBytes; }
  GPUBENCH_INLINE int slice_bytes(int columns) const { return x_bytes() + 2 * columns * kSliceRowBytes; }

  GPUBENCH_INLINE TileIndex within_patch(int rank) const {
    return cluster.row == 1 ? TileIndex{0, rank} : TileIndex{rank & 1, rank >> 1};
  }

  // The first row and column of a block's tile. Patches go down a band and then along it, so that its x stays
  // in L2 while the weights pass once. The copy engine is slow to make up rows that a matrix lacks, so a tile
  // that would jut out moves back, and repeats some of its neighbour's results.
  GPUBENCH_INLINE TileIndex corner(const TileShape& shape, int patch, int rank) const {
    const int first = patch / (band * patches.column) * band;
    const int height = std::min(patches.row - first, band);
    const int within = patch - first * patches.column;
    const int row = (first + within % height) * cluster.row + within_patch(rank).row;
    const int column = within / height * cluster.column + within_patch(rank).column;
    return {std::min(row * shape.rows, last_corner.row),
            std::min(column * shape.columns, last_corner.column)};
  }
};

struct TiledProduct {
  TensorMap maps[3];  // of the gate's weights, of up's and of x
  Tiling tiling;
  Product product;
};

#ifdef __CUDACC__
// Two lanes whose numbers differ by `bit` transpose the square of their words.
__device__ __forceinline__ void trade(std::uint32_t& first, std::uint32_t& second, int bit) {
  const bool upper = (threadIdx.x & bit) != 0;
  const std::uint32_t got = __shfl_xor_sync(~0U, upper ? first : second, bit);
  first = upper ? got : first;
  second = upper ? second : got;
}
#endif

}  // namespace gpubench::kernels

#pragma once

// Chooses the kernel and the tiles of a product. The estimates are least-squares fits to timings on an H200.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/card.h"
#include "kernels/linear/product.h"

namespace gpubench::kernels {

constexpr int kWidestTile = 128;
constexpr int kMostBlockSharedBytes = 227 << 10;  // on Hopper

// The streamed kernel starts sooner than the copy engine, but each of its blocks reads all of x.
inline bool is_streamed(const Product& product) { return product.rows <= 16 && !product.rule.is_computed(); }

// Eight warps have more loads in flight, but their blocks would leave a second wave half empty.
inline int streaming_warps(const Card& card, const Product& product) {
  const int blocks_of_sm = divide_up(product.width / 8, card.sm_count);
  if (product.rows > 8) return blocks_of_sm <= 2 ? 8 : 4;
  return blocks_of_sm <= 3 || blocks_of_sm > 7 ? 8 : 4;
}

struct TilePlan {
  TileShape shape;
  Tiling tiling;
  int blocks;
  double microseconds;

  // wgmma may read rows of x past the last slice.
  int shared_bytes() const {
    const int slice = tiling.slice_bytes(shape.columns);
    return kBarrierBytes + tiling.stages * shape.slices * slice +
           std::max(shape.rows * kSliceRowBytes - slice, 0);
  }
};

// Near the larger of two times, and somewhat above it where they are alike.
inline double smooth_max(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

inline double estimate_us(const Card& card, const Product& product, const TilePlan& plan) {
  const auto& [shape, tiling, blocks, microseconds] = plan;
  const double tiles = static_cast<double>(tiling.patch_count()) * tiling.blocks_of_cluster();
  const double waves = std::ceil(tiles / blocks);
  const double even_waves = tiles / card.sm_count;
  // A slice waits for the tensor cores, for L2, or for its stage's barriers.
  const double products = 4.62e-5 * shape.rows * shape.columns;
  const double from_l2 =
      (1.29e-3 * tiling.x_part + 3.32e-3 * shape.columns / tiling.cluster.row) * std::min(even_waves, 1.0);
  const double slice = smooth_max(smooth_max(products, from_l2), 0.038 + 0.124 / shape.slices);
  // At the power cap, the SMs that a last wave leaves idle let the others run faster.
  const double on_chip = (0.85 * waves + 0.15 * even_waves) * slice * product.hidden / kSliceDepth;
  const double from_memory = 0.98e-6 * product.width * product.hidden;
  const double epilogues = shape.schedule == Schedule::ping_pong     ? 1
                           : shape.schedule == Schedule::cooperative ? 0.82 * waves
                                                                     : waves;
  return 2.6 + smooth_max(on_chip, from_memory) + epilogues * 1.5e-4 * tiling.x_rows * shape.columns;
}

// It chooses the shape's slices, unless it has some.
inline TilePlan plan_with(const Card& card, const Product& product, TileShape shape, TileIndex cluster) {
  constexpr int kBandRows = 2048;
  Tiling tiling{.cluster = cluster, .x_rows = std::min(shape.rows, product.rows)};
  tiling.patches = {divide_up(product.rows, shape.rows * cluster.row),
                    divide_up(product.width, shape.columns * cluster.column)};
  // A tile of fp8 must stay on its group.
  const int last_group = (product.width - 1) / shape.columns * shape.columns;
  tiling.last_corner = {product.rows - tiling.x_rows,
                        product.rule.is_computed() ? last_group : std::max(product.width - shape.columns, 0)};
  tiling.band = std::min(kBandRows / (shape.rows * cluster.row), tiling.patches.row);
  tiling.x_part = divide_up(tiling.x_rows, cluster.column);
  tiling.weights_read_once = tiling.patches.row == 1 && product.rows <= 128;

  // A stage of small slices is not worth its barriers, and a ring of few stages stalls unless memory paces
  // it.
  const int slice = tiling.slice_bytes(shape.columns);
  const int most_for_two = (product.rows <= kWgmmaRows ? 36 : 22) << 10;
  if (shape.slices == 0) shape.slices = slice <= 10 << 10 ? 4 : slice <= most_for_two ? 2 : 1;

  // A cluster cannot span two of the card's groups of SMs, and few of those divide by four.
  const int size = tiling.blocks_of_cluster();
  const int clusters = (size == 4 ? card.sm_count * 10 / 11 : card.sm_count) / size;
  TilePlan plan{shape, tiling, size * std::clamp(clusters, 1, tiling.patch_count())};
  plan.tiling.stages =
      std::min((kMostBlockSharedBytes - plan.shared_bytes()) / (shape.slices * slice), kBarrierBytes / 16);
  plan.microseconds = estimate_us(card, product, plan);
  return plan;
}

inline TilePlan search_tiles(const Card& card, const Product& product) {
  TilePlan best{.microseconds = INFINITY};
  const auto consider = [&](Schedule schedule, int rows, int columns) {
    for (const TileIndex cluster : {TileIndex{1, 2}, TileIndex{2, 1}, TileIndex{2, 2}, TileIndex{1, 4}}) {
      const TilePlan plan = plan_with(card, product, {schedule, rows, columns}, cluster);
      if (plan.microseconds < best.microseconds) best = plan;
    }
  };
  for (int columns = product.rule.is_computed() ? kWidestTile : 8; columns <= kWidestTile; columns += 8) {
    consider(Schedule::single, 64, columns);
    if (product.rows <= 64) continue;
    consider(Schedule::cooperative, 128, columns);
    // These give a thread from 128 to 192 sums.
    if (columns == kWidestTile) consider(Schedule::ping_pong, 64, columns);
    if (columns >= 64 && columns <= 96) consider(Schedule::ping_pong, 128, columns);
    if (columns >= 48 && columns <= 64 && product.rows <= 1024) consider(Schedule::ping_pong, 192, columns);
  }
  return best;
}

// The search takes as long as a launch, and a model's layers ask for the same sizes in turn.
inline TilePlan plan_tiles(const Card& card, const Product& product) {
  const std::tuple sizes{card.sm_count, product.rows, product.width, product.hidden,
                         product.rule.is_computed()};
  thread_local std::pair<std::remove_const_t<decltype(sizes)>, TilePlan> last{};
  if (last.first != sizes) last = {sizes, search_tiles(card, product)};
  return last.second;
}

// cuBLAS can also split the sum, which wins where y has too few tiles for the card.
inline bool beats_separate(const Card& card, const Product& product) {
  if (is_streamed(product)) return product.width >= 4 * card.sm_count || product.hidden <= 2048;
  const double weights = 1e-6 * product.width * product.hidden;
  const double separate_us = 4.1 + smooth_max(6.36e-3 * product.rows * weights, 1.03 * weights) +
                             0.98e-6 * product.rows * product.width;
  const TilePlan plan = plan_tiles(card, product);
  // Over a long sum, small tiles wait for L2 more than their estimate says.
  const bool has_small_tiles = product.rows > kWgmmaRows && plan.shape.rows * plan.shape.columns < 128 * 64;
  return !(has_small_tiles && product.hidden >= 2048) && 1.045 * plan.microseconds < separate_us;
}

}  // namespace gpubench::kernels

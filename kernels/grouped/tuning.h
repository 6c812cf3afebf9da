#pragma once

// The launch rules of the grouped kernels. A pack is eight columns of a row.

#include <bit>
#include <optional>

#include "kernels/card.h"

namespace gpubench::kernels {

// The block size for small groups. A block that moves too few bytes finishes faster than the card can start
// the next, and small blocks spread a small problem over more SMs.
constexpr int threads_for_lanes(const Card& card, std::int64_t threads, int bytes_per_thread) {
  return (is_small(card, threads) ? bytes_per_thread < 32 : bytes_per_thread <= 48) ? 256 : 128;
}

// The threads that reduce a group to its scale. All but `streaming` hold the group in registers, from its
// loads until its scale is known.
enum class Scope { lanes, blocks, streaming };

struct QuantizeTuning {
  Scope scope;
  int threads;  // that share a group, in one block
  int cluster;
  int packs_per_thread;
};

// A shifted load takes twice the registers.
constexpr int most_group_packs_per_thread(bool aligned) { return aligned ? 4 : 2; }

constexpr QuantizeTuning tune_quantize(const Card& card, std::int64_t groups, std::int64_t packs_per_group,
                                       int inputs, bool aligned) {
  const bool fills_card = groups * packs_per_group > card.resident_threads() / 2;
  // A thread should have 32 bytes of loads in flight.
  const int least = fills_card && inputs == 1 ? 2 : 1;
  const int most = most_group_packs_per_thread(aligned);
  if (packs_per_group <= kWarp * (fills_card ? 2 : 1)) {
    const auto packs = static_cast<int>(std::bit_ceil(static_cast<unsigned>(packs_per_group)));
    const int per_thread = std::max(packs / kWarp, least);
    return {Scope::lanes, std::max(packs / per_thread, 1), 1, per_thread};
  }
  // A block waits for its scale with no load in flight, so an SM needs several small ones.
  constexpr std::int64_t kSmallBlock = 256;
  int per_thread =
      std::min(least * (fills_card && (!aligned || packs_per_group > kSmallBlock) ? 2 : 1), most);
  const int most_blocks = card.is_hopper_or_later() ? kMaxCluster : 1;
  if (packs_per_group > std::int64_t{kMaxGroupThreads} * most_blocks * per_thread) per_thread = most;
  const std::int64_t threads = divide_up(packs_per_group, per_thread);
  if (threads > std::int64_t{kMaxGroupThreads} * most_blocks)
    return {Scope::streaming, kMaxGroupThreads, 1, 1};
  int cluster = 1;
  while (cluster < most_blocks && threads > kSmallBlock * cluster) cluster *= 2;
  return {Scope::blocks, static_cast<int>(divide_up(threads, std::int64_t{kWarp} * cluster) * kWarp), cluster,
          per_thread};
}

// The columns of a thread, where lanes share a group. While the time is one thread's latency, half a pack is
// quickest, but the library has no such kernels of its own. Two packs halve the instructions that are not
// arithmetic. A light op, which is SiLU to codes of 8 bits or more, keeps up with the memory without them.
constexpr int columns_per_lane(const Card& card, std::int64_t columns, bool is_light, bool is_compiled) {
  if (is_compiled && columns <= 4 * card.resident_threads()) return 4;
  return !is_light && columns > 8 * card.resident_threads() ? 16 : 8;
}

// The rows that a warp works on at once; see place_in_bands. `columns` are those whose scales lie together in
// a layout that is not by rows. L2 takes a small store for each 128 columns in its stride, but no more.
constexpr int rows_of_band(std::int64_t columns, std::int64_t rows) {
  return columns >= 128 || rows < kWarp ? 1 : columns >= 64 ? 4 : 8;
}

constexpr std::int64_t kMostRowBlocks = 1 << 22;  // of a grid whose blocks loop over rows

struct ExpertWork {
  std::int64_t rows;      // live or dead
  std::int64_t expected;  // live rows; 0 if that is not known
  std::int64_t experts;
  std::int64_t segment_rows;  // A segment is the rows between two places where an expert's may start.
  std::int64_t columns;       // of a row, with its last group made whole

  constexpr std::int64_t likely_rows() const { return expected > 0 ? expected : rows; }
};

// The memory delivers about 3 MB while the counts are on their way.
constexpr std::int64_t kColumnsInWait = (3 << 20) / 4;

// The rows of each segment that are fetched before the counts are known. With no hint, most guesses may be
// wrong.
constexpr std::int64_t rows_to_guess(ExpertWork work) {
  const std::int64_t rows = work.expected > 0 ? divide_up(work.expected, work.experts)
                                              : kColumnsInWait / (4 * work.experts * work.columns);
  return std::min(rows, work.segment_rows);
}

// With more experts than lanes, every block reads and sums the counts. Large blocks are then best, unless
// they would leave SMs idle.
constexpr int expert_threads(const Card& card, ExpertWork work) {
  const bool is_tiny = work.likely_rows() * work.columns <= card.resident_threads();
  return work.experts <= kWarp || (is_tiny && work.experts <= kAlignedThreads) ? kAlignedThreads
                                                                               : kMaxGroupThreads;
}

// A small case is quicker with more threads.
constexpr int expert_columns_per_thread(const Card& card, ExpertWork work) {
  return work.likely_rows() * work.columns > 8 * card.resident_threads() / 3 ? 16 : 8;
}

// `items` are the warps' worth of the likely rows, and `wave` is the warps that the card holds.
// A second item spares a warp the reading of the counts, which only a kernel that is short of instructions
// feels.
constexpr std::int64_t warps_for_experts(ExpertWork work, std::int64_t items, std::int64_t wave,
                                         bool is_light) {
  const std::int64_t trip_count = items > wave && (!is_light || items <= 2 * wave) ? 2 : 1;
  return std::min(divide_up(items, trip_count), work.expected > 0 ? kMostRowBlocks : wave);
}

// Whole warps, with the same trip count over the packs.
constexpr int threads_for_packs(std::int64_t packs, int most_threads) {
  const std::int64_t trip_count = std::max<std::int64_t>(divide_up(packs, most_threads), 1);
  return static_cast<int>(std::max<std::int64_t>(divide_up(packs, trip_count * kWarp), 1) * kWarp);
}

// The threads that share a scale in a small case: a warp for 128 columns, or else a row's block or cluster.
enum class SmallFp8Scope { warp, block, cluster };

struct SmallFp8Tuning {
  SmallFp8Scope scope;
  int columns_per_thread;
  int threads;
  int cluster;
};

// The latency is least with four columns a thread. A cluster pays only for long rows, so few that a block for
// each would leave most SMs idle.
constexpr std::optional<SmallFp8Tuning> tune_small_fp8(const Card& card, std::int64_t rows, int columns,
                                                       int group) {
  constexpr int kWarpColumns = 4 * kWarp;
  if (rows * columns > 8 * card.resident_threads()) return std::nullopt;
  if (group == kWarpColumns && columns % group == 0)
    return SmallFp8Tuning{SmallFp8Scope::warp, 4, kAlignedThreads, 1};
  const bool has_few_blocks = columns >= 4 * kAlignedThreads || rows <= 4 * card.sm_count;
  if (group < columns || !has_few_blocks) return std::nullopt;
  const auto threads_for = [&](int per_thread) { return divide_up(columns, per_thread * kWarp) * kWarp; };
  if (columns > 4 * kMostBlockThreads && 3 * rows <= card.sm_count) {
    const int threads = threads_for(8 * kMaxCluster);
    if (!card.is_hopper_or_later() || threads > kMaxGroupThreads) return std::nullopt;
    return SmallFp8Tuning{SmallFp8Scope::cluster, 8, threads, kMaxCluster};
  }
  // Between those and a block for nearly every SM, the general kernel is quicker on very long rows.
  if (columns > 8 * kMostBlockThreads && 4 * rows < 3 * card.sm_count) return std::nullopt;
  for (int per_thread = is_small(card, rows * columns / 8) ? 4 : 8; per_thread <= 16; per_thread *= 2) {
    if (threads_for(per_thread) <= kMostBlockThreads)
      return SmallFp8Tuning{SmallFp8Scope::block, per_thread, threads_for(per_thread), 1};
  }
  return std::nullopt;
}

// For blocks that each take one live row at a time. `expected` is 0 if it is not known.
constexpr std::uint32_t blocks_for_live_rows(const Card& card, int threads, std::int64_t rows,
                                             std::int64_t expected) {
  const std::int64_t wave = std::max<std::int64_t>(card.resident_threads() / threads, 1);
  return static_cast<std::uint32_t>(std::min({rows, std::max(expected / 2, wave), kMostRowBlocks}));
}

}  // namespace gpubench::kernels

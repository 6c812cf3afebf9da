#pragma once

// The launch shapes, as rules of size and card.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/math/portable.h"

namespace gpubench::kernels {

constexpr int kWarp = 32;
constexpr int kHopperMajor = 9;

struct Card {
  int sm_count = 0;
  int threads_per_sm = 0;
  int major = 0;

  constexpr bool is_hopper_or_later() const { return major >= kHopperMajor; }
  constexpr std::int64_t resident_threads() const { return std::int64_t{sm_count} * threads_per_sm; }
};

struct ItemBytes {
  int read;
  int written;
};

// What every row starts and ends on.
enum class Alignment { vector, half, element };

enum class Access { vectors, halves, shifted, elements };

// While the card is not full, the time is one thread's latency, so each should have less to do. `items` are
// of whole vectors.
constexpr bool is_small(const Card& card, std::int64_t items) { return items <= card.resident_threads() / 2; }

// More than 32 bytes of loads in flight for each thread slow the memory down.
constexpr bool suits_vectors(ItemBytes bytes) { return bytes.read <= 32; }

constexpr Access choose_access(const Card& card, std::int64_t items, ItemBytes bytes, Alignment alignment) {
  const bool small = is_small(card, items);
  if (alignment == Alignment::vector)
    return suits_vectors(bytes) && !small ? Access::vectors : Access::halves;
  // One load of half a vector is too little in flight.
  if (alignment == Alignment::half && (small || bytes.read >= 32)) return Access::halves;
  return items <= card.resident_threads() / 3 ? Access::elements : Access::shifted;
}

// Smaller blocks finish faster than the card can start them, and larger ones leave a small case on few SMs.
constexpr int kAlignedThreads = 256;

// One 16-byte load a thread hides the memory's latency only if there is little else to do.
constexpr int most_items_per_thread(ItemBytes bytes, bool shifted) {
  return bytes.read == 16 && (shifted || bytes.written < 16) ? 2 : 1;
}

// Aligned items go one to a thread for as long as they all fit on the card at once.
constexpr bool exceeds_one_wave(const Card& card, std::int64_t items) {
  return items > card.resident_threads();
}

struct ElementwiseTuning {
  int threads;
  int items_per_thread;
};

constexpr ElementwiseTuning tune_elementwise(const Card& card, std::int64_t items, ItemBytes bytes,
                                             int most_per_thread = 1) {
  // Small blocks and one item a thread spread a small problem over more SMs.
  if (is_small(card, items)) return {bytes.read + bytes.written < 32 ? 256 : 128, 1};
  // A block that moves too little finishes faster than the card can start the next.
  return {most_per_thread * (bytes.read + bytes.written) <= 48 ? 256 : 128, most_per_thread};
}

constexpr int kMaxCluster = 8;  // the largest that is portable
constexpr int kMaxTeamThreads = 512;

// The threads that share a group of a quantised output. All but `stream` hold the group in registers, from
// its loads until its scale is known.
enum class Team { lanes, blocks, stream };

struct QuantizeTuning {
  Team team;
  int threads;  // of a team in one block
  int cluster;
  int items_per_thread;
};

// A shifted load takes twice the registers.
constexpr int most_group_items_per_thread(bool aligned) { return aligned ? 4 : 2; }

constexpr QuantizeTuning tune_quantize(const Card& card, std::int64_t groups, std::int64_t items_per_group,
                                       int inputs, bool aligned) {
  const bool fills_card = groups * items_per_group > card.resident_threads() / 2;
  // A thread should have 32 bytes of loads in flight.
  const int least = fills_card && inputs == 1 ? 2 : 1;
  const int most = most_group_items_per_thread(aligned);
  if (items_per_group <= kWarp * (fills_card ? 2 : 1)) {
    const auto items = static_cast<int>(std::bit_ceil(static_cast<unsigned>(items_per_group)));
    const int per_thread = std::max(items / kWarp, least);
    return {Team::lanes, std::max(items / per_thread, 1), 1, per_thread};
  }
  // A block waits for its scale with no load in flight, so an SM needs several small ones.
  constexpr std::int64_t kSmallBlock = 256;
  int per_thread =
      std::min(least * (fills_card && (!aligned || items_per_group > kSmallBlock) ? 2 : 1), most);
  const int most_blocks = card.is_hopper_or_later() ? kMaxCluster : 1;
  if (items_per_group > std::int64_t{kMaxTeamThreads} * most_blocks * per_thread) per_thread = most;
  const std::int64_t threads = divide_up(items_per_group, per_thread);
  if (threads > std::int64_t{kMaxTeamThreads} * most_blocks) return {Team::stream, kMaxTeamThreads, 1, 1};
  int cluster = 1;
  while (cluster < most_blocks && threads > kSmallBlock * cluster) cluster *= 2;
  return {Team::blocks, static_cast<int>(divide_up(threads, std::int64_t{kWarp} * cluster) * kWarp), cluster,
          per_thread};
}

// Two items a thread halve the instructions that are not arithmetic, but leave a small case fewer threads.
// A light op, which is SiLU to codes of 8 bits or more, keeps up with the memory without them.
constexpr bool suits_two_items(const Card& card, std::int64_t items, bool is_light) {
  return !is_light && items > card.resident_threads();
}

constexpr int kMostListedRows = 64;  // that a block works out at a time

struct ExpertWork {
  std::int64_t rows;      // live or dead
  std::int64_t expected;  // live rows; 0 if that is not known
  std::int64_t experts;
  std::int64_t stretch_rows;  // between the places where an expert's rows may start
  std::int64_t groups;        // of a row
  int items;                  // of a group, rounded up to a power of two
};

struct ExpertTuning {
  int items_per_thread;
  std::uint32_t piece;         // the threads of a block that share a row
  std::uint32_t rows_at_once;  // of a block
  std::uint32_t blocks;        // for each piece of a row
  std::uint32_t guessed_rows;  // of each stretch, which are fetched before the counts are known
};

// Every block reads the counts, so large ones are best, unless they would leave SMs idle.
constexpr int expert_threads(const Card& card, std::int64_t items, std::int64_t experts) {
  return items <= card.resident_threads() / 8 && experts <= kMaxTeamThreads / 2 ? kMaxTeamThreads / 2
                                                                                : kMaxTeamThreads;
}

// The memory delivers about 3 MB while the counts are on their way. With no hint, most guesses may be wrong.
constexpr std::int64_t rows_to_guess(ExpertWork work) {
  constexpr std::int64_t kItemsInWait = (3 << 20) / 32;
  const std::int64_t affordable =
      std::min(kItemsInWait / (work.experts * work.groups * work.items), work.stretch_rows);
  return work.expected > 0 ? std::min(affordable, divide_up(work.expected, work.experts)) : affordable / 4;
}

constexpr ExpertTuning tune_experts(const Card& card, ExpertWork work, bool may_take_two) {
  const std::int64_t rows = work.expected > 0 ? work.expected : work.rows;
  const std::int64_t items = rows * work.groups * work.items;
  const int per_thread = may_take_two && items > card.resident_threads() / 3 ? 2 : 1;
  const int threads = expert_threads(card, items, work.experts);
  const std::int64_t lanes = work.items / per_thread;
  const std::int64_t pieces = divide_up(work.groups * lanes, threads);
  const std::int64_t piece = divide_up(work.groups, pieces) * lanes;
  const std::int64_t at_once = std::min<std::int64_t>(threads / piece, kMostListedRows);
  // Two items take the registers of a quarter of the threads.
  const std::int64_t resident = card.resident_threads() * (per_thread == 2 ? 3 : 4) / 4;
  const std::int64_t wave = std::max<std::int64_t>(resident / threads / pieces, 1);
  const std::int64_t passes = divide_up(rows, at_once);
  // A second wave would wait for the counts again, with nothing else in flight. Later ones overlap.
  const std::int64_t rounds = passes > wave && passes <= 2 * wave ? 2 : 1;
  const std::int64_t blocks =
      std::min(divide_up(passes, rounds), work.expected > 0 ? std::int64_t{1} << 22 : wave);
  return {per_thread, static_cast<std::uint32_t>(piece), static_cast<std::uint32_t>(at_once),
          static_cast<std::uint32_t>(blocks), static_cast<std::uint32_t>(rows_to_guess(work))};
}

// Whole warps, which take the items in rounds of equal size.
constexpr int threads_for_items(std::int64_t items, int most_threads) {
  const std::int64_t rounds = std::max<std::int64_t>(divide_up(items, most_threads), 1);
  return static_cast<int>(std::max<std::int64_t>(divide_up(items, rounds * kWarp), 1) * kWarp);
}

// For blocks that each take one live row at a time. `expected` is 0 if it is not known.
constexpr std::uint32_t blocks_for_live_rows(const Card& card, int threads, std::int64_t rows,
                                             std::int64_t expected) {
  const std::int64_t wave = std::max<std::int64_t>(card.resident_threads() / threads, 1);
  return static_cast<std::uint32_t>(std::min({rows, std::max(expected / 2, wave), std::int64_t{1} << 22}));
}

constexpr int kHopperSharedBytes = 228 * 1024;  // of an SM

struct AttentionTuning {
  int warpgroups;  // of a block; each holds 64 rows
  int stages;      // of streamed tiles in shared memory
};

// Two blocks of each kind share one of Hopper's SMs. All but the deep one fit the 99 KB of the smallest
// cards.
constexpr AttentionTuning kPlainAttention{1, 2};
constexpr AttentionTuning kDeepAttention{1, 3};
constexpr AttentionTuning kWideAttention{2, 2};

// For the forward. A wide block streams half as much through L2, but needs a few waves to even out. A block
// that has its SM to itself needs a third stage to hide the memory's latency.
constexpr bool suits_wide_attention(const Card& card, std::int64_t wide_blocks) {
  return wide_blocks >= 3 * card.sm_count;
}

// Half a wave of blocks: a longer prefetch competes with the tail of the previous kernel.
constexpr std::uint32_t early_blocks(const Card& card, int threads) {
  return static_cast<std::uint32_t>(std::max<std::int64_t>(card.resident_threads() / 2 / threads, 1));
}

}  // namespace gpubench::kernels

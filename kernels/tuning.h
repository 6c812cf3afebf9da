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

// The threads that share a group of an fp8 output. All but `stream` hold the group in registers, from its
// loads until its scale is known.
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

#pragma once

// The launch shapes, as rules of size and card.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/math/portable.h"

namespace gpubench::kernels {

constexpr int kWarp = 32;

struct Card {
  int sm_count = 0;
  int threads_per_sm = 0;
  int major = 0;  // of the code that the card runs

  constexpr bool is_hopper_or_later() const { return major >= 9; }
  constexpr std::int64_t resident_threads() const { return std::int64_t{sm_count} * threads_per_sm; }
};

struct ItemBytes {
  int read;
  int written;
};

// One 16-byte load a thread hides the memory's latency only if there is little else to do.
constexpr int most_items_per_thread(ItemBytes bytes, bool shifted) {
  return bytes.read == 16 && (shifted || bytes.written < 16) ? 2 : 1;
}

struct ElementwiseTuning {
  int threads;
  int items_per_thread;
};

constexpr ElementwiseTuning tune_elementwise(const Card& card, std::int64_t items, ItemBytes bytes,
                                             int most_per_thread = 1) {
  // Small blocks and one item a thread spread a small problem over more SMs.
  if (items <= card.resident_threads() / 2) return {128, 1};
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

struct AttentionTuning {
  int warpgroups;  // of a block; each holds 64 rows
  int stages;      // of streamed tiles in shared memory
};

// The narrow block fits the 99 KB of shared memory that every card has.
constexpr AttentionTuning kNarrowAttention{1, 2};
constexpr AttentionTuning kWideAttention{2, 2};

// A wide block streams half as much through L2, but takes longer, so it needs a few waves to even out.
constexpr bool suits_wide_attention(const Card& card, std::int64_t blocks, int shared_bytes,
                                    int most_shared_bytes) {
  return blocks >= 3 * card.sm_count && shared_bytes <= most_shared_bytes;
}

// Half a wave of blocks: a longer prefetch competes with the tail of the previous kernel.
constexpr std::uint32_t early_blocks(const Card& card, int threads) {
  return static_cast<std::uint32_t>(std::max<std::int64_t>(card.resident_threads() / 2 / threads, 1));
}

}  // namespace gpubench::kernels

#pragma once

// The launch shapes, as rules of size and card.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "kernels/math/portable.h"

namespace gpubench::kernels {

inline int knob(const char* name, int fallback) {
  const char* v = std::getenv(name);
  return v ? std::atoi(v) : fallback;
}

constexpr int kWarp = 32;

struct Card {
  int sm_count = 0;
  int threads_per_sm = 0;
  int major = 0;  // of the code that the card runs

  constexpr bool is_hopper_or_later() const { return major >= 9; }
  constexpr std::int64_t resident_threads() const { return std::int64_t{sm_count} * threads_per_sm; }
};

struct ElementwiseTuning {
  int threads;
  int items_per_thread;
};

inline ElementwiseTuning tune_elementwise(const Card& card, std::int64_t items, int input_bytes_per_item) {
  // Small blocks spread a small problem over more SMs; on a large one, starting them is the bottleneck.
  const bool fills_card = items > card.resident_threads() / 2;
  // The memory's latency is only hidden with 32 bytes of loads in flight for each thread.
  return {knob("K_THREADS", fills_card ? 256 : 128),
          knob("K_ITEMS", fills_card && input_bytes_per_item < 32 ? 2 : 1)};
}

constexpr int kMaxCluster = 8;  // the largest that is portable
constexpr int kMaxTeamThreads = 512;

// A team holds a group's values in registers from the load until its scale is known.
struct QuantizeTuning {
  bool block_team;   // if not, a team is some lanes of a warp
  int team_threads;  // in one block
  int cluster;
  int items_per_thread;  // 1, 2 or 4
};

inline QuantizeTuning tune_quantize(const Card& card, std::int64_t items_per_group, int inputs) {
  if (items_per_group <= std::int64_t{4} * kWarp) {
    const auto items = static_cast<unsigned>(items_per_group);
    // As above, a thread keeps at least 32 bytes in flight.
    const unsigned per_thread =
        std::max<unsigned>(std::bit_ceil(items) / kWarp, knob("K_QLANE", inputs == 1 ? 2 : 1));
    return {false, static_cast<int>(std::max(std::bit_ceil(items) / per_thread, 1U)), 1,
            static_cast<int>(per_thread)};
  }
  const int per_thread = knob("K_QITEMS", 4);
  const std::int64_t threads = divide_up(items_per_group, per_thread);
  // Several blocks to an SM let one load while another waits for its scale.
  int cluster = 1;
  while (card.is_hopper_or_later() && cluster < kMaxCluster &&
         threads > std::int64_t{knob("K_QTHREADS", 512)} * cluster)
    cluster *= 2;
  const std::int64_t per_block = divide_up(threads, std::int64_t{kWarp} * cluster) * kWarp;
  return {true, static_cast<int>(std::min<std::int64_t>(per_block, kMaxTeamThreads)), cluster, per_thread};
}

inline std::uint32_t early_blocks(const Card& card, int threads) {
  return static_cast<std::uint32_t>(
      std::max<std::int64_t>(card.resident_threads() * knob("K_EARLY", 100) / 100 / threads, 1));
}

}  // namespace gpubench::kernels

#pragma once

// What the launch rules know of a GPU. The rules are in each folder's tuning.h, and were chosen on an H200.

#include <algorithm>
#include <cstdint>

#include "kernels/math/portable.h"

namespace gpubench::kernels {

constexpr int kWarp = 32;
constexpr int kHopperMajor = 9;

struct Card {
  int sm_count = 0;
  int threads_per_sm = 0;
  int major = 0;
  int l2_bytes = 0;

  constexpr bool is_hopper_or_later() const { return major >= kHopperMajor; }
  constexpr std::int64_t resident_threads() const { return std::int64_t{sm_count} * threads_per_sm; }
};

// While a grid does not fill the card, its time is one thread's latency, so each thread should do less.
constexpr bool is_small(const Card& card, std::int64_t threads) {
  return threads <= card.resident_threads() / 2;
}

// The block size of a kernel with aligned loads. Smaller blocks finish faster than the card can start them,
// and larger ones leave a small case on few SMs.
constexpr int kAlignedThreads = 256;

constexpr int kMaxCluster = 8;         // the largest that is portable
constexpr int kMaxGroupThreads = 512;  // a cluster of these holds a row of 131,072 columns in registers
constexpr int kMostBlockThreads = 1024;

}  // namespace gpubench::kernels

#pragma once

// The bucket of the time between two stamps.

#include <algorithm>
#include <cstdint>

#include "kernels/math/fast_math.h"

namespace gpubench::kernels::attention {

GPUBENCH_INLINE std::uint32_t start_of_bucket(std::uint32_t bucket) { return 60 * bucket * bucket; }

// Exact: the root only has to be within a half.
GPUBENCH_INLINE std::uint32_t bucket_of(std::uint32_t elapsed) {
  // Adding 2 leaves the nearest whole root in the low bits. Four times the bits of 2 are 0 in 32 bits, so
  // they drop out of the bucket's start, and of its weight's address.
  constexpr std::uint32_t kRounder = 0x40000000;
  const auto rounded = bits_as<std::uint32_t>(
      multiply_add(fast_sqrt(static_cast<float>(elapsed)), 0.12909944F * 0x1p-22F, bits_as<float>(kRounder)));
  const auto past_start = static_cast<std::int32_t>(elapsed - start_of_bucket(rounded));
  return rounded + (past_start >> 31) - kRounder;
}

GPUBENCH_INLINE std::uint32_t time_bucket(std::int64_t elapsed, std::uint32_t buckets) {
  const std::uint32_t last = start_of_bucket(buckets);
  return bucket_of(static_cast<std::uint32_t>(elapsed < 0 ? 0 : elapsed < last ? elapsed : last));
}

// Stamps that are close enough to each other need only their low words, and only the first `cached` weights.
class CloseStamps {
 public:
  CloseStamps() = default;
  CloseStamps(std::uint32_t buckets, std::uint32_t cached)
      : last_(std::min(start_of_bucket(buckets), kSpan - 1)),
        span_(cached > buckets ? kSpan : std::min(start_of_bucket(cached), kSpan)),
        before_first_(span_ == kSpan ? kSpan / 2 : 0) {}

  // It must hold for every stamp, with the same `first`.
  GPUBENCH_INLINE bool admits(std::int64_t stamp, std::int64_t first) const {
    return static_cast<std::uint64_t>(stamp) - static_cast<std::uint64_t>(first) + before_first_ < span_;
  }

  GPUBENCH_INLINE std::uint32_t bucket(std::uint32_t of_query, std::uint32_t of_key) const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    return bucket_of(__viaddmin_s32_relu(of_query, -of_key, last_));
#else
    return bucket_of(std::min<std::uint32_t>(std::max(static_cast<int>(of_query - of_key), 0), last_));
#endif
  }

 private:
  static constexpr std::uint32_t kSpan = 1U << 31;

  std::uint32_t last_ = 0;
  std::uint32_t span_ = 0;
  std::uint32_t before_first_ = 0;
};

}  // namespace gpubench::kernels::attention

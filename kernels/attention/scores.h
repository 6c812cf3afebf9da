#pragma once

// The arithmetic between the two products. Constant factors wait for the sums, where there are fewer values;
// that also keeps the weights clear of fp16's subnormals.

#include <algorithm>
#include <cstdint>

#include "kernels/attention/problem.h"
#include "kernels/math/fast_math.h"

namespace gpubench::kernels::attention {

constexpr float kLn2 = 0.69314718056F;

// Its weight and slope are exactly 0.
constexpr float kMaskedDot = -1e30F;

// The value is silu(alpha·dot) / −ln 2.
GPUBENCH_INLINE ValueAndSlope weigh(float dot, float alpha) {
  const float exponent = dot * (-kLog2E * alpha);
  const float sigmoid = sigmoid_of_log2(-exponent);
  const float weight = exponent * sigmoid;
  return {weight, multiply_add(weight, multiply_add(sigmoid, kLn2, -kLn2), sigmoid)};
}

// What sum number `index` of a pass has still to be multiplied by.
GPUBENCH_INLINE float factor_of_sum(const Problem& problem, int index) {
  return (index == 0 ? problem.alpha : -kLn2) * problem.inverse_length;
}

// Exact: the root only has to be within a half.
GPUBENCH_INLINE std::uint32_t time_bucket(std::int64_t elapsed, std::uint32_t buckets) {
  const std::uint32_t last = 60 * buckets * buckets;
  const auto bounded = static_cast<std::uint32_t>(elapsed < 0 ? 0 : elapsed < last ? elapsed : last);
  constexpr float kRounder = 0x1p23F;
  const float root = multiply_add(fast_sqrt(static_cast<float>(bounded)), 0.12909944F, kRounder);
  const std::uint32_t nearest = bits_as<std::uint32_t>(root) & 0xFFFFU;
  return nearest - (60 * nearest * nearest > bounded ? 1 : 0);
}

// Where a query and a key of one sequence find their weights. Rows past its end count as its last.
class BiasIndex {
 public:
  GPUBENCH_INLINE BiasIndex(const Problem& problem, int sequence, int length)
      : problem_(problem), first_stamp_(sequence * (problem.batch.max_length + 1)), last_(length - 1) {}

  GPUBENCH_INLINE int position(int query, int key) const {
    return std::min(key, last_) - std::min(query, last_) + static_cast<int>(problem_.batch.max_length) - 1;
  }
  GPUBENCH_INLINE std::uint32_t time(int query, int key) const {
    const std::int64_t* stamps = problem_.bias.timestamps + first_stamp_;
    return time_bucket(stamps[std::min(query, last_) + 1] - stamps[std::min(key, last_)],
                       static_cast<std::uint32_t>(problem_.bias.buckets));
  }

 private:
  const Problem& problem_;
  std::int64_t first_stamp_;
  int last_;
};

}  // namespace gpubench::kernels::attention

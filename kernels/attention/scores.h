#pragma once

// The arithmetic between the two products. Constant factors wait for the sums, where there are fewer values;
// that also keeps the weights clear of fp16's subnormals.

#include <algorithm>
#include <cstdint>

#include "kernels/attention/schedule.h"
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

// Where a query and a key of one sequence find their weights. Rows past its end count as its last.
class BiasIndex {
 public:
  GPUBENCH_INLINE BiasIndex(const Problem& problem, int sequence, int length)
      : problem_(problem), sequence_(sequence), length_(length) {}

  // A distance is a query less a key.
  GPUBENCH_INLINE bool has_distance(int distance) const { return distance >= 0 && distance < length_; }
  GPUBENCH_INLINE int position(int distance) const {
    return static_cast<int>(problem_.batch.max_length) - 1 - distance;
  }

  GPUBENCH_INLINE const std::int64_t* stamp(int row, bool of_query) const {
    return stamps() + (std::min(row, length_ - 1) + (of_query ? 1 : 0));
  }
  GPUBENCH_INLINE std::uint32_t time(int query, int key) const {
    return time_bucket(*stamp(query, true) - *stamp(key, false),
                       static_cast<std::uint32_t>(problem_.bias.buckets));
  }

  // One thread's share of the stamps that a block meets. Its held rows are among its streamed ones.
  GPUBENCH_INLINE bool has_close_stamps(const Assignment& work, int thread, int threads) const {
    const int first = work.first_streamed * kTileRows;
    const int last = std::min(first + work.steps * kTileRows, length_);
    bool close = true;
    for (int i = first + thread; i <= last; i += threads)
      close &= problem_.close_stamps.admits(stamps()[i], stamps()[first]);
    return close;
  }

 private:
  GPUBENCH_INLINE const std::int64_t* stamps() const {
    return problem_.bias.timestamps + sequence_ * (problem_.batch.max_length + 1);
  }

  const Problem& problem_;
  int sequence_;
  int length_;
};

}  // namespace gpubench::kernels::attention

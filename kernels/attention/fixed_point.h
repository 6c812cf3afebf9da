#pragma once

// Shared memory adds integers in one instruction, but floats only in a loop of compare-and-swap. So a warp
// adds up its gradients in whole units, as small as cannot overflow.

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/math/fast_math.h"
#include "kernels/tuning.h"

namespace gpubench::kernels::attention {

class FixedPoint {
 public:
  // `most` bounds each lane's Σ|terms|. If it is not finite, every term is 0 units and a rest.
  GPUBENCH_INLINE explicit FixedPoint(float most) {
    if (!(most <= FLT_MAX)) return;
    unit_ = fmaxf(most, 0x1p-90F) * (kWarp / 0x1.fp30F);
    per_unit_ = fast_reciprocal(unit_);
  }

  GPUBENCH_INLINE std::int32_t encode(float term) const {
#ifdef __CUDA_ARCH__
    return __float2int_rn(term * per_unit_);
#else
    return std::isfinite(term) ? static_cast<std::int32_t>(rintf(term * per_unit_)) : 0;
#endif
  }
  GPUBENCH_INLINE float decode(std::int32_t units) const { return static_cast<float>(units) * unit_; }

  // Whether rounding may move the term by over 2^-12 of itself. Its rest must then be added as a float.
  GPUBENCH_INLINE bool blurs(float term) const { return !(fabsf(term * per_unit_) >= 0x1p11F) && term != 0; }
  GPUBENCH_INLINE float rest(float term) const { return term - decode(encode(term)); }

 private:
  float unit_ = 0;
  float per_unit_ = 0;
};

}  // namespace gpubench::kernels::attention

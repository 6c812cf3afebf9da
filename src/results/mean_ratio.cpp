#include "results/mean_ratio.h"

#include <cmath>

namespace gpubench {

void MeanRatio::add(const Speedup& speedup, double weight) {
  weight_ += weight;
  logs_ += weight * std::log(speedup.value);
  squares_below_ += std::pow(weight * std::log(speedup.value / speedup.ci_low), 2);
  squares_above_ += std::pow(weight * std::log(speedup.ci_high / speedup.value), 2);
}

Interval MeanRatio::mean() const {
  return {std::exp(logs_ / weight_), std::exp((logs_ - std::sqrt(squares_below_)) / weight_),
          std::exp((logs_ + std::sqrt(squares_above_)) / weight_)};
}

}  // namespace gpubench

#include "results/result.h"

namespace gpubench {
namespace {

double per_microsecond(double amount, const std::optional<Timing>& timing) {
  return timing && timing->latency_us.median > 0 ? amount / timing->latency_us.median : 0;
}

}  // namespace

double Row::gbps() const {
  return per_microsecond(static_cast<double>(problem.traffic.total()), timing) / 1e3;
}

double Row::tflops() const { return per_microsecond(static_cast<double>(problem.flops), timing) / 1e6; }

double Row::pct_of_limit() const { return timing ? 100 * per_microsecond(timing->limit_us, timing) : 0; }

}  // namespace gpubench

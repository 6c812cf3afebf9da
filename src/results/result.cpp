#include "results/result.h"

namespace gpubench {
namespace {

double per_microsecond(double amount, const std::optional<Timing>& timing) {
  return timing && timing->latency_us.median > 0 ? amount / timing->latency_us.median : 0;
}

// A time that is added to a context overlaps the context's own work, so no rate follows from it.
double rate_of(double amount, const std::optional<Timing>& timing) {
  return timing && timing->in_context ? 0 : per_microsecond(amount, timing);
}

}  // namespace

std::string Row::doubt() const {
  return status == Status::ok && accuracy && accuracy->resolution ? accuracy->resolution->doubt : "";
}

double Row::gbps() const { return rate_of(static_cast<double>(problem.traffic.total()), timing) / 1e3; }

double Row::tflops() const { return rate_of(static_cast<double>(problem.flops), timing) / 1e6; }

double Row::pct_of_limit() const { return timing ? 100 * per_microsecond(timing->limit_us, timing) : 0; }

}  // namespace gpubench

#pragma once

// A launch can hide behind its context. The time that it adds is then noise, and so is any ratio with it.

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "results/result.h"

namespace gpubench {

// An added time, and the limit's too, can differ by half of this between two runs on one card.
constexpr double kContextNoiseUs = 0.3;

inline bool is_context_noise(double change_us) { return std::abs(change_us) < kContextNoiseUs; }

// The logarithm of the ratio by which that noise alone can raise an added time.
inline double context_noise_over(double time_us) { return std::log1p(kContextNoiseUs / time_us); }

// Whether the row's time is an added one whose interval reaches zero.
bool is_near_zero(const Row& row);

// The rows whose speedup has a verdict but no size, since their time or the baseline's is near zero.
std::set<const Row*> rows_without_ratio(const std::vector<const Row*>& rows, const std::string& baseline);

}  // namespace gpubench

#pragma once

// A launch can hide behind its context. The time that it adds is then noise, and so is any ratio with it.

#include <set>
#include <string>
#include <vector>

#include "results/result.h"

namespace gpubench {

// Whether the row's time is an added one whose interval reaches zero.
bool is_near_zero(const Row& row);

// The rows whose speedup has a verdict but no size, since their time or the baseline's is near zero.
std::set<const Row*> rows_without_ratio(const std::vector<const Row*>& rows, const std::string& baseline);

}  // namespace gpubench

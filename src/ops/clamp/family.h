#pragma once

// clamp_position, which gives max(x − 1, 0) of integers.

#include "ops/common/builtin_op.h"

namespace gpubench::clamp {

Ops ops();

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);
Prepared prepare_naive(const Problem& problem, Device& device);
Prepared prepare_rowwise(const Problem& problem, Device& device);

}  // namespace gpubench::clamp

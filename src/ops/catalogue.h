#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/op.h"

namespace gpubench {

const std::vector<const Op*>& all_ops();

// By its name or one of its other names, in any spelling; null if there is none.
const Op* find_op(std::string_view name);

// Throws UsageError if the case names no op.
const Op& op_of(const Case& problem);

// "gelu_and_mul/fwd/bf16/4096x4096", then whatever is not the default:
// "/split", "/pad=3", "/offset=1", "/threshold=0.5", "/inputs=zeros".
std::string case_id(const Case& problem);

}  // namespace gpubench

#pragma once

#include "core/provider.h"

namespace gpubench {

// These call the public kernel library and nothing else.
Prepared prepare_fused(const Case& problem, Device& device);
Prepared prepare_fused_pdl(const Case& problem, Device& device);
Prepared prepare_fused_then_quantize(const Case& problem, Device& device);

// What the first two do for ragged_attention.
Launcher fused_attention(const Case& problem, const Device& device, bool dependent);

}  // namespace gpubench

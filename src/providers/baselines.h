#pragma once

#include "core/provider.h"

namespace gpubench {

Prepared prepare_naive_on_host(const Case& problem, Device& device);
Prepared prepare_naive_attention_on_host(const Case& problem, Device& device);

// Only in a build with CUDA.
Prepared prepare_naive_on_cuda(const Case& problem, Device& device);
Prepared prepare_naive_attention_on_cuda(const Case& problem, Device& device);
Prepared prepare_rowwise(const Case& problem, Device& device);

}  // namespace gpubench

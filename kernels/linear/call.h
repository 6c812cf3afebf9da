#pragma once

// From the arguments of linear_forward() to a kernel's, for the GPU and the host alike.

#include "gpubench/linear.h"
#include "kernels/linear/product.h"

namespace gpubench::kernels {

bool are_linear_sizes(Extent extent, std::int64_t hidden);

// Checks the arguments, and fills `product`. That is left with no rows if there is nothing to do.
Status make_product(Activation op, Parameters parameters, Extent extent, const Linear& linear, Output y,
                    const Quantization* quantization, Product& product);

}  // namespace gpubench::kernels

#pragma once

// A launch is a flat series of items, each a vector's worth of columns of one row. Flat, because a block a
// row leaves the card idle on few rows and wastes threads on narrow ones.

#include <cstdint>

#include "gpubench/parameters.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// Room for the matrices of any pass.
constexpr int kMostInputs = 3;
constexpr int kMostOutputs = 2;

// One launch. Each kind of kernel takes what it needs from this.
struct Items {
  std::uint32_t rows;
  std::uint32_t per_row;
  int columns;
  Patch<const char> input[kMostInputs];
  Patch<char> output[kMostOutputs];
  Parameters parameters;
};

}  // namespace gpubench::kernels

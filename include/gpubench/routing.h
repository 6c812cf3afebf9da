#pragma once

// Gated ops in a mixture of experts: only the live rows are computed, and each may have a routing weight.
// Like the calls of kernels.h, these only enqueue kernels. Every pointer is device memory.

#include <cstdint>

#include "gpubench/kernels.h"

namespace gpubench::kernels {

constexpr std::int64_t kMostExperts = 1024;
constexpr std::int64_t kMostMaskedRows = std::int64_t{1} << 30;
constexpr std::int64_t kMostPrefixRows = std::int64_t{1} << 21;
constexpr std::int64_t kExpertColumnsLimit = std::int64_t{1} << 23;  // A row must be narrower.
constexpr std::int64_t kPrefixAlignment = 128;

// Which of a matrix's rows are live. A dead row may hold anything, and its outputs are not written.
// No count causes an access out of bounds.
enum class RowLayout {
  // Each expert owns an equal share of the rows, its capacity, and the first counts[e] of them are live.
  // A negative count acts as 0, and one above the capacity as the capacity.
  masked,
  // Expert e has the rows from its start up to counts[e]. The first starts at 0, and any other at
  // counts[e − 1] rounded up to a multiple of 128. Each count is first clamped to [0, rows], and an expert
  // that ends before its start has no rows.
  prefix,
};

struct Routing {
  const std::int32_t* counts = nullptr;  // one for each expert; with none, every row is live
  std::int64_t experts = 0;
  RowLayout layout = RowLayout::masked;

  // About how many rows are live in all, or 0 if that is not known. It changes the speed, never the result.
  std::int64_t expected_rows = 0;

  const float* weights = nullptr;  // one for each row, live or dead, which multiplies its result
};

// For gated ops in bf16, fp16 and fp32. `extent.rows` counts the dead rows too.
Status routed_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Routing routing,
                      Output y, Launch launch = {});

// `dweights` receives the gradient of each live row's weight. It must be set exactly when there are weights.
Status routed_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                       Routing routing, Input dy, Operands<Output> dx, float* dweights, Launch launch = {});

}  // namespace gpubench::kernels

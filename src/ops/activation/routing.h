#pragma once

// The parameters that a gated op takes in a mixture of experts. A case's shape counts only the live rows.

#include <cstdint>
#include <vector>

#include "core/op.h"
#include "gpubench/routing.h"

namespace gpubench::activation {

struct RoutedRows {
  explicit RoutedRows(const Case& point);

  std::int64_t live;
  std::int64_t stored;  // live or dead
  std::int64_t experts = 0;
  std::int64_t capacity = 0;  // 0 unless they are masked
  bool skewed = false;
  bool weighted = false;

  bool is_plain() const { return experts == 0 && !weighted; }

  // Of a tensor with one value for each row, and of one with `columns`.
  Shape shape() const { return capacity > 0 ? Shape{experts, capacity} : Shape{stored}; }
  Shape shape(std::int64_t columns) const;

  // The weights and then the counts follow the gate and `up` among the inputs.
  std::size_t first_input;
  kernels::Routing for_library(const Tensors& tensors) const;
  kernels::Routing without_pointers() const;
};

std::vector<ParamInfo> routing_params();

// Fills in the parameters that a case with experts leaves out. Throws UsageError if they do not fit.
void settle_routing(Case& point);

void add_routing_inputs(Problem& problem);

// The same live rows with no experts, which is all that counts as bytes beside the counts.
Case without_experts(Case point);

// Gives cases of any shape a few experts if `point` has some, and adds those that only experts make hard.
std::vector<Case> with_hard_routing(const Case& point, std::vector<Case> cases);

// What the `counts` input holds, and which of the stored rows that leaves live.
struct Dealing {
  std::vector<std::int32_t> counts;
  std::vector<std::uint8_t> is_live;
};

// Round 0 has the case's own routing. Later ones have others, as a graph's replays do.
Dealing deal_rows(const RoutedRows& rows, int round);

constexpr const char* kNoRouting = "it has no experts and no routing weight";

}  // namespace gpubench::activation

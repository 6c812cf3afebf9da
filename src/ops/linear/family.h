#pragma once

// Each gated op, and its block fp8 form, with the matrix product that feeds it.

#include "ops/activation/family.h"

namespace gpubench::linear {

constexpr std::string_view kPrefix = "linear_";

Ops ops();

// The case of the gated op alone, whose inputs are the products.
Case activation_case(Case point);

inline bool is_quantized(const Case& point) { return point.params.contains("scale_type"); }
inline bool has_bias(const Case& point) { return point.param<bool>("bias"); }
inline std::int64_t hidden_of(const Case& point) { return point.param<std::int64_t>(kHidden); }

// The inputs are x, then this many matrices of weights, and then as many biases if there are any.
inline std::size_t matrices_of(const Case& point) { return point.layout == Layout::split ? 2 : 1; }

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);

}  // namespace gpubench::linear

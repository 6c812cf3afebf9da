#pragma once

// The gated and unary activations of kernels/op_list.cmake.

#include "gpubench/activation.h"
#include "gpubench/parameters.h"
#include "kernels/math/activation.h"
#include "ops/common/builtin_op.h"

namespace gpubench::activation {

Ops ops();

// What an op's header says of it.
struct Traits {
  std::string_view summary;
  std::string_view alias;
  std::string_view formula;
  kernels::Form form{};
  kernels::ParameterInfos parameters;
};

Traits traits_of(kernels::Activation activation);

// These take a case of this family.
kernels::Activation activation_of(const Case& point);
kernels::Form form_of(const Case& point);

// A case's parameters as its kernels take them. The reference uses these rounded values too.
kernels::Parameters parameters_of(const Case& point);

std::vector<Case> hard_matrix_cases(const Case& point);
Case huge_matrix_case(const Case& point);

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);
Prepared prepare_naive(const Problem& problem, Device& device);
Prepared prepare_rowwise(const Problem& problem, Device& device);

}  // namespace gpubench::activation

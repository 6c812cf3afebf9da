#pragma once

// The gated and unary activations of kernels/op_list.cmake.

#include "gpubench/activation.h"
#include "gpubench/parameters.h"
#include "kernels/math/activation.h"
#include "ops/activation/routing.h"
#include "ops/common/builtin_op.h"
#include "ops/common/starter.h"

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
OpInfo describe(kernels::Activation activation);
std::vector<kernels::Activation> gated_activations();

// These take a case of an op whose name is an activation's, or that with one more word.
kernels::Activation activation_of(const Case& point);
kernels::Form form_of(const Case& point);

// A case's parameters as its kernels take them. The reference uses these rounded values too.
kernels::Parameters parameters_of(const Case& point);

StarterFields starter_fields(const Case& point);

// An op over rows that may belong to experts.
class RoutedOp : public BuiltinOp {
 public:
  using BuiltinOp::BuiltinOp;

  void settle(Case& point) const override { settle_routing(point); }
  std::vector<Case> hard_cases(const Case& point) const override;
  std::optional<Case> huge_case(const Case& point) const override;

 protected:
  // A case with no experts that moves the bytes of this one's live rows.
  virtual Case live_part(const Case& point) const { return without_experts(point); }

 private:
  Traffic traffic_of(const Problem& problem) const override;
};

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);
Prepared prepare_naive(const Problem& problem, Device& device);
Prepared prepare_rowwise(const Problem& problem, Device& device);

}  // namespace gpubench::activation

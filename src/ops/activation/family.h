#pragma once

// The gated and unary activations of kernels/op_list.cmake: their routing, operands and descriptions.

#include <cstdint>
#include <vector>

#include "core/case.h"
#include "core/op.h"
#include "gpubench/activation.h"
#include "gpubench/parameters.h"
#include "gpubench/routing.h"
#include "kernels/math/activation.h"
#include "ops/common/builtin_op.h"
#include "ops/common/matrix.h"
#include "ops/common/starter.h"

namespace gpubench::activation {

// A case's rows in a mixture of experts. Its shape counts only the live ones.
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

// The same live rows with no experts. Only they and the counts add to a case's bytes.
Case without_experts(Case point);

// Gives cases of any shape a few experts if `point` has some, and adds those that only experts make hard.
std::vector<Case> with_hard_routing(const Case& point, std::vector<Case> cases);

// What the `counts` input holds, and which of the stored rows that leaves live.
struct RowAssignment {
  std::vector<std::int32_t> counts;
  std::vector<std::uint8_t> is_live;
};

// Round 0 has the case's own routing. Later ones have others, as a graph's replays do.
RowAssignment assign_rows(const RoutedRows& rows, int round);

constexpr const char* kNoRouting = "it has no experts and no routing weight";

enum class Part { out, dgate, dup };

// A case's tensors by their part in the formula, whatever the layout. A unary op's x is `gate`.
struct Operands {
  std::int64_t rows = 0;  // live or dead
  std::int64_t columns = 0;
  Matrix gate, up, dy, out, dgate, dup;
  Matrix weight, dweight;  // one column each
};

// The inputs that hold the gate and `up`.
std::vector<TensorSpec> operand_specs(const Case& point, kernels::Form form);

Operands operands_of(const Case& point, kernels::Form form, const Tensors& tensors);

// The gate and `up`, or their gradients, as the kernel library takes them.
template <class Matrix>
kernels::Operands<Matrix> library_operands(const Case& point, const TensorView* tensors) {
  return {as<Matrix>(tensors[0]), point.layout == Layout::split ? as<Matrix>(tensors[1]) : Matrix{}};
}

Ops ops();

// What an op's struct in kernels/ops says of it.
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

// These take a case of an activation, or of its quantised form.
kernels::Activation activation_of(const Case& point);
kernels::Form form_of(const Case& point);

// A case with this parameter has the tensors of its op, and that value of Activation in place of its formula.
constexpr const char* kAddedFormula = "(formula)";

// What `fused` computes: a user's formula, or else activation_of().
kernels::Activation fused_activation(const Case& point);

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

// What a user's function gives in fp64 for one element, and how far off an honest result may be. An infinite
// error allows any result.
struct Truth {
  double value;
  float error;          // in fp32; only for a result that is quantised
  float rounded_error;  // if any of its steps round to the input's dtype
};

// It takes {gate, up, dy} for each element, and gives a Truth for out and, unless the mode is fwd, for dgate
// and dup. Both lie in device memory, with room for `piece` elements.
struct TruthSource {
  std::int64_t piece = 0;
  std::function<void(float* operands, Truth* truths, std::int64_t count)> compute;
};

// The oracles of an activation and of its quantised and linear forms can grade by a user's function.
class GradedByFormula {
 public:
  virtual void grade_by(TruthSource source) = 0;

 protected:
  ~GradedByFormula() = default;
};

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings);
Prepared prepare_naive(const Problem& problem, Device& device);
Prepared prepare_rowwise(const Problem& problem, Device& device);

}  // namespace gpubench::activation

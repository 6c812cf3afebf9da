#include "ops/common/builtin_op.h"

namespace gpubench {

BuiltinOp::BuiltinOp(OpInfo info, Launcher (*fused)(const Problem&, const Device&, bool), Providers others)
    : Op(std::move(info)), providers_(std::move(others)) {
  providers_["fused"] = [fused](const Problem& problem, Device& device) {
    return fused(problem, device, false);
  };
  providers_["fused_pdl"] = [fused](const Problem& problem, Device& device) -> Prepared {
    if (device.info().compute_capability < 90)
      return Unsupported{"dependent launch needs a CUDA device of sm_90 or later"};
    return fused(problem, device, true);
  };
}

Prepared BuiltinOp::prepare(const std::string& provider, const Problem& problem, Device& device) const {
  const auto found = providers_.find(provider);
  if (found == providers_.end()) return Unsupported{"it has no " + info().name};
  for (const TensorSpec& input : problem.inputs) {
    if (input.columns() > 1 && input.strides.back() != 1)
      return Unsupported{"it needs a last stride of 1, which " + input.name + " lacks"};
  }
  Prepared prepared = found->second(problem, device);
  if (auto* launcher = std::get_if<Launcher>(&prepared)) launcher->always_captures = true;
  return prepared;
}

TensorSpec input_spec(const Case& point, std::string name, DType dtype, Shape shape, bool padded) {
  return {row_major(dtype, std::move(shape), padded ? point.row_pad : 0), std::move(name), Role::input,
          point.offset};
}

TensorSpec output_spec(const Case& point, std::string name, DType dtype, Shape shape) {
  return {row_major(dtype, std::move(shape)), std::move(name), Role::output, point.offset};
}

Case reshaped(Case point, Shape shape, InputValues values) {
  point.shape = std::move(shape);
  point.values = values;
  point.row_pad = 0;
  point.offset = 0;
  return point;
}

}  // namespace gpubench

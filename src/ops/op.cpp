#include "ops/op.h"

namespace gpubench {
namespace {

std::int64_t bytes_of(const std::vector<TensorSpec>& tensors) {
  std::int64_t total = 0;
  for (const TensorSpec& tensor : as_provided(tensors)) {
    std::int64_t bytes = size_of(tensor.dtype);
    for (const std::int64_t size : tensor.shape) bytes *= size;
    total += bytes;
  }
  return total;
}

}  // namespace

std::vector<TensorSpec> as_provided(const std::vector<TensorSpec>& tensors) {
  std::vector<TensorSpec> provided;
  for (const TensorSpec& tensor : tensors) {
    if (tensor.slices.empty()) provided.push_back(tensor);
    for (const Slice& slice : tensor.slices) {
      provided.push_back({slice.name, tensor.dtype, tensor.shape, tensor.role});
      provided.back().shape.back() = slice.columns;
    }
  }
  return provided;
}

Params Op::default_params() const {
  Params params;
  for (const ParamInfo& param : info_.params) params[param.name] = param.default_value;
  return params;
}

Traffic Op::traffic(const Case& problem) const {
  const Signature tensors = signature(problem);
  return {bytes_of(tensors.inputs), bytes_of(tensors.outputs)};
}

}  // namespace gpubench

#include "results/result.h"

#include "ops/catalogue.h"

namespace gpubench {
namespace {

std::vector<TensorShape> shapes_of(const std::vector<TensorSpec>& tensors) {
  std::vector<TensorShape> shapes;
  shapes.reserve(tensors.size());
  for (const TensorSpec& tensor : tensors) shapes.push_back({tensor.name, tensor.dtype, tensor.shape});
  return shapes;
}

}  // namespace

Row blank_row(const Case& problem, const std::string& provider) {
  const Op& op = op_of(problem);
  const Signature signature = op.signature(problem);
  return {.case_id = case_id(problem),
          .problem = problem,
          .provider = provider,
          .inputs = shapes_of(signature.inputs),
          .outputs = shapes_of(signature.outputs),
          .bytes = op.traffic(problem).total(),
          .flops = op.flops(problem)};
}

}  // namespace gpubench

#include "results/result.h"

#include "ops/catalogue.h"

namespace gpubench {
namespace {

std::vector<TensorShape> shapes_of(const std::vector<TensorSpec>& tensors) {
  std::vector<TensorShape> shapes;
  shapes.reserve(tensors.size());
  for (const TensorSpec& tensor : as_provided(tensors))
    shapes.push_back({tensor.name, tensor.dtype, tensor.shape});
  return shapes;
}

double per_microsecond(double amount, const std::optional<Timing>& timing) {
  return timing && timing->latency_us.median > 0 ? amount / timing->latency_us.median : 0;
}

}  // namespace

double Row::gbps() const { return per_microsecond(static_cast<double>(bytes), timing) / 1e3; }

double Row::tflops() const { return per_microsecond(static_cast<double>(flops), timing) / 1e6; }

double Row::pct_of_limit() const { return timing ? 100 * per_microsecond(timing->limit_us, timing) : 0; }

Row blank_row(const Case& problem, const std::string& provider) {
  const Op& op = op_of(problem);
  const Signature signature = op.signature(problem);
  return {.case_id = case_id(problem),
          .problem = problem,
          .provider = provider,
          .inputs = shapes_of(signature.inputs),
          .outputs = shapes_of(signature.outputs),
          .bytes = op.traffic(problem).total(),
          .flops = op.flops(problem),
          .total_length = op.total_length(problem)};
}

}  // namespace gpubench

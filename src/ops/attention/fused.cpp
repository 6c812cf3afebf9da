#include "base/error.h"
#include "ops/attention/family.h"
#include "ops/common/library.h"

namespace gpubench::attention {
namespace {

template <class Data>
kernels::Heads<Data> heads_of(const Matrix& matrix, std::int64_t heads) {
  const std::int64_t head_stride = matrix.row_bytes / matrix.column_bytes;
  return {matrix.data, heads * head_stride, head_stride};
}

void require_supported(kernels::Status status) {
  if (status == kernels::Status::unsupported_head_dim || status == kernels::Status::misaligned)
    throw Declined(kernels::describe(status));
  if (status == kernels::Status::bad_parameter)
    throw Declined("the time bias takes at most " + std::to_string(kernels::kMostTimeBuckets) + " buckets");
  require(status);
}

}  // namespace

Launcher fused(const Problem& problem, const Device& device, bool dependent) {
  const auto launch = [problem, dependent, library = kernel_library(device.info().id.kind)](
                          const Tensors& tensors, Stream stream) {
    const Operands o = operands_of(problem, tensors);
    const auto input = [&](const Matrix& matrix) { return heads_of<const void>(matrix, o.heads); };
    const auto output = [&](const Matrix& matrix) { return heads_of<void>(matrix, o.heads); };
    const kernels::RaggedBatch batch{problem.dtype, o.sequences, o.total_length, o.max_length,
                                     o.heads,       o.head_dim,  o.offsets,      static_cast<float>(o.alpha)};
    const kernels::Qkv<const void> x{input(o.q), input(o.k), input(o.v)};
    const kernels::AttentionBias bias{o.position, o.time, o.timestamps, o.buckets};
    const kernels::Launch on = launch_on(stream, dependent);
    if (problem.mode != Mode::bwd)
      require_supported(library.attention_forward(batch, x, bias, output(o.out), on));
    if (problem.mode == Mode::fwd) return;
    require_supported(library.attention_backward(
        batch, x, bias, input(o.dy), {output(o.dq), output(o.dk), output(o.dv)}, {o.dposition, o.dtime}, on));
  };
  return {.launch = launch, .dependent_launch = dependent};
}

}  // namespace gpubench::attention

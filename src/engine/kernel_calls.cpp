// The kernel library, as the Python package calls it.

#include <fmt/core.h>

#include "core/error.h"
#include "engine/engine.h"
#include "ops/attention.h"
#include "ops/families.h"
#include "providers/library.h"
#include "sweep/cases.h"

namespace gpubench {
namespace {

template <class Matrix>
Matrix as(KernelCall::Matrix matrix) {
  return {matrix.data, matrix.row_stride};
}

kernels::Status call_kernel(const KernelCall& call) {
  using kernels::Input;
  using kernels::Output;
  const KernelLibrary library = kernel_library(call.on_gpu != 0 ? DeviceKind::cuda : DeviceKind::host);
  const kernels::Extent extent{Given{{}, call.op}.named<DType>("dtype", call.dtype), call.rows, call.width};
  const kernels::Launch launch{static_cast<CUstream_st*>(call.stream), call.dependent != 0};
  const kernels::Operands<Input> x{as<Input>(call.x), as<Input>(call.up)};
  const Case named{call.op};
  if (named.op == kClampOp)
    return library.clamp_position(extent.dtype, extent.width, call.x.data, call.out.data, launch);
  const std::optional<kernels::Activation> op = activation_of(named);
  if (!op) {
    const kernels::Scaling scaling{static_cast<const float*>(call.fixed_scale.data),
                                   static_cast<float*>(call.scales.data), call.group};
    return library.silu_and_mul_fp8(extent, x, as<Output>(call.out), scaling, launch);
  }
  if (call.dy.data == nullptr)
    return library.forward(*op, {call.first, call.second}, extent, x, as<Output>(call.out), launch);
  return library.backward(*op, {call.first, call.second}, extent, x, as<Input>(call.dy),
                          {as<Output>(call.out), as<Output>(call.dup)}, launch);
}

kernels::Status call_attention(const AttentionCall& call) {
  const KernelLibrary library = kernel_library(call.on_gpu != 0 ? DeviceKind::cuda : DeviceKind::host);
  const kernels::RaggedBatch batch{Given{{}, kAttentionOp}.named<DType>("dtype", call.dtype),
                                   call.sequences,
                                   call.total_length,
                                   call.max_length,
                                   call.heads,
                                   call.head_dim,
                                   call.offsets};
  const kernels::AttentionBias bias{call.position, call.time, call.timestamps, call.buckets};
  if (call.backward == 0) return library.attention_forward(batch, call.x, bias, call.out, {call.stream});
  return library.attention_backward(batch, call.x, bias, call.dy, call.dx, call.dbias, {call.stream});
}

std::string require_accepted(const char* op, kernels::Status status) {
  if (status == kernels::Status::launch_failed) require(status);
  if (status != kernels::Status::ok) throw UsageError(fmt::format("{}: {}", op, kernels::describe(status)));
  return "";
}

}  // namespace
}  // namespace gpubench

// "NAME FORM PARAMETER=DEFAULT ...", where FORM is gated, unary or other.
GpubenchResult gpubench_describe_op(const char* name) {
  using namespace gpubench;
  return answer([&] {
    const OpInfo& info = parse_ops({{name}, "op"}).front()->info();
    std::string text = info.name + (activation_of({info.name}) ? info.gated ? " gated" : " unary" : " other");
    for (const ParamInfo& param : info.params)
      text += fmt::format(" {}={}", param.name, to_text(param.default_value));
    return text;
  });
}

GpubenchResult gpubench_call_kernel(const gpubench::KernelCall* call) {
  using namespace gpubench;
  return answer([&] { return require_accepted(call->op, call_kernel(*call)); });
}

GpubenchResult gpubench_call_attention(const gpubench::AttentionCall* call) {
  using namespace gpubench;
  return answer([&] { return require_accepted(kAttentionOp, call_attention(*call)); });
}

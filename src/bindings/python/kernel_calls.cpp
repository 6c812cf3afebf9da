// The kernel library, as the Python package calls it.

#include <fmt/core.h>

#include "base/error.h"
#include "bindings/python/exports.h"
#include "ops/activation/family.h"
#include "ops/common/library.h"

namespace gpubench {
namespace {

using kernels::Input;
using kernels::Output;

template <class Matrix>
Matrix as(KernelCall::Matrix matrix) {
  return {matrix.data, matrix.row_stride};
}

// Calls enqueue(library, dtype), and turns what it refuses into an error that names the op.
template <class Call, class Enqueue>
Reply reply_to_call(const Call& call, const Enqueue& enqueue) {
  return reply_to([&] {
    const std::optional<DType> dtype = find_dtype(call.dtype);
    const kernels::Status status =
        dtype ? enqueue(kernel_library(call.on_gpu != 0 ? DeviceKind::cuda : DeviceKind::host), *dtype)
              : kernels::Status::unsupported_dtype;
    if (status == kernels::Status::launch_failed) require(status);
    if (status == kernels::Status::unsupported_dtype)
      throw UsageError(fmt::format("{} does not take {}", call.op, call.dtype));
    if (status != kernels::Status::ok)
      throw UsageError(fmt::format("{}: {}", call.op, kernels::describe(status)));
    return "null";
  });
}

kernels::Launch launch_of(const KernelCall& call) { return launch_on(call.stream, call.dependent != 0); }
kernels::Operands<Input> operands_of(const KernelCall& call) {
  return {as<Input>(call.x), as<Input>(call.up)};
}

}  // namespace
}  // namespace gpubench

using namespace gpubench;

Reply gpubench_activation(const KernelCall* call) {
  return reply_to_call(*call, [&](const KernelLibrary& library, DType dtype) {
    const kernels::Activation op = activation::activation_of({call->op});
    const kernels::Extent extent{dtype, call->rows, call->width};
    const kernels::Parameters parameters = call->parameters;
    if (call->dy.data == nullptr)
      return library.forward(op, parameters, extent, operands_of(*call), as<Output>(call->out),
                             launch_of(*call));
    return library.backward(op, parameters, extent, operands_of(*call), as<Input>(call->dy),
                            {as<Output>(call->out), as<Output>(call->dup)}, launch_of(*call));
  });
}

Reply gpubench_quantize(const KernelCall* call) {
  return reply_to_call(*call, [&](const KernelLibrary& library, DType dtype) {
    const kernels::Scaling scaling{static_cast<const float*>(call->fixed_scale.data),
                                   static_cast<float*>(call->scales.data), call->group};
    return library.silu_and_mul_fp8({dtype, call->rows, call->width}, operands_of(*call),
                                    as<Output>(call->out), scaling, launch_of(*call));
  });
}

Reply gpubench_clamp(const KernelCall* call) {
  return reply_to_call(*call, [&](const KernelLibrary& library, DType dtype) {
    return library.clamp_position(dtype, call->width, call->x.data, call->out.data, launch_of(*call));
  });
}

Reply gpubench_attention(const AttentionCall* call) {
  return reply_to_call(*call, [&](const KernelLibrary& library, DType dtype) {
    const kernels::RaggedBatch batch{dtype,       call->sequences, call->total_length, call->max_length,
                                     call->heads, call->head_dim,  call->offsets,      call->alpha};
    const kernels::AttentionBias bias{call->position, call->time, call->timestamps, call->buckets};
    if (call->backward == 0)
      return library.attention_forward(batch, call->x, bias, call->out, {call->stream});
    return library.attention_backward(batch, call->x, bias, call->dy, call->dx, call->dbias, {call->stream});
  });
}

// The providers and tensor specs that all built-in ops share.

#include "ops/common/builtin_op.h"

#include "base/error.h"
#include "kernels/jit/jit.h"
#include "kernels/on_host.h"

namespace gpubench {

BuiltinOp::BuiltinOp(OpInfo info, MakeOracle make_oracle,
                     Launcher (*fused)(const Problem&, const Device&, bool), Providers others)
    : Op(std::move(info)), make_oracle_(make_oracle), providers_(std::move(others)) {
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

Launcher specialized(Launcher launcher, const Case& point, const Device& device) {
  launcher.compiles_at_first_launch = device.info().id.kind == DeviceKind::cuda;
  // Only rows of 16-bit values that are aligned to 16 bytes get a kernel of their own.
  const bool aligned = size_of(point.dtype) == 2 && (point.shape[1] | point.row_pad | point.offset) % 8 == 0;
  if (!launcher.compiles_at_first_launch || !aligned) return launcher;
#ifdef GPUBENCH_HAS_CUDA
  if (kernels::compile_kernel("namespace gpubench::kernels { __global__ void empty() {} }", "empty") ==
      nullptr)
    launcher.warning =
        std::string("it ran a prebuilt kernel, which may be slower: ") + kernels::compile_error();
#endif
  return launcher;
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

KernelLibrary kernel_library(DeviceKind device) {
  namespace host = kernels::on_host;
  if (device == DeviceKind::host)
    return {host::forward,
            host::backward,
            host::routed_forward,
            host::routed_backward,
            host::quantized_forward,
            host::quantize_fp8,
            host::clamp_position,
            host::attention_forward,
            host::attention_backward,
            host::linear_forward,
            [](kernels::Extent, std::int64_t, bool) { return false; }};
#ifdef GPUBENCH_HAS_CUDA
  return {kernels::forward,         kernels::backward,          kernels::routed_forward,
          kernels::routed_backward, kernels::quantized_forward, kernels::quantize_fp8,
          kernels::clamp_position,  kernels::attention_forward, kernels::attention_backward,
          kernels::linear_forward,  kernels::is_worth_fusing};
#else
  throw MachineError("this gpubench was built without a CUDA toolkit");
#endif
}

void require(kernels::Status status) {
  if (status == kernels::Status::compile_failed)
    throw ProviderError(kernels::compile_error(), FailureKind::compile);
  if (status != kernels::Status::ok) throw ProviderError(kernels::describe(status));
}

}  // namespace gpubench

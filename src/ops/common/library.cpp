#include "ops/common/library.h"

#include "base/error.h"
#include "kernels/on_host.h"

namespace gpubench {

KernelLibrary kernel_library(DeviceKind device) {
  namespace host = kernels::on_host;
  if (device == DeviceKind::host)
    return {host::forward,         host::backward,          host::routed_forward,
            host::routed_backward, host::quantized_forward, host::quantize_fp8,
            host::clamp_position,  host::attention_forward, host::attention_backward};
#ifdef GPUBENCH_HAS_CUDA
  return {kernels::forward,         kernels::backward,          kernels::routed_forward,
          kernels::routed_backward, kernels::quantized_forward, kernels::quantize_fp8,
          kernels::clamp_position,  kernels::attention_forward, kernels::attention_backward};
#else
  throw MachineError("this gpubench was built without a CUDA toolkit");
#endif
}

void require(kernels::Status status) {
  if (status != kernels::Status::ok) throw ProviderError(kernels::describe(status));
}

}  // namespace gpubench

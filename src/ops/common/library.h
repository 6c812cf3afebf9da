#pragma once

#include "core/device.h"
#include "gpubench/attention.h"
#include "gpubench/quantization.h"

namespace gpubench {

// The public kernel library, or its twin for host memory.
struct KernelLibrary {
  decltype(&kernels::forward) forward;
  decltype(&kernels::backward) backward;
  decltype(&kernels::routed_forward) routed_forward;
  decltype(&kernels::routed_backward) routed_backward;
  decltype(&kernels::quantized_forward) quantized_forward;
  decltype(&kernels::quantize_fp8) quantize_fp8;
  decltype(&kernels::clamp_position) clamp_position;
  decltype(&kernels::attention_forward) attention_forward;
  decltype(&kernels::attention_backward) attention_backward;
};

// Throws MachineError for CUDA in a host-only build.
KernelLibrary kernel_library(DeviceKind device);

template <class Matrix>
Matrix as(const TensorView& tensor) {
  return {tensor.data, tensor.row_stride()};
}

inline kernels::Launch launch_on(Stream stream, bool dependent) {
  return {static_cast<CUstream_st*>(stream), dependent};
}

// Throws ProviderError unless it is `ok`.
void require(kernels::Status status);

}  // namespace gpubench

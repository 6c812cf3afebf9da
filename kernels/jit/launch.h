#pragma once

// The runtime's calls of like names, for a prebuilt kernel or a result of compile_kernel(). Before CUDA 12.8
// the runtime takes only the first kind, so the other goes to the driver, which sets no cudaGetLastError().

#include <cuda_runtime.h>

namespace gpubench::kernels {

cudaError_t launch_function(const cudaLaunchConfig_t& config, const void* kernel, void** arguments);

cudaError_t allow_shared_bytes(const void* kernel, int bytes);

// As in cudaFuncAttributes. It is 0 if the kernel has no code for the current device.
int ptx_version(const void* kernel);

}  // namespace gpubench::kernels

// A plug-in with a vectorised kernel and two macros to tune. It declines the cases that it cannot do.
//   gpubench --op silu_and_mul --providers fused,examples/silu_and_mul.cu --tune BLOCK=128,256 --tune VEC=4,8

#include <cuda_bf16.h>
#include <gpubench/plugin.h>

#include <cstring>

#ifndef BLOCK
#define BLOCK 256
#endif
#ifndef VEC
#define VEC 8
#endif

struct alignas(2 * VEC) Pack {
  __nv_bfloat16 value[VEC];
};

// `width` and `stride` count packs.
__global__ void silu_and_mul(const Pack* x, Pack* out, int64_t width, int64_t stride) {
  const int64_t column = blockIdx.y * BLOCK + threadIdx.x;
  if (column >= width) return;
  const Pack gate = x[blockIdx.x * stride + column];
  Pack up = x[blockIdx.x * stride + width + column];
  for (int i = 0; i < VEC; ++i) {
    const float g = gate.value[i];
    up.value[i] = __fdividef(g, 1 + __expf(-g)) * static_cast<float>(up.value[i]);
  }
  out[blockIdx.x * width + column] = up;
}

GpubenchResult gpubench_launch(const GpubenchCall* call) {
  const DLTensor& x = call->inputs[0];
  const DLTensor& out = call->outputs[0];
  if (std::strcmp(call->op, "silu_and_mul") != 0 || call->input_count != 1 || x.dtype.code != kDLBfloat) {
    return {GPUBENCH_DECLINED, "it is only the packed bf16 forward of silu_and_mul"};
  }
  if (out.shape[1] % VEC != 0 || x.strides[0] % VEC != 0 ||
      reinterpret_cast<uintptr_t>(x.data) % sizeof(Pack) != 0) {
    return {GPUBENCH_DECLINED, "it needs aligned rows"};
  }
  const int64_t width = out.shape[1] / VEC;
  const dim3 grid(out.shape[0], (width + BLOCK - 1) / BLOCK);
  silu_and_mul<<<grid, BLOCK, 0, static_cast<cudaStream_t>(call->stream)>>>(
      static_cast<const Pack*>(x.data), static_cast<Pack*>(out.data), width, x.strides[0] / VEC);
  const cudaError_t error = cudaGetLastError();
  return {error == cudaSuccess ? GPUBENCH_OK : GPUBENCH_FAILED, cudaGetErrorString(error)};
}

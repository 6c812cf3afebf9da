// RMS norm in bf16, with a block for each row, for the op that `gpubench new op > rms_norm.py` writes:
//   gpubench --op rms_norm.py --providers torch,examples/rms_norm.cu

#include <cuda_bf16.h>
#include <gpubench/plugin.h>

#include <cstring>

constexpr int kThreads = 512;

template <int kCount>
struct alignas(2 * kCount) Pack {
  __nv_bfloat16 value[kCount];
};

__device__ float block_sum(float value) {
  __shared__ float of_warp[kThreads / 32];
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0U, value, step);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0;
  for (const float part : of_warp) total += part;
  return total;
}

template <int kCount>
__global__ void rms_norm(const Pack<kCount>* x, const Pack<kCount>* weight, Pack<kCount>* out, int64_t packs,
                         float eps) {
  x += blockIdx.x * packs;
  out += blockIdx.x * packs;
  float squares = 0;
  for (int64_t at = threadIdx.x; at < packs; at += kThreads) {
    const Pack<kCount> pack = x[at];
    for (const float value : pack.value) squares += value * value;
  }
  const float scale = rsqrtf(block_sum(squares) / (packs * kCount) + eps);
  for (int64_t at = threadIdx.x; at < packs; at += kThreads) {
    Pack<kCount> pack = x[at];
    const Pack<kCount> weights = weight[at];
    for (int i = 0; i < kCount; ++i) pack.value[i] = float(pack.value[i]) * scale * float(weights.value[i]);
    out[at] = pack;
  }
}

template <int kCount>
void launch(const GpubenchCall& call) {
  const DLTensor& x = call.inputs[0];
  rms_norm<<<x.shape[0], kThreads, 0, static_cast<cudaStream_t>(call.stream)>>>(
      static_cast<const Pack<kCount>*>(x.data), static_cast<const Pack<kCount>*>(call.inputs[1].data),
      static_cast<Pack<kCount>*>(call.outputs[0].data), x.shape[1] / kCount, float(call.params[0].number));
}

GpubenchResult gpubench_launch(const GpubenchCall* call) {
  if (std::strcmp(call->mode, "fwd") != 0) return {GPUBENCH_DECLINED, "it has no backward"};
  if (call->inputs[0].dtype.code != kDLBfloat) return {GPUBENCH_DECLINED, "it has only bf16"};
  call->inputs[0].shape[1] % 8 == 0 ? launch<8>(*call) : launch<1>(*call);
  const cudaError_t error = cudaGetLastError();
  return {error == cudaSuccess ? GPUBENCH_OK : GPUBENCH_FAILED, cudaGetErrorString(error)};
}

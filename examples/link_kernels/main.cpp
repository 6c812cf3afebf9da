// Calls a fused kernel as an inference engine would. With no GPU it makes the call on no rows.

#include <cuda_runtime_api.h>
#include <gpubench/kernels.h>

#include <array>
#include <cmath>
#include <cstdio>

int main() {
  namespace kernels = gpubench::kernels;
  std::array<float, 3> values = {1, 2, 0};  // gate, up, out
  void* memory = nullptr;
  const bool has_gpu = cudaMalloc(&memory, sizeof(values)) == cudaSuccess;
  auto* x = static_cast<float*>(memory);
  if (has_gpu) cudaMemcpy(x, values.data(), sizeof(values), cudaMemcpyHostToDevice);

  const kernels::Extent extent{gpubench::DType::fp32, has_gpu ? 1 : 0, 1};
  const kernels::Status status = kernels::forward(kernels::Activation::silu_and_mul, {}, extent, {{x, 2}},
                                                  {has_gpu ? x + 2 : nullptr, 1});
  std::printf("%s\n", kernels::describe(status));
  if (status != kernels::Status::ok) return 1;
  if (!has_gpu) return 0;

  cudaMemcpy(values.data(), x, sizeof(values), cudaMemcpyDeviceToHost);
  std::printf("silu(1) * 2 = %f\n", values[2]);
  return std::abs(values[2] - 1.462117F) < 1e-5F ? 0 : 1;
}

#include "kernels/elementwise/passes.h"
#include "ops/clamp/family.h"

namespace gpubench::clamp {
namespace {

template <class Integer>
__global__ void clamp_kernel(const Integer* x, Integer* out, std::int64_t count) {
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) out[index] = kernels::previous_position(x[index]);
}

template <class Integer>
void run_rowwise(const Tensors& tensors, Stream stream) {
  const std::int64_t count = tensors.inputs[0].elements();
  clamp_kernel<<<static_cast<unsigned>(kernels::divide_up(count, 256)), 256, 0,
                 static_cast<cudaStream_t>(stream)>>>(static_cast<const Integer*>(tensors.inputs[0].data),
                                                      static_cast<Integer*>(tensors.outputs[0].data), count);
}

}  // namespace

Prepared prepare_rowwise(const Problem& problem, Device& /*device*/) {
  return Launcher{problem.dtype == DType::int32 ? run_rowwise<std::int32_t> : run_rowwise<std::int64_t>};
}

}  // namespace gpubench::clamp

#include "kernels/elementwise/dispatch.h"
#include "kernels/elementwise/on_gpu.cuh"

namespace gpubench::kernels {

Status forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
               Launch launch) {
  return dispatch_forward(op, parameters, extent, x, y, RunOnGpu{launch});
}

Status clamp_position(DType dtype, std::int64_t count, const void* x, void* y, Launch launch) {
  return dispatch_clamp_position(dtype, count, x, y, RunOnGpu{launch});
}

}  // namespace gpubench::kernels

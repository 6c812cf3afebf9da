#include "kernels/elementwise/dispatch.h"
#include "kernels/elementwise/on_gpu.cuh"

namespace gpubench::kernels {

Status backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                Operands<Output> dx, Launch launch) {
  return dispatch_backward(op, parameters, extent, x, dy, dx, RunOnGpu{launch});
}

}  // namespace gpubench::kernels

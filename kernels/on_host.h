#pragma once

// The library's calls on host memory: the same checks, index logic and arithmetic, on one thread.

#include "gpubench/attention.h"
#include "gpubench/linear.h"
#include "gpubench/quantization.h"

namespace gpubench::kernels::on_host {

// Far fewer than on the GPU, so that everyday sizes exercise the cutting into launches.
constexpr std::int64_t kPacksPerLaunch = 1 << 12;

Status forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
               Launch launch = {});
Status backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                Operands<Output> dx, Launch launch = {});
Status routed_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Routing routing,
                      Output y, Launch launch = {});
Status routed_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                       Routing routing, Input dy, Operands<Output> dx, float* dweights, Launch launch = {});
Status quantized_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                         Routing routing, Output y, Quantization quantization, Launch launch = {});
Status quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch launch = {});
Status clamp_position(DType dtype, std::int64_t count, const void* x, void* y, Launch launch = {});
Status attention_forward(RaggedBatch batch, Qkv<const void> x, AttentionBias bias, Heads<void> out,
                         Launch launch = {});
Status attention_backward(RaggedBatch batch, Qkv<const void> x, AttentionBias bias, Heads<const void> dy,
                          Qkv<void> dx, BiasGradients dbias, Launch launch = {});
Status linear_forward(Activation op, Parameters parameters, Extent extent, Linear linear, Output y,
                      const Quantization* quantization = nullptr, Launch launch = {});

}  // namespace gpubench::kernels::on_host

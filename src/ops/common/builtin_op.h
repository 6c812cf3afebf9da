#pragma once

// The base class of the built-in ops, and their way to the kernel library.

#include <map>
#include <string>

#include "core/device.h"
#include "core/op.h"
#include "gpubench/attention.h"
#include "gpubench/linear.h"
#include "gpubench/quantization.h"

namespace gpubench {

#ifdef GPUBENCH_HAS_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

// The shape that `hard` inputs need, to pair each gate with each value of the other operand.
constexpr std::int64_t kHardColumns = 65536;
constexpr std::int64_t kHardRows = 16;

// An op that brings its own providers.
class BuiltinOp : public Op {
 public:
  using Providers = std::map<std::string, Provider>;
  using MakeOracle = std::unique_ptr<Oracle> (*)(Problem, Device&, const Settings&);

  // `fused` serves as `fused_pdl` too.
  BuiltinOp(OpInfo info, MakeOracle make_oracle,
            Launcher (*fused)(const Problem&, const Device&, bool dependent), Providers others);

  std::unique_ptr<Oracle> oracle(Problem problem, Device& device, const Settings& settings) const override {
    return make_oracle_(std::move(problem), device, settings);
  }

  Prepared prepare(const std::string& provider, const Problem& problem, Device& device) const override;

 private:
  MakeOracle make_oracle_;
  Providers providers_;
};

// For a launcher of the grouped kernels, which NVRTC compiles. It warns if a prebuilt one must stand in.
Launcher specialized(Launcher launcher, const Case& point, const Device& device);

// These have the case's offset, and an input its padding.
TensorSpec input_spec(const Case& point, std::string name, DType dtype, Shape shape, bool padded = true);
TensorSpec output_spec(const Case& point, std::string name, DType dtype, Shape shape);

// A case like this one, with these values at aligned addresses.
Case reshaped(Case point, Shape shape, InputValues values = {});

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
  decltype(&kernels::linear_forward) linear_forward;
  decltype(&kernels::is_worth_fusing) is_worth_fusing;
};

// Throws MachineError for CUDA in a host-only build.
KernelLibrary kernel_library(DeviceKind device);

template <class Matrix>
Matrix as(const TensorView& tensor) {
  return {tensor.data, tensor.row_stride()};
}

inline kernels::Launch launch_on(Stream stream, bool dependent) {
  return {.stream = static_cast<CUstream_st*>(stream), .dependent = dependent, .specialize = true};
}

// Throws ProviderError unless the status is `ok`.
void require(kernels::Status status);

}  // namespace gpubench

#include "providers/fused.h"

#include "ops/attention.h"
#include "ops/families.h"
#include "providers/library.h"

namespace gpubench {
namespace {

using kernels::Input;
using kernels::Launch;
using kernels::Output;

template <class Matrix>
Matrix as(const TensorView& tensor) {
  return {tensor.data, tensor.row_stride()};
}

// The calls that one case makes.
class Calls {
 public:
  Calls(const Case& problem, const Device& device, bool dependent)
      : library_(kernel_library(device.info().id.kind)),
        activation_(activation_of(problem)),
        parameters_(parameters_of(problem)),
        extent_{problem.dtype, problem.shape.size() > 1 ? problem.shape[0] : 1, problem.shape.back()},
        mode_(problem.mode),
        group_(problem.op == kFp8Op ? std::optional(scale_group_of(problem)) : std::nullopt),
        split_(problem.layout == Layout::split),
        dependent_(dependent) {}

  void operator()(const Tensors& tensors, Stream stream) const {
    const Launch launch = on(stream);
    const auto x = operands<Input>(tensors.inputs.data());
    const auto y = as<Output>(tensors.outputs[0]);
    if (group_) return require(library_.silu_and_mul_fp8(extent_, x, y, scaling(tensors), launch));
    if (!activation_)
      return require(library_.clamp_position(extent_.dtype, extent_.width, x.first.data, y.data, launch));
    if (mode_ != Mode::bwd) require(library_.forward(*activation_, parameters_, extent_, x, y, launch));
    if (mode_ == Mode::fwd) return;
    const auto dx = operands<Output>(&tensors.outputs[mode_ == Mode::bwd ? 0 : 1]);
    require(library_.backward(*activation_, parameters_, extent_, x, as<Input>(tensors.inputs.back()), dx,
                              launch));
  }

  void quantize_apart(const Tensors& tensors, void* temporary, Stream stream) const {
    require(library_.forward(kernels::Activation::silu_and_mul, {}, extent_,
                             operands<Input>(tensors.inputs.data()), {temporary, extent_.width}, on(stream)));
    require(library_.quantize_fp8(extent_, {temporary, extent_.width}, as<Output>(tensors.outputs[0]),
                                  scaling(tensors), on(stream)));
  }

 private:
  Launch on(Stream stream) const { return {static_cast<CUstream_st*>(stream), dependent_}; }

  template <class Matrix>
  kernels::Operands<Matrix> operands(const TensorView* tensors) const {
    return {as<Matrix>(tensors[0]), split_ ? as<Matrix>(tensors[1]) : Matrix{}};
  }

  kernels::Scaling scaling(const Tensors& tensors) const {
    if (group_ == 0) return {.fixed = static_cast<const float*>(tensors.inputs.back().data)};
    return {.computed = static_cast<float*>(tensors.outputs.back().data), .group = group_.value_or(0)};
  }

  KernelLibrary library_;
  std::optional<kernels::Activation> activation_;
  kernels::Parameters parameters_;
  kernels::Extent extent_;
  Mode mode_;
  std::optional<std::int64_t> group_;  // only for fp8
  bool split_;
  bool dependent_;
};

Launcher fused(const Case& problem, const Device& device, bool dependent) {
  if (problem.op == kAttentionOp) return fused_attention(problem, device, dependent);
  return {.launch = Calls(problem, device, dependent), .dependent_launch = dependent};
}

}  // namespace

Prepared prepare_fused(const Case& problem, Device& device) { return fused(problem, device, false); }

Prepared prepare_fused_pdl(const Case& problem, Device& device) {
  if (device.info().compute_capability < 90)
    return Unsupported{"dependent launch needs a CUDA device of sm_90 or later"};
  return fused(problem, device, true);
}

Prepared prepare_fused_then_quantize(const Case& problem, Device& device) {
  if (problem.op != kFp8Op) return Unsupported{std::string("it is only for ") + kFp8Op};
  const Buffer temporary = device.allocate(problem.shape[0] * problem.shape[1] * size_of(problem.dtype));
  return Launcher{[calls = Calls(problem, device, false), temporary](const Tensors& tensors, Stream stream) {
    calls.quantize_apart(tensors, temporary.get(), stream);
  }};
}

}  // namespace gpubench

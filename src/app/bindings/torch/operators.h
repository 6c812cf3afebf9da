// The native kernels of torch.ops.gpubench: their arguments, results and registration.
// python/gpubench/_torch_ops defines their schemas, and adds fake kernels, autograd and autocast.

#pragma once

#include <bit>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "app/bindings/torch/tensor.h"
#include "ops/common/builtin_op.h"

namespace gpubench::torch {

// The arguments are taken in the order of the schema. A kernel owns them, so it takes all of them before it
// checks any, or an error would leak the rest.
class Stack {
 public:
  Stack(Boxed* values, std::uint64_t arguments) : values_(values), arguments_(arguments) {}

  Tensor tensor(const char* name) { return {name, take<Handle>()}; }
  Tensor optional_tensor(const char* name) { return {name, optional<Handle>().value_or(nullptr)}; }
  std::string text();
  bool flag() { return (take<Boxed>() & 0xFF) != 0; }

  // Only an out variant has arguments left at its end. For any other, this is empty.
  std::optional<Tensor> out(const char* name) {
    return taken_ < arguments_ ? std::optional(tensor(name)) : std::nullopt;
  }

  template <class Value>
  Value take() {
    return std::bit_cast<Value>(values_[taken_++]);
  }

  template <class Value>
  std::optional<Value> optional() {
    const std::unique_ptr<Boxed> box(take<Boxed*>());
    return box ? std::optional(std::bit_cast<Value>(*box)) : std::nullopt;
  }

  void give(Tensor result) { values_[given_++] = std::bit_cast<Boxed>(result.release()); }

  // One Tensor[] of those that are not None.
  void give_list(std::initializer_list<Tensor*> results);

 private:
  Boxed* values_;
  std::uint64_t arguments_;
  std::uint64_t taken_ = 0;
  std::uint64_t given_ = 0;
};

// Where a kernel writes a result. That is the caller's `out` if its strides suit the kernel and it overlaps
// none of `others`, and a new tensor otherwise.
class Result {
 public:
  Result(const char* name, std::optional<Tensor> out, const TensorType& type, Layout layout,
         std::initializer_list<const Tensor*> others);

  // For one that must have exactly these strides, and start on a word.
  Result(const char* name, std::optional<Tensor> out, const TensorType& type, const Shape& strides,
         std::initializer_list<const Tensor*> others);

  const Tensor& tensor() const { return allocated_ ? allocated_ : out_; }

  // For a kernel that leaves some of it unwritten.
  void zero_if_new() const {
    if (allocated_) allocated_.zero();
  }

  // After the launch.
  void deliver(Stack& stack);

 private:
  // Keeps `out`, and says whether the kernel may write to it, given that its strides suit.
  bool accept(std::optional<Tensor> out, const TensorType& type, std::initializer_list<const Tensor*> others);

  Tensor out_;
  Tensor allocated_;
};

// While it lives, the tensor's device is the current one.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Tensor& tensor);

  const KernelLibrary& library() const { return library_; }
  kernels::Launch launch(bool dependent) const { return launch_on(stream_, dependent); }

 private:
  struct Leave {
    void operator()(Handle guard) const { cuda_shim().leave_device(guard); }
  };

  KernelLibrary library_;
  std::unique_ptr<void, Leave> guard_;
  Stream stream_ = nullptr;
};

// These take None, or a tensor with Layout::rows.
inline kernels::Input input_of(const Tensor& tensor) { return {tensor.data(), tensor.row_stride()}; }
inline kernels::Output output_of(const Tensor& tensor) {
  return {tensor.mutable_data(), tensor.row_stride()};
}

// A new tensor of the same type, or None for None.
inline Tensor gradient_for(const Tensor& input) {
  return input ? Tensor::allocate("a gradient", input.type()) : Tensor();
}

// Throws UsageError for a bad argument, and ProviderError for a failed launch.
void require_launched(kernels::Status status);

// "silu_and_mul.out", "(Tensor x, ...) -> ()" and its kernel, which serves the CPU and CUDA alike.
struct Overload {
  std::string name;
  std::string signature;
  BoxedKernel kernel;
};
using Overloads = std::vector<Overload>;

Overloads activation_overloads();
Overloads quantize_overloads();
Overloads clamp_overloads();
Overloads attention_overloads();
Overloads linear_overloads();

// Registers every kernel. Gives JSON that lists the schemas of each family.
std::string register_kernels();

// Runs the kernel, and puts the op's name in front of its errors.
void run_named(std::string_view op, const std::function<void(Stack&)>& kernel, Stack stack);

template <const std::string_view& kOp, void (*kKernel)(Stack&)>
void boxed(Boxed* values, std::uint64_t arguments, std::uint64_t /*results*/) {
  run_named(kOp, kKernel, {values, arguments});
}

}  // namespace gpubench::torch

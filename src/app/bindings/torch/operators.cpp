#include "app/bindings/torch/operators.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "kernels/math/vectors.h"
#include "results/json_text.h"

namespace gpubench::torch {
namespace {

// Gives the overloads' schemas.
Json register_family(const Overloads& overloads) {
  for (const char* device : {"CPU", "CUDA"}) {
    Handle library = nullptr;  // It is never closed, since that would remove the kernels.
    require_success(shim().open_library("gpubench", device, "gpubench", 0, &library), "open a library");
    for (const Overload& overload : overloads)
      require_success(shim().implement(library, overload.name.c_str(), overload.kernel, kAbiVersion),
                      "register a kernel");
  }
  return json_of_each(overloads, [](const Overload& overload) { return overload.name + overload.signature; });
}

}  // namespace

void Stack::give_list(std::initializer_list<Tensor*> results) {
  Handle list = nullptr;
  require_success(shim().new_list(results.size(), &list), "make a list");
  for (Tensor* result : results) {
    if (*result) require_success(shim().append(list, std::bit_cast<Boxed>(result->release())), "fill a list");
  }
  values_[given_++] = std::bit_cast<Boxed>(list);
}

std::string Stack::text() {
  const std::unique_ptr<void, Shim::Function<Handle>> owned(take<Handle>(), shim().delete_text);
  const char* characters = nullptr;
  require_success(shim().characters(owned.get(), &characters), "read a text");
  return characters;
}

Result::Result(const char* name, std::optional<Tensor> out, const TensorType& type, Layout layout,
               std::initializer_list<const Tensor*> others) {
  if (!accept(std::move(out), type, others) || !out_.has(layout)) allocated_ = Tensor::allocate(name, type);
}

Result::Result(const char* name, std::optional<Tensor> out, const TensorType& type, const Shape& strides,
               std::initializer_list<const Tensor*> others) {
  if (!accept(std::move(out), type, others) || !out_.has(strides) ||
      kernels::misalignment<4>(out_.data()) != 0)
    allocated_ = Tensor::allocate(name, type, strides);
}

bool Result::accept(std::optional<Tensor> out, const TensorType& type,
                    std::initializer_list<const Tensor*> others) {
  if (!out) return false;
  out_ = std::move(*out);
  out_.require_present();
  out_.require_type(type);
  out_.require_distinct_elements();
  return std::none_of(others.begin(), others.end(),
                      [&](const Tensor* other) { return out_.may_overlap(*other); });
}

void Result::deliver(Stack& stack) {
  if (!out_) {
    stack.give(std::move(allocated_));
  } else if (allocated_) {
    out_.copy_from(allocated_);
  }
}

DeviceGuard::DeviceGuard(const Tensor& tensor)
    : library_(kernel_library(tensor.type().on_gpu() ? DeviceKind::cuda : DeviceKind::host)) {
  if (!tensor.type().on_gpu()) return;
  const std::int32_t index = tensor.type().device_index;
  Handle guard = nullptr;
  require_success(cuda_shim().enter_device(index, &guard), "change the current device");
  guard_.reset(guard);
  require_success(cuda_shim().current_stream(index, &stream_), "give its current stream");
}

void require_launched(kernels::Status status) {
  if (status == kernels::Status::launch_failed || status == kernels::Status::compile_failed) require(status);
  if (status != kernels::Status::ok) throw UsageError(kernels::describe(status));
  static std::once_flag warned;
  if (*kernels::compile_error() == 0) return;
  std::call_once(warned, [] {
    fmt::print(stderr, "gpubench: using prebuilt kernels, which may be slower: {}\n",
               kernels::compile_error());
  });
}

std::string register_kernels() {
  const JsonObject schemas{{"activation", register_family(activation_overloads())},
                           {"quantize", register_family(quantize_overloads())},
                           {"clamp", register_family(clamp_overloads())},
                           {"attention", register_family(attention_overloads())},
                           {"linear", register_family(linear_overloads())}};
  return schemas.line();
}

void run_named(std::string_view op, const std::function<void(Stack&)>& kernel, Stack stack) {
  std::string message;
  try {
    return kernel(stack);
  } catch (const UsageError& error) {
    // The Python package knows a bad argument by these words.
    message = fmt::format("bad argument to {}: {}", op, error.what());
  } catch (const std::exception& error) {
    message = fmt::format("{}: {}", op, error.what());
  }
  // PyTorch throws what it will catch, since a wheel's libstdc++ is not the same as PyTorch's.
  shim().check(false, "run_named", "gpubench", 0, message.c_str());
}

}  // namespace gpubench::torch

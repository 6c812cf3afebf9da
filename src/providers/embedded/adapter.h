// Makes a plug-in of a launcher or a kernel that takes pointers and sizes. Include it in one source, and
// define gpubench_adapter there. gpubench prints one that is filled in, when it cannot tell how to call a
// function.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "gpubench/plugin.h"

#ifdef __CUDACC__
#include "gpubench/_default_stream.h"
#endif

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
// NOLINTEND(bugprone-reserved-identifier)
struct float2;
struct float4;

namespace gpubench {

// Throw it to decline a case, or to fail.
inline GpubenchResult declined(const char* reason) { return {GPUBENCH_DECLINED, reason}; }
inline GpubenchResult failed(const char* reason) { return {GPUBENCH_FAILED, reason}; }

template <class Type, class... Others>
constexpr bool kIsAny = (std::is_same_v<Type, Others> || ...);

// A type that says nothing of its contents, such as void or uint16_t, holds any dtype that fits it.
template <class Type>
bool holds(DLDataType dtype) {
  if constexpr (kIsAny<Type, float, float2, float4>) return dtype.code == kDLFloat && dtype.bits == 32;
  if constexpr (kIsAny<Type, double>) return dtype.code == kDLFloat && dtype.bits == 64;
  if constexpr (kIsAny<Type, __half, __half2>) return dtype.code == kDLFloat && dtype.bits == 16;
  if constexpr (kIsAny<Type, __nv_bfloat16, __nv_bfloat162>) return dtype.code == kDLBfloat;
  if constexpr (kIsAny<Type, __nv_fp8_e4m3>) return dtype.code == GPUBENCH_DL_E4M3;
  if constexpr (std::is_integral_v<Type>) return dtype.bits == 8 * sizeof(Type);
  return true;
}

class Operand {
 public:
  explicit Operand(const DLTensor& tensor) : tensor_(tensor) {}

  // These decline a case whose dtype is not `Type`. The first also declines one with gaps between its rows.
  template <class Type>
  Type* data() const {
    if (rows() > 1 && stride() != size(-1)) throw declined("it takes no stride, and these rows have gaps");
    return strided_data<Type>();
  }

  template <class Type>
  Type* strided_data() const {
    if (!holds<Type>(tensor_.dtype)) throw declined("its pointers are of another dtype; see --dtype");
    std::int64_t expected = 1;
    for (int axis = tensor_.ndim - 1; axis >= 0; --axis) {
      if (size(axis) > 1 && tensor_.strides[axis] != expected && axis != tensor_.ndim - 2)
        throw declined("it takes plain pointers, and a tensor of this case is not contiguous");
      expected = axis == tensor_.ndim - 1 && rows() > 1 ? stride() : expected * size(axis);
    }
    return static_cast<Type*>(tensor_.data);
  }

  // A negative axis counts from the last.
  std::int64_t size(int axis) const {
    return tensor_.ndim == 0 ? 1 : tensor_.shape[axis < 0 ? axis + tensor_.ndim : axis];
  }

  // As a matrix: the last axis is a row, and all the others count rows.
  std::int64_t rows() const {
    std::int64_t count = 1;
    for (int axis = 0; axis + 1 < tensor_.ndim; ++axis) count *= size(axis);
    return count;
  }

  std::int64_t stride() const {
    return tensor_.ndim > 1 && size(-2) > 1 ? tensor_.strides[tensor_.ndim - 2] : size(-1);
  }

  // It declines a case whose count does not fit.
  template <class Integer = std::int64_t>
  Integer numel() const {
    const auto count = static_cast<std::uint64_t>(rows() * size(-1));
    if (count > static_cast<std::uint64_t>(std::numeric_limits<Integer>::max()))
      throw declined("its count of elements is too narrow a type for this case");
    return static_cast<Integer>(count);
  }

 private:
  const DLTensor& tensor_;
};

class Call {
 public:
  explicit Call(const GpubenchCall& call) : call_(call) {}

  Operand input(int index) const { return among(call_.inputs, call_.input_count, index); }
  Operand output(int index) const { return among(call_.outputs, call_.output_count, index); }

  // The case's sizes.
  std::int64_t rows() const { return call_.rank > 1 ? call_.shape[0] : 1; }
  std::int64_t d() const { return call_.rank > 0 ? call_.shape[call_.rank - 1] : 1; }

  double param(const char* name) const {
    for (int i = 0; i < call_.param_count; ++i) {
      if (std::strcmp(call_.params[i].name, name) == 0) return call_.params[i].number;
    }
    throw declined("it asks for a parameter that this op lacks");
  }

  // For a function that works in place: the output, which now holds the input. The copy is timed.
  template <class Type>
  Type* output_holding_input() const {
    const std::size_t bytes = output(0).numel() * call_.outputs[0].dtype.bits / 8;
    Type* to = output(0).data<Type>();
    const Type* from = input(0).data<Type>();
    if (input(0).numel() != output(0).numel()) throw declined("its input and its output differ in size");
#ifdef __CUDACC__
    cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream());
#else
    std::memcpy(to, from, bytes);
#endif
    return to;
  }

  // The same memory at every call, for temporary values. It is never freed, since a graph may point to it.
  template <class Type>
  static Type* scratch(std::size_t bytes) {
    static void* memory = nullptr;
    static std::size_t size = 0;
    if (bytes > size) {
#ifdef __CUDACC__
      check(cudaMalloc(&memory, 2 * bytes));
#else
      memory = operator new(2 * bytes);
#endif
      size = 2 * bytes;
    }
    return static_cast<Type*>(memory);
  }

#ifdef __CUDACC__
  cudaStream_t stream() const { return static_cast<cudaStream_t>(call_.stream); }

  static void check(cudaError_t error) {
    if (error != cudaSuccess) throw failed(cudaGetErrorString(error));
  }
#endif

 private:
  static Operand among(const DLTensor* tensors, int count, int index) {
    if (index >= count) throw declined("it takes more tensors than this op, mode and layout have");
    return Operand(tensors[index]);
  }

  const GpubenchCall& call_;
};

#ifdef __CUDACC__
static cudaStream_t stream_of_call;
cudaStream_t timed_stream() { return stream_of_call; }  // NOLINT(misc-definitions-in-headers)
#endif

}  // namespace gpubench

void gpubench_adapter(const gpubench::Call& call);

// NOLINTNEXTLINE(misc-definitions-in-headers)
GpubenchResult gpubench_launch(const GpubenchCall* call) {
  try {
#ifdef __CUDACC__
    gpubench::stream_of_call = static_cast<cudaStream_t>(call->stream);
    gpubench::waits() = {};
    cudaGetLastError();  // A failed capture leaves an error behind.
    gpubench_adapter(gpubench::Call(*call));
    gpubench::Call::check(cudaGetLastError());
#else
    gpubench_adapter(gpubench::Call(*call));
#endif
  } catch (const GpubenchResult& result) {
    return result;
  }
  return {GPUBENCH_OK, nullptr};
}

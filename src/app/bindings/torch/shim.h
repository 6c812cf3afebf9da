// The part of PyTorch's stable C interface that the operators use. It is looked up in the PyTorch that the
// process has loaded, so the build needs none, and one build serves every version from 2.11 on.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "gpubench/dtype.h"

namespace gpubench::torch {

using Handle = void*;
using Boxed = std::uint64_t;  // one argument or result, as a StableIValue
using BoxedKernel = void (*)(Boxed* stack, std::uint64_t arguments, std::uint64_t results);

// PyTorch boxes values as this version did.
constexpr std::uint64_t kAbiVersion = (std::uint64_t{2} << 56) | (std::uint64_t{11} << 48);

// Each function returns 0 unless it failed.
struct Shim {
  template <class... Arguments>
  using Function = std::int32_t (*)(Arguments...);

  Function<const char*, const char*, const char*, std::uint32_t, Handle*> open_library;
  Function<Handle, const char*, BoxedKernel, std::uint64_t> implement;
  Function<Handle, bool*> is_defined;
  Function<Handle, std::int64_t*> dimensions;
  Function<Handle, std::int64_t**> sizes, strides;
  Function<Handle, std::int32_t*> dtype, device_type, device_index;
  Function<Handle, const void**> data;
  Function<Handle, void**> mutable_data;
  Function<std::int64_t, const std::int64_t*, const std::int64_t*, std::int32_t, std::int32_t, std::int32_t,
           Handle*>
      empty_strided;
  Function<Handle, Handle, std::int32_t> copy;
  Function<Handle> zero, delete_tensor, delete_text;
  Function<Handle, const char**> characters;
  Function<std::size_t, Handle*> new_list;
  Function<Handle, Boxed> append;
  void (*check)(bool holds, const char* function, const char* file, std::uint32_t line, const char* message);

  std::int32_t cuda_type;
  std::map<DType, std::int32_t> dtype_codes;
};

// Only a CUDA build of PyTorch has these.
struct CudaShim {
  Shim::Function<std::int32_t, Handle*> enter_device;
  Shim::Function<Handle> leave_device;
  Shim::Function<std::int32_t, void**> current_stream;
};

// These throw MachineError if PyTorch lacks a function.
const Shim& shim();
const CudaShim& cuda_shim();

// Throws MachineError unless `code` is 0. `action` follows "PyTorch could not".
void require_success(std::int32_t code, const char* action);

}  // namespace gpubench::torch

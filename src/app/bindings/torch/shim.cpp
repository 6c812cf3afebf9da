#include "app/bindings/torch/shim.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/shared_library.h"

namespace gpubench::torch {
namespace {

template <class Function>
void look_up(const SharedLibrary& library, const char* name, Function*& function) {
  function = library.find<Function>(name);
  if (function == nullptr)
    throw MachineError(
        fmt::format("the operators need PyTorch 2.11 or later, and found no {}. {}", name, library.error()));
}

Shim load_shim() {
  const SharedLibrary library({"libtorch_cpu.so"});
  Shim found{};
  look_up(library, "aoti_torch_library_init_impl", found.open_library);
  look_up(library, "torch_library_impl", found.implement);
  look_up(library, "aoti_torch_is_defined", found.is_defined);
  look_up(library, "aoti_torch_get_dim", found.dimensions);
  look_up(library, "aoti_torch_get_sizes", found.sizes);
  look_up(library, "aoti_torch_get_strides", found.strides);
  look_up(library, "aoti_torch_get_dtype", found.dtype);
  look_up(library, "aoti_torch_get_device_type", found.device_type);
  look_up(library, "aoti_torch_get_device_index", found.device_index);
  look_up(library, "torch_get_const_data_ptr", found.data);
  look_up(library, "torch_get_mutable_data_ptr", found.mutable_data);
  look_up(library, "aoti_torch_empty_strided", found.empty_strided);
  look_up(library, "aoti_torch_copy_", found.copy);
  look_up(library, "aoti_torch_delete_tensor_object", found.delete_tensor);
  look_up(library, "aoti_torch_zero_", found.zero);
  look_up(library, "torch_delete_string", found.delete_text);
  look_up(library, "torch_string_c_str", found.characters);
  look_up(library, "torch_new_list_reserve_size", found.new_list);
  look_up(library, "torch_list_push_back", found.append);
  look_up(library, "aoti_torch_check", found.check);

  Shim::Function<> constant = nullptr;
  look_up(library, "aoti_torch_device_type_cuda", constant);
  found.cuda_type = constant();
  for (std::size_t i = 0; i < std::size(kDTypes); ++i) {
    constant =
        library.find<std::int32_t()>(fmt::format("aoti_torch_dtype_{}", kDTypes[i].torch_name).c_str());
    if (constant != nullptr) found.dtype_codes[static_cast<DType>(i)] = constant();
  }
  return found;
}

CudaShim load_cuda_shim() {
  const SharedLibrary library({"libtorch_cuda.so"});
  CudaShim found{};
  look_up(library, "aoti_torch_create_cuda_guard", found.enter_device);
  look_up(library, "aoti_torch_delete_cuda_guard", found.leave_device);
  look_up(library, "aoti_torch_get_current_cuda_stream", found.current_stream);
  return found;
}

}  // namespace

const Shim& shim() {
  static const Shim loaded = load_shim();
  return loaded;
}

const CudaShim& cuda_shim() {
  static const CudaShim loaded = load_cuda_shim();
  return loaded;
}

void require_success(std::int32_t code, const char* action) {
  if (code != 0) throw MachineError(fmt::format("PyTorch could not {}", action));
}

}  // namespace gpubench::torch

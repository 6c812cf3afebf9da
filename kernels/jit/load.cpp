// Loads compiled kernels, remembers them, and launches them.

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "kernels/jit/jit.h"
#include "kernels/jit/launch.h"
#include "kernels/jit/toolkit.h"

namespace gpubench::kernels {
namespace {

// A failure is remembered too, or each launch would wait for it again.
struct Loaded {
  std::once_flag once;
  const void* kernel = nullptr;
  std::string error;

  const void* result() const {
    set_compile_error(error);
    return kernel;
  }
};

std::mutex mutex;
std::set<const void*> compiled_kernels;

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

// The kernel in the current context, if the runtime could not use it. Otherwise it is null.
CUfunction for_driver(const void* kernel) {
  static const bool old = [] {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return std::min(driver, CUDART_VERSION) < 12080;
  }();
  if (!old) return nullptr;
  if (const std::scoped_lock lock(mutex); !compiled_kernels.contains(kernel)) return nullptr;
  static auto* const get_function = driver_function<decltype(cuKernelGetFunction)>("cuKernelGetFunction");
  auto* const handle = static_cast<CUkernel>(const_cast<void*>(kernel));
  CUfunction function = nullptr;
  if (get_function(&function, handle) == CUDA_SUCCESS) return function;
  // A thread has no context until the runtime gives it one.
  cudaSetDevice(current_device());
  return get_function(&function, handle) == CUDA_SUCCESS ? function : nullptr;
}

// The runtime has its own calls for this only from CUDA 12.8. A library serves every device and context.
void load(const Cubin& cubin, Loaded& loaded) {
  loaded.error = cubin.error;
  if (cubin.code.empty()) return;
  auto* load_data = driver_function<decltype(cuLibraryLoadData)>("cuLibraryLoadData");
  auto* get_kernel = driver_function<decltype(cuLibraryGetKernel)>("cuLibraryGetKernel");
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUresult result = CUDA_ERROR_NOT_SUPPORTED;
  if (load_data != nullptr)
    result = load_data(&library, cubin.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (result == CUDA_SUCCESS) result = get_kernel(&kernel, library, cubin.kernel_name.c_str());
  if (result == CUDA_SUCCESS) {
    const std::scoped_lock lock(mutex);
    loaded.kernel = *compiled_kernels.insert(kernel).first;
  } else {
    loaded.error = "the driver cannot load what NVRTC compiled (CUDA error " + std::to_string(result) +
                   "); it may be older than NVRTC";
  }
}

const Loaded& load_once(const std::string& source, const std::string& name, int device) {
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  static std::map<std::tuple<int, std::string, std::string>, Loaded> known;
  std::unique_lock lock(mutex);
  Loaded& loaded = known[{10 * major + minor, name, source}];
  lock.unlock();
  std::call_once(loaded.once, [&] { load(compile_cubin(source, name, 10 * major + minor), loaded); });
  return loaded;
}

}  // namespace

const void* compile_kernel(const std::string& source, const std::string& name) {
  return load_once(source, name, current_device()).result();
}

const void* kernel_for(Activation op, const char* header, const char* pattern,
                       std::initializer_list<int> numbers) {
  const int device = current_device();
  thread_local std::map<std::tuple<const char*, Activation, int, std::vector<int>>, const Loaded*> known;
  const Loaded*& loaded = known[{pattern, op, device, numbers}];
  if (loaded == nullptr) {
    std::string name = pattern;
    for (const int number : numbers) name.replace(name.find('%'), 1, std::to_string(number));
    loaded = &load_once(functor_source(op) + "\n#include \"" + header + "\"\n", name, device);
  }
  return loaded->result();
}

// The driver and the runtime number their errors and their launch attributes alike.
cudaError_t launch_function(const cudaLaunchConfig_t& config, const void* kernel, void** arguments) {
  CUfunction function = for_driver(kernel);
  if (function == nullptr) return cudaLaunchKernelExC(&config, kernel, arguments);
  static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute));
  static auto* const launch = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  const auto& [grid, block, shared_bytes, stream, attributes, count] = config;
  const CUlaunchConfig same{grid.x,
                            grid.y,
                            grid.z,
                            block.x,
                            block.y,
                            block.z,
                            static_cast<unsigned>(shared_bytes),
                            stream,
                            reinterpret_cast<CUlaunchAttribute*>(attributes),
                            count};
  return static_cast<cudaError_t>(launch(&same, function, arguments, nullptr));
}

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  CUfunction function = for_driver(kernel);
  if (function == nullptr)
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  static auto* const set = driver_function<decltype(cuFuncSetAttribute)>("cuFuncSetAttribute");
  return static_cast<cudaError_t>(set(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes));
}

int ptx_version(const void* kernel) {
  cudaFuncAttributes attributes{};
  if (CUfunction function = for_driver(kernel)) {
    driver_function<decltype(cuFuncGetAttribute)>("cuFuncGetAttribute")(
        &attributes.ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION, function);
  } else {
    cudaFuncGetAttributes(&attributes, kernel);
  }
  return attributes.ptxVersion;
}

}  // namespace gpubench::kernels

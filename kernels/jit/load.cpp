// Loads compiled kernels, and remembers them for later launches.

#include <cuda.h>
#include <cuda_runtime.h>

#include <map>
#include <mutex>
#include <tuple>

#include "kernels/jit/jit.h"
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
    loaded.kernel = kernel;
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
  static std::mutex mutex;
  static std::map<std::tuple<int, std::string, std::string>, Loaded> known;
  std::unique_lock lock(mutex);
  Loaded& loaded = known[{10 * major + minor, name, source}];
  lock.unlock();
  std::call_once(loaded.once, [&] { load(compile_cubin(source, name, 10 * major + minor), loaded); });
  return loaded;
}

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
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

}  // namespace gpubench::kernels

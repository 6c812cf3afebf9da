#include "devices/cuda/libraries.h"

#include <cuda.h>
#include <fmt/core.h>
#include <library_types.h>
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/shared_library.h"
#include "devices/cuda/runtime.h"
#include "kernels/jit/toolkit.h"

namespace gpubench {
namespace {

// NVML's constants, because a toolkit may come without nvml.h.
constexpr int kSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;
constexpr unsigned kMigEnabled = 1;

// The bits that mean a slowdown. The others are an idle card and clocks that somebody fixed.
constexpr std::array<std::pair<unsigned long long, const char*>, 5> kThrottleReasons = {
    {{0x4, "power cap"},
     {0x8, "hardware slowdown"},
     {0x20, "temperature"},
     {0x40, "hardware temperature"},
     {0x80, "power brake"}}};

// cuBLAS's constants, because a toolkit may come without its headers.
constexpr int kNotTransposed = 0;
constexpr int kTransposed = 1;
constexpr int kComputeInFp32 = 68;
constexpr int kDefaultAlgorithm = -1;
constexpr int kAllocationFailed = 3;
constexpr int kTransposeAttribute = 3;
constexpr int kEpilogueAttribute = 7;
constexpr int kBiasAttribute = 8;
constexpr int kBiasEpilogue = 4;

// What cuBLAS recommends for Hopper. With less, it passes over the kernels that split a long sum.
constexpr std::size_t kWorkspaceBytes = 32 << 20;

template <class Function, class... Arguments>
CUresult call_driver(const char* name, Arguments... arguments) {
  auto* function = kernels::driver_function<Function>(name);
  return function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
}
#define GPUBENCH_DRIVER(name, ...) call_driver<decltype(name)>(#name, __VA_ARGS__)

}  // namespace

template <class... Arguments>
int Nvml::call(const char* name, Arguments... arguments) const {
  auto* function = library_.find<int(Arguments...)>(name);
  return function != nullptr ? function(arguments...) : -1;
}

// Only version 2 of cuDeviceGetUuid is documented to give a MIG instance's own.
std::string uuid_of(int cuda_device) {
  auto* get_device = kernels::driver_function<int(int*, int)>("cuDeviceGet");
  auto* get_uuid = kernels::driver_function<int(unsigned char*, int)>("cuDeviceGetUuid_v2");
  int device = 0;
  std::array<unsigned char, 16> bytes{};
  if (get_uuid == nullptr || get_device(&device, cuda_device) != 0 || get_uuid(bytes.data(), device) != 0)
    return "";
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    text += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes.at(i));
  return text;
}

// NVML numbers cards in its own order, so the bus address is what names ours.
Nvml::Nvml(int cuda_device) : library_({"libnvidia-ml.so.1"}) {
  std::array<char, 32> bus{};
  if (call("nvmlInit_v2") != kSuccess ||
      cudaDeviceGetPCIBusId(bus.data(), bus.size(), cuda_device) != cudaSuccess ||
      call("nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &card_) != kSuccess) {
    card_ = nullptr;
    return;
  }
  instance_ = find_instance(cuda_device);
}

// Under MIG, the clocks are still the card's, but its processes are those of every instance.
void* Nvml::find_instance(int cuda_device) const {
  unsigned mode = 0;
  unsigned pending_mode = 0;
  if (call("nvmlDeviceGetMigMode", card_, &mode, &pending_mode) != kSuccess || mode != kMigEnabled)
    return card_;
  void* instance = nullptr;
  const std::string name = "MIG-" + uuid_of(cuda_device);
  return call("nvmlDeviceGetHandleByUUID", name.c_str(), &instance) == kSuccess ? instance : nullptr;
}

std::string Nvml::driver_version() const {
  std::array<char, 96> version{};
  call("nvmlSystemGetDriverVersion", version.data(), static_cast<unsigned>(version.size()));
  return version.data();
}

int Nvml::number(const char* name, int which) const {
  unsigned value = 0;
  return card_ != nullptr && call(name, card_, which, &value) == kSuccess ? static_cast<int>(value) : 0;
}

int Nvml::sm_clock_mhz() const { return number("nvmlDeviceGetClockInfo", kSmClock); }

// Under MIG the meter would count the other instances too.
std::optional<double> Nvml::energy_mj() const {
  unsigned long long total = 0;
  if (card_ == nullptr || instance_ != card_ ||
      call("nvmlDeviceGetTotalEnergyConsumption", card_, &total) != kSuccess)
    return std::nullopt;
  return static_cast<double>(total);
}

std::optional<DeviceState> Nvml::state(int own_processes) const {
  if (card_ == nullptr) return std::nullopt;
  DeviceState state{sm_clock_mhz(), number("nvmlDeviceGetClockInfo", kMemoryClock),
                    number("nvmlDeviceGetTemperature", kDieSensor)};
  unsigned long long reasons = 0;
  call("nvmlDeviceGetCurrentClocksThrottleReasons", card_, &reasons);
  for (const auto& [bit, name] : kThrottleReasons) {
    if ((reasons & bit) != 0) state.throttle_reasons.emplace_back(name);
  }
  // With no room for a list it gives the count. A container would disguise the ids of our own.
  unsigned processes = 0;
  if (instance_ != nullptr && call("nvmlDeviceGetComputeRunningProcesses_v3", instance_, &processes,
                                   static_cast<void*>(nullptr)) == kInsufficientSize) {
    state.other_processes = std::max(static_cast<int>(processes) - own_processes, 0);
  }
  return state;
}

template <class... Arguments>
void Cublas::call(const char* name, Arguments... arguments) const {
  const int status = library_.find<int(Arguments...)>(name)(arguments...);
  if (status == 0) return;
  if (status == kAllocationFailed) throw OutOfMemory("cuBLAS ran out of memory");
  check(cudaGetLastError(), "running cuBLAS");
  throw MachineError(
      fmt::format("{} failed: {}", name, library_.find<const char*(int)>("cublasGetStatusString")(status)));
}

Cublas::Cublas(Device& device) : library_(kernels::nvidia_library_paths("cublas")) {
  if (!library_.loaded())
    throw MachineError(
        "a matrix product needs cuBLAS, which is in no CUDA toolkit or Python package here; install PyTorch, "
        "which brings it");
  workspace_ = device.allocate(kWorkspaceBytes);
  void* handle = nullptr;
  call("cublasCreate_v2", &handle);
  handle_.reset(handle, library_.find<int(void*)>("cublasDestroy_v2"));
}

// cuBLAS reads matrices by columns, so it sees each transposed, and computes yᵀ = weights · xᵀ.
void Cublas::multiply(const Gemm& product, cudaStream_t stream) {
  const auto& [x, weights, y, scale, bias] = product;
  const cudaDataType type = x.dtype == DType::bf16   ? CUDA_R_16BF
                            : x.dtype == DType::fp16 ? CUDA_R_16F
                                                     : CUDA_R_32F;
  if (bias != nullptr) return multiply_with_bias(product, type, stream);
  const float beta = 0;
  call("cublasSetStream_v2", handle_.get(), stream);  // This forgets the workspace.
  call("cublasSetWorkspace_v2", handle_.get(), workspace_.get(), kWorkspaceBytes);
  const auto size = [](std::int64_t value) { return static_cast<int>(value); };
  call("cublasGemmEx", handle_.get(), kTransposed, kNotTransposed, size(y.columns()),
       size(x.elements() / x.columns()), size(x.columns()), &scale, weights.data, type,
       size(weights.row_stride()), x.data, type, size(x.row_stride()), &beta, y.data, type,
       size(y.row_stride()), kComputeInFp32, kDefaultAlgorithm);
}

// Only cuBLASLt adds a bias. cuBLAS has loaded it, and its handle serves there too.
void Cublas::multiply_with_bias(const Gemm& product, int type, cudaStream_t stream) const {
  const auto make = [&](const std::string& kind, auto... arguments) {
    void* made = nullptr;
    call((kind + "Create").c_str(), &made, arguments...);
    return std::shared_ptr<void>(made, library_.find<int(void*)>((kind + "Destroy").c_str()));
  };
  const auto layout = [&](const TensorView& matrix) {
    return make("cublasLtMatrixLayout", type, matrix.columns(), matrix.shape[0], matrix.row_stride());
  };
  const std::shared_ptr<void> how = make("cublasLtMatmulDesc", kComputeInFp32, CUDA_R_32F);
  const auto set = [&](int attribute, auto value) {
    call("cublasLtMatmulDescSetAttribute", how.get(), attribute, &value, sizeof(value));
  };
  set(kTransposeAttribute, kTransposed);
  set(kEpilogueAttribute, kBiasEpilogue);
  set(kBiasAttribute, product.bias);
  const float beta = 0;
  const std::shared_ptr<void> y = layout(product.y);
  call("cublasLtMatmul", handle_.get(), how.get(), &product.scale, product.weights.data,
       layout(product.weights).get(), product.x.data, layout(product.x).get(), &beta, product.y.data, y.get(),
       product.y.data, y.get(), static_cast<void*>(nullptr), workspace_.get(), kWorkspaceBytes, stream);
}

Buffer allocate_fenced_on(int device_index, std::int64_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_index;
  std::size_t page = 0;
  if (GPUBENCH_DRIVER(cuMemGetAllocationGranularity, &page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) !=
      CUDA_SUCCESS)
    return nullptr;
  const std::size_t mapped = (bytes / page + 1) * page;
  const std::size_t reserved = mapped + kFenceBytes;
  CUdeviceptr start = 0;
  if (GPUBENCH_DRIVER(cuMemAddressReserve, &start, reserved, 0, 0, 0) != CUDA_SUCCESS) return nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
  Buffer buffer(reinterpret_cast<std::byte*>(start + mapped - bytes), [=](std::byte*) {
    GPUBENCH_DRIVER(cuMemUnmap, start, mapped);
    GPUBENCH_DRIVER(cuMemAddressFree, start, reserved);
  });

  CUmemGenericAllocationHandle memory = 0;
  if (GPUBENCH_DRIVER(cuMemCreate, &memory, mapped, &properties, 0) != CUDA_SUCCESS) return nullptr;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const bool usable = GPUBENCH_DRIVER(cuMemMap, start, mapped, 0, memory, 0) == CUDA_SUCCESS &&
                      GPUBENCH_DRIVER(cuMemSetAccess, start, mapped, &access, 1) == CUDA_SUCCESS;
  GPUBENCH_DRIVER(cuMemRelease, memory);  // The mapping keeps it.
  return usable ? buffer : nullptr;
}

}  // namespace gpubench

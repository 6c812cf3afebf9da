// A CUDA card as a Device, and the description of the cards.

#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>
#include <algorithm>
#include <chrono>
#include <map>

#include "base/error.h"
#include "devices/cuda/batches.h"
#include "devices/cuda/cupti.h"
#include "devices/cuda/harness_kernels.h"
#include "devices/cuda/libraries.h"
#include "devices/cuda/runtime.h"
#include "devices/devices.h"

namespace gpubench {
namespace {

// L2 does not evict strictly by age, so one pass of its size is not enough.
constexpr std::int64_t kEvictionOfL2 = 4;

constexpr std::size_t kScanTotalsBytes = 1 << 18;

class CudaDevice : public Device {
 public:
  explicit CudaDevice(DeviceInfo info)
      : info_(std::move(info)),
        nvml_(info_.id.index),
        hold_(stream_),
        scan_totals_(make_pinned(kScanTotalsBytes)),
        resources_{stream_, hold_, [this](Traffic traffic) { evict(traffic); }} {
    info_.driver = nvml_.driver_version().empty() ? info_.driver : nvml_.driver_version();
    check(cudaGetLastError(), "launching a kernel");
    eviction_ = CudaDevice::allocate(eviction_bytes());
    // Noise, since a memory that compresses zeros would move fewer bytes.
    launch_noise(eviction_.get(), DType::fp32, eviction_bytes() / 4, 0, stream_);
  }

  const DeviceInfo& info() const override { return info_; }
  std::string identity() const override { return uuid_of(info_.id.index); }
  std::optional<DeviceState> state() override { return nvml_.state(has_judge_ ? 2 : 1); }
  int sm_clock_mhz() override { return nvml_.sm_clock_mhz(); }
  std::optional<double> energy_mj() override { return nvml_.energy_mj(); }
  Stream stream() const override { return stream_; }

  void use_default_stream(bool wanted) override {
    if (wanted == (stream_ == nullptr)) return;
    synchronize();
    resources_.stream = stream_ = wanted ? nullptr : own_stream_.get();
    hold_.move_to(stream_);
  }

  std::int64_t free_bytes() override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    return static_cast<std::int64_t>(free);
  }

  Buffer allocate(std::int64_t bytes) override {
    void* memory = nullptr;
    const cudaError_t error = cudaMalloc(&memory, std::max<std::int64_t>(bytes, 1));
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw out_of_memory(bytes, CudaDevice::free_bytes());
    }
    check(error, "allocating");
    allocated_bytes_ += bytes;
    return {static_cast<std::byte*>(memory), cudaFree};
  }

  Buffer allocate_fenced(std::int64_t bytes) override {
    Buffer buffer = allocate_fenced_on(info_.id.index, bytes);
    if (!buffer) throw out_of_memory(bytes, free_bytes());
    return buffer;
  }

  void copy(void* to, const void* from, std::int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copying");
    check(cudaStreamSynchronize(stream_), "copying");
  }

  void synchronize() override {
    check(cudaGetLastError(), "launching");
    check(cudaDeviceSynchronize(), "running");
    // After a provider's cudaDeviceReset(), the two calls above succeed in a new context.
    check(cudaStreamSynchronize(own_stream_.get()), "running");
  }

  void hold_stream(const std::function<void()>& enqueue) override { hold_.during(enqueue); }

  bool others_outlast_stream() override {
    constexpr std::chrono::microseconds kLongestIdleWait{200};
    check(cudaStreamSynchronize(stream_), "running");
    const auto start = std::chrono::steady_clock::now();
    synchronize();
    return std::chrono::steady_clock::now() - start > kLongestIdleWait;
  }

  std::span<std::byte> scan_totals() override {
    return {static_cast<std::byte*>(scan_totals_.get()), kScanTotalsBytes};
  }

  void launch_empty_kernel(std::int64_t blocks, int threads) override {
    gpubench::launch_empty_kernel(stream_, blocks, threads);
  }

  void fill_with_noise(const TensorView& tensor, std::uint64_t seed) override {
    launch_noise(tensor.data, tensor.dtype, tensor.elements(), seed, stream_);
  }

  void multiply(const Gemm& product) override {
    if (!cublas_) cublas_.emplace(*this);
    cublas_->multiply(product, stream_);
  }

  void move_bytes(void* to, const void* from, Traffic traffic, LimitVariant variant) override {
    launch_limit(to, from, traffic, stream_, variant);
  }

  std::vector<LimitVariant> limit_variants(bool dependent_launch) const override {
    std::vector<LimitVariant> variants;
    for (const bool half_vectors : {false, true}) {
      variants.push_back({half_vectors, dependent_launch, false});
      if (dependent_launch) variants.push_back({half_vectors, true, true});
    }
    return variants;
  }

  double matrix_tflops(DType dtype) override {
    double& rate = matrix_tflops_[dtype];
    if (rate == 0) rate = measure_matrix_tflops(info_, dtype, stream_);
    return rate;
  }

  std::unique_ptr<Batch> record(const BatchSpec& spec) override {
    // An L2 access policy window that one provider left on the stream must not help or hinder the next.
    const cudaStreamAttrValue no_window{};
    if (cudaStreamSetAttribute(stream_, cudaStreamAttributeAccessPolicyWindow, &no_window) != cudaSuccess)
      cudaGetLastError();
    // Loading a kernel waits for the device, so each runs once before it runs on a held stream.
    if (spec.cache == CacheMode::cold) evict(spec.traffic);
    if (spec.timer != Timer::graph) spec.launch(0);
    return record_batch(resources_, spec);
  }

  Inspection inspect(const BatchSpec& spec, bool with_counters) override {
    return inspect_launch(info_.id.index, resources_, spec, with_counters);
  }

  std::vector<KernelRun> capture_kernels(const std::function<void()>& launch) override {
    return kernels_in_capture(stream_, launch);
  }

  std::vector<KernelRun> trace_kernels(const std::function<void()>& launch) override {
    return kernels_in_trace(launch);
  }

  std::shared_ptr<void> start_tracing() override { return attach_cupti(); }

  std::shared_ptr<void> profiler_range(const std::string& name) override {
    nvtxRangePushA(name.c_str());
    return {nullptr, [](void*) { nvtxRangePop(); }};
  }

 private:
  std::int64_t eviction_bytes() const { return kEvictionOfL2 * info_.l2_bytes; }

  // It reads and writes in the case's own proportion, which leaves L2 as dirty as a steady run of
  // the case would. All clean, the case's writes would stay in L2 uncounted; all dirty, it would pay for
  // ours.
  void evict(Traffic traffic) {
    const double write_fraction =
        std::clamp(static_cast<double>(traffic.write_bytes) / static_cast<double>(traffic.total()), 0.1, 0.5);
    const std::int64_t written =
        static_cast<std::int64_t>(write_fraction * static_cast<double>(eviction_bytes())) / 4096 * 4096;
    move_bytes(eviction_.get(), eviction_.get() + written, {eviction_bytes() - written, written}, {});
  }

  DeviceInfo info_;
  Nvml nvml_;
  OwnedStream own_stream_ = make_stream();
  cudaStream_t stream_ = own_stream_.get();
  StreamHold hold_;
  PinnedMemory scan_totals_;
  Buffer eviction_;
  BatchResources resources_;
  std::map<DType, double> matrix_tflops_;
  std::optional<Cublas> cublas_;
};

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  cudaDeviceGetAttribute(&value, which, index);
  return value;
}

}  // namespace

std::unique_ptr<Device> open_cuda_device(int index) {
  const DeviceInfo info = describe_cuda_device(index);
  try {
    check(cudaSetDevice(index), "starting it");
    return std::make_unique<CudaDevice>(info);
  } catch (const std::runtime_error& error) {
    throw MachineError("cannot use cuda:" + std::to_string(index) + " (" + info.name + ", sm_" +
                       std::to_string(info.compute_capability) + ") with this build for " +
                       cuda_architectures() + ": " + error.what());
  }
}

std::string cuda_architectures() { return GPUBENCH_CUDA_ARCHITECTURES; }

int count_cuda_devices() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) return count;
  if (!nvidia_driver_present())
    throw MachineError("there is no CUDA device: this machine has no NVIDIA driver");
  throw MachineError(fmt::format("CUDA {} cannot start: {}", version_text(CUDART_VERSION), describe(error)));
}

DeviceInfo describe_cuda_device(int index) {
  const int count = count_cuda_devices();
  cudaDeviceProp card{};
  if (index >= count || cudaGetDeviceProperties(&card, index) != cudaSuccess) {
    throw MachineError(
        fmt::format("there is no cuda:{}; this machine shows cuda:0 to cuda:{}", index, count - 1));
  }
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const int memory_khz = attribute(cudaDevAttrMemoryClockRate, index);
  return {.id = {DeviceKind::cuda, index},
          .name = card.name,
          .driver = "for CUDA " + version_text(driver),
          .runtime = version_text(CUDART_VERSION),
          .compute_capability = 10 * card.major + card.minor,
          .sm_count = card.multiProcessorCount,
          .l2_bytes = card.l2CacheSize,
          .memory_bytes = static_cast<std::int64_t>(card.totalGlobalMem),
          .sm_clock_mhz = attribute(cudaDevAttrClockRate, index) / 1000,
          .memory_clock_mhz = memory_khz / 1000,
          .peak_gbps = 2.0 * memory_khz * card.memoryBusWidth / 8 / 1e6};
}

std::shared_ptr<void> select_cuda_device(int index) {
  int before = index;
  // Where there is no such card, opening it says why.
  if (cudaGetDevice(&before) != cudaSuccess || cudaSetDevice(index) != cudaSuccess) cudaGetLastError();
  return {nullptr, [before](void*) { cudaSetDevice(before); }};
}

}  // namespace gpubench

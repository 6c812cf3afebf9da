// NVML, cuBLAS and the driver's virtual memory. They are loaded at run time, so gpubench starts without them.

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/shared_library.h"
#include "core/device.h"
#include "devices/cuda/runtime.h"

namespace gpubench {

// A card's UUID, or its MIG instance's, as NVML spells it after the prefix.
std::string uuid_of(int cuda_device);

// Read-only queries of the driver's management library. Where it is missing they give nothing.
class Nvml {
 public:
  explicit Nvml(int cuda_device);

  std::string driver_version() const;
  int sm_clock_mhz() const;
  std::optional<double> energy_mj() const;
  std::optional<DeviceState> state(int own_processes) const;

 private:
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const;
  int number(const char* name, int which) const;
  void* find_instance(int cuda_device) const;

  SharedLibrary library_;
  void* card_ = nullptr;
  void* instance_ = nullptr;  // this process's instance under MIG, and else the card
};

// The matrix products of --context mlp and of `separate`. Its calls throw MachineError.
class Cublas {
 public:
  explicit Cublas(Device& device);

  // See Device::multiply().
  void multiply(const Gemm& product, cudaStream_t stream);

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;
  void multiply_with_bias(const Gemm& product, int type, cudaStream_t stream) const;

  SharedLibrary library_;
  Buffer workspace_;
  std::shared_ptr<void> handle_;
};

// See Device::allocate_fenced(). Returns null if the driver cannot map so much.
Buffer allocate_fenced_on(int device_index, std::int64_t bytes);

}  // namespace gpubench

#include "cuda/nvml.h"

#include <algorithm>
#include <array>

#include "cuda/runtime.h"

namespace gpubench {
namespace {

// NVML's constants, because a toolkit may come without nvml.h.
constexpr int kSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;

// The bits that mean a slowdown. The others are an idle card and clocks that somebody fixed.
constexpr std::array<std::pair<unsigned long long, const char*>, 5> kThrottleReasons = {
    {{0x4, "power cap"},
     {0x8, "hardware slowdown"},
     {0x20, "temperature"},
     {0x40, "hardware temperature"},
     {0x80, "power brake"}}};

}  // namespace

template <class... Arguments>
int Nvml::call(const char* name, Arguments... arguments) const {
  auto* function = library_.find<int(Arguments...)>(name);
  return function != nullptr ? function(arguments...) : -1;
}

// NVML numbers cards in its own order, so the bus address is what names ours.
Nvml::Nvml(int cuda_device) : library_({"libnvidia-ml.so.1"}) {
  std::array<char, 32> bus{};
  if (call("nvmlInit_v2") != kSuccess ||
      cudaDeviceGetPCIBusId(bus.data(), bus.size(), cuda_device) != cudaSuccess ||
      call("nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &card_) != kSuccess) {
    card_ = nullptr;
  }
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

std::optional<DeviceState> Nvml::state() const {
  if (card_ == nullptr) return std::nullopt;
  DeviceState state{sm_clock_mhz(), number("nvmlDeviceGetClockInfo", kMemoryClock),
                    number("nvmlDeviceGetTemperature", kDieSensor)};
  unsigned long long reasons = 0;
  call("nvmlDeviceGetCurrentClocksThrottleReasons", card_, &reasons);
  for (const auto& [bit, name] : kThrottleReasons) {
    if ((reasons & bit) != 0) state.throttle_reasons.emplace_back(name);
  }
  // With no room for a list it gives the count. One is this process, whose id a container would disguise.
  unsigned processes = 0;
  if (call("nvmlDeviceGetComputeRunningProcesses_v3", card_, &processes, static_cast<void*>(nullptr)) ==
      kInsufficientSize) {
    state.other_processes = std::max(static_cast<int>(processes) - 1, 0);
  }
  return state;
}

}  // namespace gpubench

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/names.h"

namespace gpubench {

enum class DeviceKind { cuda, host };
constexpr auto names_of(DeviceKind) { return name_list("cuda", "host"); }

struct DeviceId {
  DeviceKind kind = DeviceKind::host;
  int index = 0;
  bool operator==(const DeviceId&) const = default;
};

// What a device is. Text is empty and numbers are 0 where they do not apply or are not known.
struct DeviceInfo {
  DeviceId id;
  std::string name;
  std::string driver;
  std::string runtime;
  int compute_capability = 0;  // 90 for 9.0
  int sm_count = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  int sm_clock_mhz = 0;  // the highest that the card runs at
  int memory_clock_mhz = 0;
  double peak_gbps = 0;  // from the memory's clock and bus width
};

// How a card is running at one moment.
struct DeviceState {
  int sm_clock_mhz = 0;
  int memory_clock_mhz = 0;
  int temperature_c = 0;
  std::vector<std::string> throttle_reasons;
  int other_processes = 0;
};

}  // namespace gpubench

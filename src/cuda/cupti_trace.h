#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace gpubench {

struct Interval {
  std::uint64_t start_ns;
  std::uint64_t end_ns;
};

// When each kernel, copy and memset of `work` ran, by their starts, whichever API launched them.
// `work` must wait for the device. Throws MachineError if CUPTI is missing or refuses.
std::vector<Interval> trace_with_cupti(const std::function<void()>& work);

}  // namespace gpubench

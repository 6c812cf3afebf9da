#pragma once

#include <cstdint>

namespace gpubench {

// Runs the scans of ops/checking on the host.
struct HostScanner {
  template <class Scan>
  typename Scan::Total reduce(std::int64_t count, const Scan& scan) const {
    typename Scan::Total total;
    for (std::int64_t index = 0; index < count; ++index) scan(index, total);
    return total;
  }

  template <class Scan>
  void enqueue(std::int64_t count, const Scan& scan) const {
    reduce(count, scan);
  }
};

}  // namespace gpubench

#pragma once

#include <memory>
#include <vector>

#include "run/pending_row.h"

namespace gpubench {

// Finds out which GPU kernels a provider launches.
class KernelWatch {
 public:
  explicit KernelWatch(Device& device) : device_(device) {}

  // Gives the row its `kernels`, fails a solution that runs none of its own, and observes `own_kernels`.
  // Without `with_times`, that may stay undecided.
  Observation watch(PendingRow& row, Checker& checker, const Settings& settings, bool with_times);

  // Tracing slows launches, so this must precede any timing.
  void stop();

 private:
  std::vector<KernelRun> trace(const PendingRow& row, Checker& checker);

  Device& device_;
  std::shared_ptr<void> tracing_;  // kept from row to row, since starting it is slow
};

}  // namespace gpubench

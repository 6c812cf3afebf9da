#pragma once

#include <functional>
#include <memory>

#include "core/device.h"
#include "cuda/gate.h"

namespace gpubench {

// What every batch of a device shares. It must outlive them.
struct Bench {
  cudaStream_t stream;
  Gate& gate;
  std::function<void(Traffic)> evict;  // enqueues one kernel that leaves nothing else in L2
};

std::unique_ptr<Batch> record_batch(const Bench& bench, const BatchSpec& spec);

}  // namespace gpubench

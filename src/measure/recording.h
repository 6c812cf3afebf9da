#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/device.h"
#include "measure/batch_plan.h"
#include "measure/sampler.h"

namespace gpubench {

struct Recording {
  std::unique_ptr<Batch> batch;
  int launches = 0;
};

// They point into `recordings`.
std::vector<Subject> subjects_of(const std::vector<Recording>& recordings);

// By a few runs of each.
std::size_t index_of_quickest(const std::vector<Recording>& recordings);

// Records the batches of one case, which all rotate over the same slots.
struct Recorder {
  Device& device;
  const Settings& settings;
  BatchPlan plan;
  Traffic traffic;
  std::span<std::byte> memory;

  Recording record(const std::function<void(int slot)>& launch, int launches) const;

  // With the plan's launches, or fewer if they prove slow.
  Recording record_fitting(const std::function<void(int slot)>& launch) const;

  // In the device's quickest shape for this case.
  Recording record_limit(const std::function<void(int slot, LimitShape)>& launch,
                         bool dependent_launch) const;
};

}  // namespace gpubench

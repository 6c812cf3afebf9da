#pragma once

#include <vector>

#include "measure/batch_plan.h"
#include "measure/sampler.h"
#include "run/entry.h"

namespace gpubench {

struct Track {
  Workspace& workspace;
  Checker& checker;
  Sampler& sampler;
  const Settings& settings;
  BatchPlan plan;
};

// Times the entries that are still running, side by side with the limit kernel, checks what their timed
// launches wrote, and gives those that pass their timing and speedup.
void race(const Track& track, std::vector<Entry>& entries);

// What a reader of a timed row must know, and what to do about it.
std::vector<std::string> timing_warnings(const Row& row, const Batch& batch, const DeviceInfo& device,
                                         const Settings& settings);

}  // namespace gpubench

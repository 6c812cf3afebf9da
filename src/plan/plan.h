// Turns a request into a plan: the run's jobs and settings.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/op.h"
#include "plan/spec.h"
#include "plan/sweep.h"

namespace gpubench {

// All that a run will do.
struct Plan {
  std::vector<Job> jobs;
  Settings settings;
  std::optional<Shard> shard;
  std::vector<std::string> notices;
  bool has_pattern = false;  // among its providers
};

// These throw UsageError.
Settings read_settings(const Options& run, DeviceKind device, bool timed);

Plan plan_run(const Request& request, Catalogue& catalogue, DeviceKind device, bool timed,
              const FindProvider& find_provider);

}  // namespace gpubench

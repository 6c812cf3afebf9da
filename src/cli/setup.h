#pragma once

// From options to the concrete parts of a run.

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"
#include "results/result.h"
#include "run/worker.h"
#include "sweep/sweep.h"

namespace gpubench {

// Empty for `--devices all`, which takes CUDA to resolve. Throws UsageError.
std::vector<DeviceId> choose_devices(const Options& run);
DeviceKind kind_of(const std::vector<DeviceId>& devices);
std::vector<DeviceId> all_cuda_devices();

// Whether the host was taken only because the machine has no GPU.
bool fell_back_to_host(const Options& run, const std::vector<DeviceId>& devices);

std::unique_ptr<Device> open_device(DeviceId id);

ProviderSource find_provider(const Given& given, const std::string& text);

// A fork, or the user's Python if a provider needs it.
WorkerEntry choose_worker(const std::vector<Job>& jobs, const Options& run);
std::string python_program(const Options& run);

// All but the device and the rows.
Results results_header(const Sweep& sweep, const Options& run, const std::vector<std::string>& words);

}  // namespace gpubench

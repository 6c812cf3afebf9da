// From options to the concrete parts of a run: its ops, providers, devices and workers.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"
#include "plan/plan.h"
#include "results/result.h"
#include "run/sanitizing.h"
#include "run/workers/worker.h"

namespace gpubench {

// The built-in ops, and whatever `loader` reads.
std::shared_ptr<Catalogue> make_catalogue(Catalogue::Loader loader = {});

ProviderSource find_provider(const Given& given, const std::string& text);

// With this flag and a worker's two descriptors, the executable is a worker that has native_worker_parts().
constexpr const char* kWorkerFlag = "--internal-worker";
WorkerParts native_worker_parts();

// The command for executed_worker(), if an op or a provider needs Python. Else it is empty, and a fork will
// do.
std::vector<std::string> python_worker_for(const std::vector<Job>& jobs, const Options& run);

// compute-sanitizer is the program that this variable names, or else the toolkit's.
constexpr const char* kSanitizerVariable = "GPUBENCH_SANITIZER";
Sanitizer choose_sanitizer(const std::vector<Job>& jobs, const Options& run);

// The results of a run that has yet to start: all but the device and the rows.
Results results_header(const Plan& plan, const Options& run, const std::vector<std::string>& words);

// Empty for `--devices all`, which takes CUDA to resolve. Throws UsageError.
std::vector<DeviceId> choose_devices(const Options& run);
DeviceKind kind_of(const std::vector<DeviceId>& devices);
std::vector<DeviceId> all_cuda_devices();

// Whether the host was taken only because the machine has no GPU.
bool fell_back_to_host(const Options& run, const std::vector<DeviceId>& devices);

std::unique_ptr<Device> open_device(DeviceId id);

// The cards of this machine, or why there are none.
struct Cards {
  std::vector<DeviceInfo> found;
  std::string why_none;
};

Cards find_cards();

// "gpubench 0.1.0 (commit 3878bed, CUDA architectures 90)"
std::string version_line();

// From `--python`. Throws UsageError if that names no program.
std::string python_program(const Options& run);

// These two give a command for executed_worker().
std::vector<std::string> python_worker(const std::string& python);

// For a run with a user's op. It imports PyTorch at once, and forks the process that will hold the truth.
std::vector<std::string> python_worker_with_judge(const std::string& python);

// Its ops can be planned, and are run by a Python worker. With `examples`, they have starters.
Catalogue::Loader describing_loader(const std::string& python, bool examples);

// One line on standard error.
void notice(const std::string& text);

}  // namespace gpubench

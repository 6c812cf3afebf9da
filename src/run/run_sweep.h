#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "results/result.h"
#include "run/output.h"
#include "run/worker.h"

namespace gpubench {

struct Destination {
  Output output;
  std::function<std::string(const Results&)> render;
};

// Each is optional.
struct SweepEvents {
  std::function<void(const DeviceInfo&)> started;
  std::function<void(std::size_t jobs_done)> progressed;  // after each job
  std::function<void(const std::string&)> notice;         // one line for the user
  std::function<void()> stopped;                          // before any output is written
};

struct SweepRun {
  Results header;  // all but `complete`, `device` and `rows`; its settings are the run's
  std::vector<Job> jobs;
  std::vector<DeviceId> devices;  // a worker each
  WorkerEntry worker;
  std::vector<Destination> destinations;
  SweepEvents events;
};

struct SweepOutcome {
  Results results;
  int signal = 0;  // that interrupted the run, if any; the exit status is then 128 + signal
};

// Runs the jobs in workers and writes every destination, also when SIGINT, SIGTERM or SIGHUP cuts the run
// short. Meanwhile it keeps a journal beside the first destination that is a file.
// Throws UsageError if two destinations are one file. Throws MachineError if a device cannot be opened or a
// destination cannot be written, but only after it has saved the finished rows wherever it can.
SweepOutcome run_sweep(const SweepRun& run);

}  // namespace gpubench

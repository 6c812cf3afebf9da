// Runs a whole sweep in workers, and writes its results, also when it is interrupted.

#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "results/result.h"
#include "run/sanitizing.h"
#include "run/workers/supervisor.h"

namespace gpubench {

struct Destination {
  Output output;
  std::function<std::string(const Results&)> render;
  bool streams = false;  // It takes each row as a line of JSON once that is known, and again if it changes.
};

// Writes every destination that it can, and then throws MachineError if one failed.
void write_all(const std::vector<Destination>& destinations, const Results& results);

// Gives each provider a job of its own, or all the variants of a tuned one, so that a row is known early and
// a crash repeats no other's work. The baseline has its own job first, and if timed joins each of the others.
std::vector<Job> split_by_provider(const std::vector<Job>& jobs, const Settings& settings);

struct SweepRun {
  Results header;  // all but `complete`, `device` and `rows`; its settings are the run's
  std::vector<Job> jobs;
  std::vector<DeviceId> devices;  // a worker each
  WorkerEntry worker;
  std::vector<Destination> destinations;
  std::function<void(std::size_t jobs_done)> progressed;  // optional
  std::function<void()> stopped;                          // optional; before any output is written
  WorkerPool* pool = nullptr;                             // optional
  bool apart = false;                                     // The jobs are those of split_by_provider().
  Sanitizer sanitizer;                                    // for settings that ask for it
};

struct SweepOutcome {
  Results results;
  int signal = 0;  // that interrupted the run, if any; the exit status is then 128 + signal
};

// Runs the jobs in workers and writes every destination, also when SIGINT, SIGTERM or SIGHUP cuts the run
// short. Meanwhile it keeps a journal beside the first destination that is a file.
// Throws MachineError if a device cannot be opened or a destination cannot be written, but only after it has
// saved the finished rows wherever it can.
SweepOutcome run_sweep(const SweepRun& run);

}  // namespace gpubench

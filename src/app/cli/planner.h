// Turns a command's options into a run with its workers, for `run`, `check`, `serve` and --watch alike.

#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "app/cli/command.h"
#include "run/run_sweep.h"

namespace gpubench {

struct PlannedRun {
  Options options;
  std::shared_ptr<Catalogue> catalogue;  // which holds the jobs' ops
  SweepRun sweep;                        // with no worker and no destination yet
  std::vector<std::string> inputs;       // the files that it names
  std::vector<std::string> notices;
};

class Planner {
 public:
  // With `keeps_warm`, its workers serve one run after another, and a signal between runs ends the process.
  explicit Planner(bool keeps_warm);

  // Throws UsageError, or MachineError.
  PlannedRun plan(const Invocation& invocation, bool timed);

  // Completes the sweep for run_sweep(). Call it just before that.
  SweepRun& make_ready(PlannedRun& planned);

  // Says each notice only once, however many runs have it.
  void announce(const std::vector<std::string>& notices);

  // Optional. It hears of each run's options before they are planned, and of its jobs and files afterwards.
  std::function<void(const Request&)> requested;
  std::function<void(const PlannedRun&)> planned;
  WorkerPool pool;

 private:
  WorkerEntry workers_for(const std::vector<std::string>& python_command);

  std::vector<std::string> python_command_;  // of the pool's workers; empty if they are forks
  std::set<std::string> announced_;
};

// Calls `execute`, which runs through the planner, and again after each change of a file that it has used.
// It returns the exit status of a run that a signal has cut short.
int watch(Planner& planner, const std::function<int()>& execute);

}  // namespace gpubench

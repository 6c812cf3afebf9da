// Runs one case: prepares its providers, checks them, measures their properties and times them.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "check/checker.h"
#include "core/op.h"
#include "run/pending_row.h"
#include "run/timing/sampler.h"

namespace gpubench {

bool is_wanted(Property property, const Settings& settings);

// Gives a running row what was observed. If the property is required, the row fails without it, and gets a
// warning if it was not measured.
void record_property(PendingRow& row, Property property, const Observation& observation,
                     const Settings& settings);

// Observes and records the wanted properties that take trials.
void try_properties(PendingRow& row, Trials& trials, Oracle& oracle, const Settings& settings);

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

// Checks and times cases on one device, in this process.
class CaseRunner {
 public:
  // All are optional.
  struct Listeners {
    ActivityLog::Listener activity;
    std::function<void(const Problem&)> resolved;  // once a case, before any provider runs
    std::function<void(const Row&)> assumed;  // with a launcher's assumption as the message, before it runs
    bool has_supervisor;  // if so, a provider's tampering is thrown, and a clean process goes on
  };

  CaseRunner(Device& device, Settings settings, Listeners listeners = {});

  // Gives one row for each provider, in their order. Throws DeviceLost, MachineError and, with a supervisor,
  // the WrongResult of tampering. Other failures become rows.
  std::vector<Row> run(const Op& op, const Case& point, const std::vector<LabelledProvider>& providers);

  // A label may stand for other code from now on.
  void forget_providers();

 private:
  using HardResults = std::map<PendingRow*, CheckResult>;

  void run_rows(const Op& op, const Problem& resolved, std::vector<PendingRow>& rows);
  std::unique_ptr<Oracle> open_oracle(const Op& op, const Problem& problem);
  Checker checker_for(CaseMemory& memory, Oracle& oracle);
  BatchPlan plan_within_memory(const Problem& problem, bool in_place);
  Launcher prepare(const PendingRow& row, const Problem& problem);
  void prepare_for_timing(PendingRow& row, const Problem& problem);
  void with_all_memory(const std::function<void()>& allocating);
  void check_given_inputs(CaseMemory& memory, Checker& checker, std::vector<PendingRow>& rows);
  void check_other_inputs(const Oracle& oracle, Checker& checker, std::vector<PendingRow>& rows);
  void watch_kernels(Checker& checker, std::vector<PendingRow>& rows);
  void check_hard_cases(const Op& op, const Case& point, std::vector<PendingRow>& rows);
  Descriptor wait_for_memory_lock();
  void check_hard_case(const Op& op, const Case& hard, std::optional<std::int64_t> fence_alignment,
                       HardResults& results);
  void check_hard_row(PendingRow& row, const Problem& problem, Checker& checker,
                      std::optional<std::int64_t> fence_alignment, CheckResult& total);

  Device& device_;
  Settings settings_;  // of the case that is running
  Timer asked_timer_;
  Listeners listeners_;
  ActivityLog log_;
  KernelWatch kernel_watch_;
  Arena arena_;
  Arena hard_arena_;
  Sampler sampler_;
  // By the first hard case and the provider, since many cases have the same hard ones.
  std::map<std::string, CheckResult> hard_results_;
  std::string checked_baseline_;  // the id of the baseline's last row, if that passed on every input set
};

}  // namespace gpubench

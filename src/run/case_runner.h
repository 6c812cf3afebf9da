#pragma once

#include <map>
#include <string>
#include <vector>

#include "measure/sampler.h"
#include "run/entry.h"
#include "verify/checker.h"

namespace gpubench {

// Checks and times cases on one device, in this process.
class CaseRunner {
 public:
  CaseRunner(Device& device, Settings settings, Activity activity = {});

  // One row for each contender, in their order. Throws DeviceLost and MachineError; other failures become
  // rows.
  std::vector<Row> run(const Case& problem, const std::vector<Contender>& contenders);

 private:
  void run_entries(const Case& problem, std::vector<Entry>& entries);
  void prepare(const Case& problem, Entry& entry);
  Finding check_hard_cases(const Case& problem, const Entry& entry);
  void check(Workspace& workspace, Checker& checker, std::vector<Entry>& entries) const;

  Device& device_;
  Settings settings_;
  Activity activity_;
  Arena arena_;
  Sampler sampler_;
  std::map<std::string, Finding> hard_findings_;  // by provider and first hard case, which many cases share
};

}  // namespace gpubench

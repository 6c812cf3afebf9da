#include "run/case_runner.h"

#include <algorithm>

#include "core/error.h"
#include "measure/batch_plan.h"
#include "ops/catalogue.h"
#include "run/race.h"

namespace gpubench {

namespace {

Step first_step(const Launcher& launcher) {
  return launcher.compiles_at_first_launch ? Step::preparing : Step::checking;
}

}  // namespace

CaseRunner::CaseRunner(Device& device, Settings settings, Activity activity)
    : device_(device),
      settings_(std::move(settings)),
      activity_(activity ? std::move(activity) : [](std::optional<int>, Step, std::string_view) {}),
      arena_(device),
      sampler_(settings_, device) {}

std::vector<Row> CaseRunner::run(const Case& problem, const std::vector<Contender>& contenders) {
  const auto range = device_.profiler_range(case_id(problem));
  std::vector<Entry> entries;
  entries.reserve(contenders.size());
  for (const Contender& contender : contenders) {
    entries.push_back({static_cast<int>(entries.size()), &contender, &activity_,
                       [this] { device_.synchronize(); }, blank_row(problem, contender.label)});
  }
  try {
    run_entries(problem, entries);
  } catch (const OutOfMemory& error) {
    for (Entry& entry : entries) {
      if (entry.running()) entry.fail(Status::skipped, error.what());
    }
  }
  std::vector<Row> rows;
  rows.reserve(entries.size());
  for (Entry& entry : entries) rows.push_back(std::move(entry.row));
  return rows;
}

void CaseRunner::run_entries(const Case& problem, std::vector<Entry>& entries) {
  const BatchPlan plan =
      settings_.timed ? plan_batch(device_.info(), op_of(problem).traffic(problem), settings_) : BatchPlan{};
  const std::int64_t needed = Placement(problem).bytes(plan.slots);
  // Before any provider compiles or allocates for a case that cannot run.
  if (needed > arena_.held_bytes() && needed > arena_.available_bytes())
    throw out_of_memory(needed, arena_.available_bytes());

  for (Entry& entry : entries) {
    entry.attempt(Step::preparing, [&] { prepare(problem, entry); });
    if (settings_.full_check)
      entry.attempt(first_step(entry.launcher), [&] { entry.record(check_hard_cases(problem, entry)); });
  }
  if (std::ranges::none_of(entries, &Entry::running)) return;

  Workspace workspace(device_, arena_, problem, plan.slots);
  Checker checker(workspace, settings_);
  check(workspace, checker, entries);
  if (settings_.timed) race({workspace, checker, sampler_, settings_, plan}, entries);
}

void CaseRunner::prepare(const Case& problem, Entry& entry) {
  Prepared prepared;
  try {
    prepared = entry.contender->provider(problem, device_);
  } catch (const OutOfMemory&) {
    // The arena may still hold the memory of a larger case.
    arena_.release();
    prepared = entry.contender->provider(problem, device_);
  }
  device_.synchronize();  // loading its code may have launched kernels
  if (const auto* unsupported = std::get_if<Unsupported>(&prepared))
    return entry.fail(Status::unsupported, unsupported->reason);
  entry.launcher = std::get<Launcher>(std::move(prepared));
}

Finding CaseRunner::check_hard_cases(const Case& problem, const Entry& entry) {
  const Contender& contender = *entry.contender;
  const std::vector<Case> cases = op_of(problem).hard_cases(problem);
  const std::string key = case_id(cases.front()) + "/" + contender.label;
  if (const auto known = hard_findings_.find(key); known != hard_findings_.end()) return known->second;
  Finding total;
  for (const Case& hard : cases) {
    activity_(entry.index, first_step(entry.launcher), case_id(hard));
    try {
      const Prepared prepared = contender.provider(hard, device_);
      if (const auto* unsupported = std::get_if<Unsupported>(&prepared)) throw Declined(unsupported->reason);
      Workspace workspace(device_, arena_, hard, 1);
      Finding finding = Checker(workspace, settings_).check_first_launch(std::get<Launcher>(prepared));
      if (!finding.passed()) finding.fault = "on the hard case " + case_id(hard) + ": " + finding.fault;
      total.merge(finding);
    } catch (const Declined&) {
      total.declined.push_back(case_id(hard));
    } catch (const ProviderError& error) {
      throw ProviderError("on the hard case " + case_id(hard) + ": " + error.what());
    }
  }
  return hard_findings_[key] = total;
}

void CaseRunner::check(Workspace& workspace, Checker& checker, std::vector<Entry>& entries) const {
  std::vector<Entry*> order(entries.size());
  std::ranges::transform(entries, order.begin(), [](Entry& entry) { return &entry; });
  const auto is_baseline = [&](const Entry* entry) { return entry->row.provider == settings_.baseline; };
  std::stable_partition(order.begin(), order.end(), is_baseline);

  bool baseline_kept = false;
  for (Entry* entry : order) {
    const auto range = device_.profiler_range("check " + entry->row.provider);
    entry->attempt(first_step(entry->launcher), [&] {
      entry->record(checker.check_first_launch(entry->launcher));
      if (entry->launcher.details) entry->row.details = entry->launcher.details();
      if (baseline_kept) entry->row.baseline_difference = workspace.difference_from_baseline();
      if (!is_baseline(entry) || !entry->running()) return;
      workspace.keep_as_baseline();
      entry->row.baseline_difference.emplace();
      baseline_kept = true;
    });
  }
  for (Entry& entry : entries) {
    const auto range = device_.profiler_range("check " + entry.row.provider);
    entry.attempt(Step::checking, [&] { entry.record(checker.check_new_contents(entry.launcher)); });
  }
}

}  // namespace gpubench

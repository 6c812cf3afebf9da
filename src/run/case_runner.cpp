#include "run/case_runner.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/program.h"
#include "run/explain/explain.h"
#include "run/timing/in_context.h"
#include "run/timing/timing.h"

namespace gpubench {

CaseRunner::CaseRunner(Device& device, Settings settings, Listeners listeners)
    : device_(device),
      settings_(std::move(settings)),
      asked_timer_(settings_.timer),
      listeners_(std::move(listeners)),
      log_(listeners_.activity),
      kernel_watch_(device),
      arena_(device),
      hard_arena_(device),
      sampler_(settings_, device) {}

std::vector<Row> CaseRunner::run(const Op& op, const Case& point,
                                 const std::vector<LabelledProvider>& providers) {
  const Problem problem = op.resolve(point);
  const auto range = device_.profiler_range(problem.id);
  std::vector<PendingRow> rows;
  rows.reserve(providers.size());
  for (const auto& [label, provider, fatal_trials] : providers) {
    const auto synchronize = [this] { device_.synchronize(); };
    rows.push_back({{problem, label}, static_cast<int>(rows.size()), provider, &log_, synchronize});
    rows.back().fatal_trials = fatal_trials;
    rows.back().tampering_ends_run = listeners_.has_supervisor;
  }
  const auto end_rows = [&](Status status, const std::exception& error, bool op_error = false) {
    for (PendingRow& row : rows) {
      if (!row.running()) continue;
      row.fail(status, error.what());
      row.op_error = op_error;
    }
  };
  try {
    run_rows(op, problem, rows);
  } catch (const OutOfMemory& error) {
    end_rows(Status::skipped, error);
  } catch (const BrokenOp& error) {
    end_rows(Status::skipped, error, true);
  } catch (const Declined& error) {
    end_rows(Status::unsupported, error);
  }
  log_.announce({});
  return {rows.begin(), rows.end()};
}

void CaseRunner::forget_providers() {
  hard_results_.clear();
  checked_baseline_.clear();
}

void CaseRunner::run_rows(const Op& op, const Problem& resolved, std::vector<PendingRow>& rows) {
  settings_.timer = asked_timer_;
  // The caller's own code may depend on the default stream, as the backward of an earlier forward does.
  const bool is_callers = !listeners_.has_supervisor && !op.info().built_in();
  device_.use_default_stream((op.info().is_problem_file || is_callers) && settings_.timer != Timer::graph);
  // A user's oracle goes on allocating after it has been opened.
  constexpr std::int64_t kMostIdleBytes = std::int64_t{2} << 30;
  if (!op.info().built_in() && arena_.held_bytes() > kMostIdleBytes) arena_.release();
  std::unique_ptr<Oracle> oracle;
  with_all_memory([&] { oracle = open_oracle(op, resolved); });
  const Problem& problem = oracle->problem();
  for (PendingRow& row : rows) row.problem = problem;
  if (listeners_.resolved) listeners_.resolved(problem);
  // PyTorch's generators work only in graphs that PyTorch itself captures.
  if (oracle->random_launches() > 0 && settings_.timer == Timer::graph) settings_.timer = Timer::events;
  if (settings_.timed && settings_.context == ContextKind::mlp) {
    if (const std::optional<std::string> reason = why_not_in_mlp(problem)) throw Declined(*reason);
  }

  // This comes before any provider compiles or allocates for a case that cannot run.
  BatchPlan plan = plan_within_memory(problem, problem.works_in_place());
  for (PendingRow& row : rows) {
    row.attempt(Step::preparing, [&] { with_all_memory([&] { prepare_for_timing(row, problem); }); });
    if (!row.launcher.warning.empty()) row.warnings.push_back(row.launcher.warning);
    if (listeners_.assumed && !row.launcher.assumption.empty())
      listeners_.assumed({.problem = problem,
                          .provider = row.provider,
                          .status = Status::error,
                          .message = row.launcher.assumption});
  }
  if (!any_running(rows)) return;
  const auto uses_up_state = [](const PendingRow& row) {
    return row.running() && row.launcher.uses_up_state();
  };
  if (any_works_in_place(rows) || std::ranges::any_of(rows, uses_up_state))
    plan = plan_within_memory(problem, true);

  CaseMemory memory(device_, arena_, problem, plan.slots);
  Checker checker = checker_for(memory, *oracle);
  check_given_inputs(memory, checker, rows);
  check_other_inputs(*oracle, checker, rows);
  if (rows.back().provider == settings_.baseline && rows.back().running())
    checked_baseline_ = rows.back().id();
  if (settings_.full_check) check_hard_cases(op, resolved, rows);
  std::optional<CheckResolution> resolution;
  log_.during({.step = Step::reference}, [&] { resolution = oracle->resolution(); });
  for (PendingRow& row : rows) {
    if (row.accuracy) row.accuracy->resolution = resolution;
  }
  if (!any_running(rows) && device_.info().id.kind == DeviceKind::host) return;
  checker.choose_inputs(kGivenInputs);
  for (PendingRow& row : rows) {
    Trials trials(op, memory, checker, row.launcher,
                  [&](const Problem& variant) { return prepare(row, variant); });
    try_properties(row, trials, *oracle, settings_);
  }
  watch_kernels(checker, rows);
  if (!settings_.timed || !any_running(rows)) return;
  time_rows(rows, memory, checker, sampler_, settings_, plan);
}

// The arena may still hold the memory of a larger case.
void CaseRunner::with_all_memory(const std::function<void()>& allocating) {
  try {
    allocating();
  } catch (const OutOfMemory&) {
    if (arena_.held_bytes() == 0) throw;
    arena_.release();
    allocating();
  }
}

std::unique_ptr<Oracle> CaseRunner::open_oracle(const Op& op, const Problem& problem) {
  std::unique_ptr<Oracle> oracle;
  log_.during({.step = Step::reference}, [&] { oracle = op.oracle(problem, device_, settings_); });
  return oracle;
}

Checker CaseRunner::checker_for(CaseMemory& memory, Oracle& oracle) {
  return {memory, oracle, settings_.accuracy,
          [this](const std::function<void()>& work) { log_.during({.step = Step::reference}, work); }};
}

BatchPlan CaseRunner::plan_within_memory(const Problem& problem, bool in_place) {
  BatchPlan plan = settings_.timed ? plan_batch(device_.info(), problem.traffic, settings_) : BatchPlan{};
  if (in_place && settings_.cache == CacheMode::cold) plan.slots = plan.launches;
  const Placement placement(problem);
  if (placement.bytes(plan.slots) <= arena_.held_bytes()) return plan;
  // Tensors can be far larger than the bytes that are read of them. A shorter batch stays as cold.
  constexpr std::int64_t kMostRotatedBytes = std::int64_t{8} << 30;
  const std::int64_t available = arena_.available_bytes();
  while (plan.slots > 1 && placement.bytes(plan.slots) > std::min(available / 2, kMostRotatedBytes))
    plan.launches = plan.slots /= 2;
  if (placement.bytes(plan.slots) > available) throw out_of_memory(placement.bytes(plan.slots), available);
  return plan;
}

Launcher CaseRunner::prepare(const PendingRow& row, const Problem& problem) {
  Prepared prepared = row.prepare(problem, device_);
  device_.synchronize();  // Loading its code may have launched kernels.
  if (const auto* unsupported = std::get_if<Unsupported>(&prepared)) throw Declined(unsupported->reason);
  return std::get<Launcher>(std::move(prepared));
}

void CaseRunner::prepare_for_timing(PendingRow& row, const Problem& problem) {
  const auto prepare_row = [&] { row.launcher = prepare(row, problem); };
  if (!settings_.explain) return prepare_row();
  count_memory(row, device_, prepare_row);
  row.launcher.launch = [this, &row, launch = row.launcher.launch, is_first = true](const Tensors& tensors,
                                                                                    Stream stream) mutable {
    if (!std::exchange(is_first, false)) return launch(tensors, stream);
    count_memory(row, device_, [&] { launch(tensors, stream); });
  };
}

void CaseRunner::check_given_inputs(CaseMemory& memory, Checker& checker, std::vector<PendingRow>& rows) {
  std::vector<PendingRow*> order(rows.size());
  std::ranges::transform(rows, order.begin(), [](PendingRow& row) { return &row; });
  const auto is_baseline = [&](const PendingRow* row) { return row->provider == settings_.baseline; };
  std::stable_partition(order.begin(), order.end(), is_baseline);

  bool baseline_kept = false;
  for (PendingRow* row : order) {
    const auto range = device_.profiler_range("check " + row->provider);
    row->has_launched = row->running();
    row->attempt(row->first_step(), [&] {
      // Once the call has returned nothing compiles, so a kernel that hangs gets only the usual timeout.
      Launcher first = row->launcher;
      first.launch = [&](const Tensors& tensors, Stream stream) {
        row->launcher.launch(tensors, stream);
        log_.announce({row->index, Step::checking});
      };
      row->record(checker.check_launch(first));
      if (row->launcher.details) row->details = row->launcher.details();
      if (settings_.timed && settings_.timer != asked_timer_)
        row->details["timer"] = name_of(settings_.timer);
      if (baseline_kept) row->baseline_difference = memory.difference_from_kept();
      if (!is_baseline(row) || !row->running()) return;
      memory.keep_first_slot();
      row->baseline_difference.emplace();
      baseline_kept = true;
    });
  }
}

// Every provider runs on one set before the next set is chosen, so that each reference is computed once.
void CaseRunner::check_other_inputs(const Oracle& oracle, Checker& checker, std::vector<PendingRow>& rows) {
  const auto check_set = [&](const std::string& name,
                             const std::function<CheckResult(const Launcher&)>& check) {
    if (!any_running(rows) || !checker.choose_inputs(name)) return;
    for (PendingRow& row : rows) {
      // The baseline has its own row in an earlier job, and is here only to be timed beside a candidate.
      if (&row != &rows.front() && row.id() == checked_baseline_) continue;
      const auto range = device_.profiler_range("check " + row.provider);
      row.attempt(Step::checking, [&] { row.record(check(row.launcher)); });
    }
  };
  check_set(kFreshInputs, [&](const Launcher& launcher) { return checker.check_late_inputs(launcher); });
  if (!settings_.varied_inputs) return;
  for (const InputSet& set : oracle.varied_inputs()) {
    check_set(set.name, [&](const Launcher& launcher) {
      CheckResult result = checker.check_launch(launcher);
      if (!result.passed()) {
        result.fault = "right on the given inputs, but not on " + set.description + ": " + result.fault +
                       "; --check given holds it to the given inputs alone";
      }
      return result;
    });
  }
}

// A row that has failed is watched too, unless it has tampered.
void CaseRunner::watch_kernels(Checker& checker, std::vector<PendingRow>& rows) {
  // A test wants only the verdict, and starting to trace takes longer than all the checks.
  if (!settings_.timed && !listeners_.has_supervisor && !is_wanted(Property::own_kernels, settings_)) return;
  for (PendingRow& row : rows) {
    const bool may_launch =
        row.running() || (row.has_launched && row.failure && row.failure != FailureKind::tampering);
    if (!may_launch || settings_.under_sanitizer) continue;
    const bool with_times = row.running() && is_wanted(Property::own_kernels, settings_);
    record_property(row, Property::own_kernels, kernel_watch_.watch(row, checker, settings_, with_times),
                    settings_);
  }
  if (settings_.timed) kernel_watch_.stop();
}

void CaseRunner::check_hard_cases(const Op& op, const Case& point, std::vector<PendingRow>& rows) {
  const std::vector<Case> cases = op.hard_cases(point);
  if (cases.empty()) return;
  const auto key_of = [first = op.case_id(cases.front())](const Row& row) {
    return first + "/" + row.provider;
  };
  HardResults results;
  for (PendingRow& row : rows) {
    if (row.running() && !hard_results_.contains(key_of(row))) results[&row];
  }
  // Providers must cope with any address only after a case with an offset has said so.
  std::int64_t alignment = 16;
  for (const Case& hard : results.empty() ? std::vector<Case>{} : cases) {
    check_hard_case(op, hard, alignment, results);
    if (hard.offset != 0) alignment = 1;
  }
  if (settings_.huge_check && device_.info().id.kind != DeviceKind::host) {
    if (const std::optional<Case> huge = op.huge_case(point))
      check_hard_case(op, *huge, std::nullopt, results);
  }
  hard_arena_.release();
  for (PendingRow& row : rows) {
    if (!row.running()) continue;
    row.record(hard_results_.try_emplace(key_of(row), results[&row]).first->second);
  }
}

// Runs that share a card would otherwise fill it together, and then skip their huge cases or fail to start.
// The wait has a limit, since the holder may be a stopped process.
Descriptor CaseRunner::wait_for_memory_lock() {
  const double deadline_ms = steady_now_ms() + 1000 * settings_.timeout_s;
  while (true) {
    if (std::optional<Descriptor> lock = try_lock(device_.identity())) return std::move(*lock);
    if (steady_now_ms() > deadline_ms) return {};
    log_.during({}, [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  }
}

void CaseRunner::check_hard_case(const Op& op, const Case& hard, std::optional<std::int64_t> fence_alignment,
                                 HardResults& results) {
  if (std::ranges::none_of(results, [](const auto& entry) { return entry.first->running(); })) return;
  constexpr int kLargeShareOfMemory = 32;
  std::optional<Descriptor> lock;
  try {
    const Problem problem = op.resolve(hard);
    if (Placement(problem).bytes(1) > device_.info().memory_bytes / kLargeShareOfMemory)
      lock = wait_for_memory_lock();
    const std::unique_ptr<Oracle> oracle = open_oracle(op, problem);
    CaseMemory memory(device_, hard_arena_, oracle->problem(), 1);
    Checker checker = checker_for(memory, *oracle);
    for (auto& [row, result] : results)
      check_hard_row(*row, oracle->problem(), checker, fence_alignment, result);
  } catch (const BrokenOp&) {  // NOLINT(bugprone-empty-catch): a user's op need not take every shape
  } catch (const OutOfMemory&) {
    for (auto& [row, result] : results) result.without_memory.push_back(op.case_id(hard));
  }
  if (lock) hard_arena_.release();
}

void CaseRunner::check_hard_row(PendingRow& row, const Problem& problem, Checker& checker,
                                std::optional<std::int64_t> fence_alignment, CheckResult& total) {
  if (!total.passed()) return;
  const std::string place = "on the hard case " + problem.id + ": ";
  const auto check = [&] {
    bool accepted = false;
    try {
      const Launcher launcher = prepare(row, problem);
      CheckResult result = checker.check_launch(launcher);
      if (!result.passed()) result.fault = place + result.fault;
      if (result.accuracy && result.accuracy->worst) result.accuracy->worst->hard_case = problem.id;
      if (result.accuracy && result.accuracy->first_bad) result.accuracy->first_bad->hard_case = problem.id;
      total.merge(result);
      accepted = true;
      if (!result.passed() || !fence_alignment) return;
      log_.during({row.index, Step::fence, problem.id},
                  [&] { checker.launch_at_fence(launcher, *fence_alignment); });
    } catch (const Declined&) {
      if (!accepted) total.declined.push_back(problem.id);
    } catch (const OutOfMemory&) {
      total.without_memory.push_back(problem.id);
    } catch (const ProviderError& error) {
      throw ProviderError(place + error.what(), error.failure);
    }
  };
  row.attempt(row.first_step(), check, problem.id);
}

}  // namespace gpubench

// `gpubench run` and `gpubench check`: they plan a sweep, and list it or run it.

#include <fmt/core.h>
#include <unistd.h>
#include <cmath>

#include "app/cli/command.h"
#include "app/cli/outputs.h"
#include "app/cli/planner.h"
#include "base/error.h"
#include "base/files.h"
#include "check/case_memory.h"
#include "results/json.h"
#include "results/summary.h"
#include "run/timing/sampler.h"

namespace gpubench {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

// Up to about this size a case takes a fixed time, as its batches are of a fixed length.
constexpr double kFlatCostBytes = 1e9;

// One line on standard error that rewrites itself. It shows on a terminal only.
class ProgressLine {
 public:
  ProgressLine(const std::vector<Job>& jobs, bool wanted)
      : jobs_(jobs), cost_before_{0}, visible_(wanted && is_colour_terminal(STDERR_FILENO)) {
    if (!visible_) return;
    for (const Job& job : jobs) {
      const auto bytes = static_cast<double>(job.op->resolve(job.point).traffic.total());
      cost_before_.push_back(cost_before_.back() +
                             static_cast<double>(job.providers.size() + 1) * (kFlatCostBytes + bytes));
    }
  }

  void show(std::size_t jobs_done) {
    if (!visible_ || jobs_done >= jobs_.size()) return;
    // The first job pays for starting the device, so the rate is taken from the later ones.
    if (jobs_done == 1) first_done_ms_ = steady_now_ms();
    std::string left;
    if (jobs_done > 1) {
      const double ms_per_cost =
          (steady_now_ms() - first_done_ms_) / (cost_before_[jobs_done] - cost_before_[1]);
      const double seconds = std::ceil(ms_per_cost * (cost_before_.back() - cost_before_[jobs_done]) / 1e3);
      left = seconds < 120 ? fmt::format(", about {:.0f} s left", seconds)
                           : fmt::format(", about {:.0f} min left", seconds / 60);
    }
    write_all(STDERR_FILENO, fmt::format("{}{}/{}{}: {}", kEraseLine, jobs_done + 1, jobs_.size(), left,
                                         shortened(jobs_[jobs_done].id(), 44)));
  }

  void clear() const {
    if (visible_) write_all(STDERR_FILENO, kEraseLine);
  }

 private:
  const std::vector<Job>& jobs_;
  std::vector<double> cost_before_;  // of all earlier jobs, in arbitrary units
  double first_done_ms_ = 0;
  bool visible_;
};

// The memory is the least that a case needs: a cold run adds copies of a small one, and providers add
// scratch.
std::string dry_run_text(const std::vector<Job>& jobs, bool as_json) {
  std::vector<std::string> lines;
  std::size_t rows = 0;
  std::int64_t most = 0;
  for (const Job& job : jobs) {
    std::optional<std::int64_t> memory;
    if (!job.op->info().makes_own_inputs()) memory = Placement(job.op->resolve(job.point)).bytes(1);
    const std::vector<std::string> labels = names_in(job.providers, &ProviderSpec::label);
    lines.push_back(
        as_json ? dry_run_json(job, memory)
                : fmt::format("{:<60} {:>9}  {}{}", job.id(),
                              memory ? bytes_to_text(static_cast<double>(*memory)) : "unknown",
                              join(labels, ", "),
                              job.point.calls > 0 ? fmt::format("  calls: {}", job.point.calls) : ""));
    rows += labels.size();
    most = std::max(most, memory.value_or(0));
  }
  if (as_json) return "{\"cases\": [\n  " + join(lines, ",\n  ") + "\n]}\n";
  lines.push_back(
      fmt::format("{}, {}{}\n", counted(jobs.size(), "case"), counted(rows, "row"),
                  most > 0 ? "; the largest needs " + bytes_to_text(static_cast<double>(most)) : ""));
  return join(lines, "\n");
}

int execute(Planner& planner, const Invocation& invocation, bool timed) {
  PlannedRun planned = planner.plan(invocation, timed);
  const Options& options = planned.options;
  const std::vector<Target> targets = choose_targets(options, Format::table, planned.inputs);
  const bool require_all = options.is_true("require-all");
  planner.announce(planned.notices);
  if (options.is_true("dry-run")) {
    print(dry_run_text(planned.sweep.jobs, targets[0].format == Format::json));
    return kDone;
  }
  planned.sweep.destinations = open_destinations(targets);
  SweepRun& run = planner.make_ready(planned);
  ProgressLine progress(run.jobs, !(run.destinations[0].streams && isatty(STDOUT_FILENO) == 1));
  run.progressed = [&](std::size_t jobs_done) { progress.show(jobs_done); };
  run.stopped = [&] { progress.clear(); };
  progress.show(0);

  const SweepOutcome outcome = run_sweep(run);
  if (outcome.signal != 0) {
    const std::size_t rows = outcome.results.rows.size();
    notice(rows == 0 ? "interrupted before any row was finished, so nothing was written"
                     : fmt::format("interrupted; the {} {} written", counted(rows, "finished row"),
                                   rows == 1 ? "was" : "were"));
    return kSignalBase + outcome.signal;
  }
  if (const std::optional<std::string> error = op_error_of(outcome.results)) throw UsageError(*error);
  if (run.header.settings.sanitize) {
    if (const std::size_t rows = count_unsanitized(outcome.results.rows); rows > 0)
      notice(fmt::format("compute-sanitizer could not check {}; the warnings say why", counted(rows, "row")));
  }
  const std::optional<std::string> failure = failure_of(outcome.results, require_all);
  if (failure) notice(*failure);
  return failure ? kFailed : kDone;
}

int execute_or_watch(const Invocation& invocation, bool timed) {
  Planner planner(invocation.options.is_true("watch"));
  const auto once = [&] { return execute(planner, invocation, timed); };
  return invocation.options.is_true("watch") ? watch(planner, once) : once();
}

}  // namespace

int run_command(const Invocation& invocation) { return execute_or_watch(invocation, true); }
int check_command(const Invocation& invocation) { return execute_or_watch(invocation, false); }

}  // namespace gpubench

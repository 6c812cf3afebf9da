#include "run/workers/supervisor.h"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "results/json.h"
#include "results/json_text.h"
#include "results/summary.h"

namespace gpubench {
namespace {

constexpr int kPollMs = 20;

// A crash is traced back to a provider whose calls returned up to this long before it.
constexpr double kLatestCrashMs = 5000;

// These steps run a provider on other shapes or strides than its case's, so a crash in them fails no row.
std::optional<Property> property_tried_in(Step step) {
  if (step == Step::fewer_rows) return Property::batch_invariant;
  return step == Step::other_strides ? std::optional(Property::any_strides) : std::nullopt;
}

// Compiling is slow, and a new alignment may cause it. The harness's own steps grow with the tensors.
double allowed_s(const Settings& settings, std::optional<int> provider, Step step) {
  if (!provider) return std::max(10 * settings.timeout_s, 600.0);
  const bool may_compile = step == Step::preparing || step == Step::fence || property_tried_in(step);
  return may_compile ? 10 * settings.timeout_s : settings.timeout_s;
}

// How a worker ended, and what it was doing.
struct WorkerLoss {
  FailureKind failure;
  std::string cause;
  Activity activity;
  bool was_idle = false;        // It had finished its jobs.
  bool is_unconfirmed = false;  // No provider repeats it alone.

  std::string cause_and_step() const {
    if (was_idle) return cause + " after its calls had returned, as from a thread or a timer that it left";
    return fmt::format("{}, while {}{}", cause, name_of(activity.step),
                       activity.hard_case.empty() ? "" : " the hard case " + activity.hard_case);
  }
};

void blame(Row& row, const WorkerLoss& loss, const OpInfo& op, const std::string& assumption) {
  if (loss.activity.step == Step::reference && !op.built_in()) {
    row.status = Status::skipped;
    row.op_error = true;
    row.message = fmt::format("{}: {}", op.file(), loss.cause_and_step());
    return;
  }
  row.status = loss.failure == FailureKind::timeout ? Status::timeout : Status::error;
  row.failure = loss.failure;
  if (!loss.activity.provider) {
    row.message = "the worker was lost between the providers' steps: " + loss.cause;
    return;
  }
  row.message = loss.cause_and_step();
  if (loss.is_unconfirmed) {
    row.message = fmt::format(
        "the worker was lost during this provider's step ({}), but no provider crashes when it runs alone; "
        "the fault is intermittent, or takes several of them",
        row.message);
  } else if (loss.failure == FailureKind::tampering) {
    row.status = Status::wrong;
    row.message = loss.cause;
  } else if (loss.failure == FailureKind::crash && loss.activity.step == Step::fence) {
    row.status = Status::wrong;
    row.failure = FailureKind::bounds;
    row.message = "it reads past the end of an input: " + row.message;
  }
  row.message = with_assumption(row.status, row.message, assumption);
}

void note_file(const WorkerPool& pool, const std::string& payload) {
  if (pool.file_read) pool.file_read(JsonDocument(payload, "file").root().text());
}

// A job that a worker has finished.
struct PastJob {
  std::size_t job;
  std::vector<ProviderSpec> providers;  // those that ran in that worker
  std::vector<Row> rows;
  double ended_ms;
};

// One device: its worker, and the job that it is on.
struct WorkerState {
  DeviceId device;
  std::unique_ptr<WorkerProcess> worker;
  bool ready = false;
  bool is_reused = false;  // The worker has run code of which `recent` knows nothing.
  double ready_ms = 0;
  std::deque<PastJob> recent;  // this worker's
  std::optional<std::size_t> job;
  std::optional<Problem> problem;     // the job's, once a worker has resolved it
  std::vector<ProviderSpec> running;  // the job's providers that have not ended a worker
  std::vector<Row> received;          // from this worker
  std::vector<Row> failed;
  std::map<std::string, std::string> assumptions;  // by the provider's label
};

class Supervisor {
 public:
  // With `linger_ms`, it stops at the first loss, and waits that long for one after the last job.
  explicit Supervisor(const Supervision& supervision, WorkerPool& pool,
                      std::optional<double> linger_ms = std::nullopt)
      : run_(supervision), pool_(pool), linger_ms_(linger_ms) {
    // A profiler follows a worker that is forked from Python only if it is asked to.
    if (pool_.keeps_warm || run_.apart) {
      lifetime_ = Lifetime::warm;
    } else if (linger_ms_ && !run_.settings.under_sanitizer) {
      lifetime_ = Lifetime::forking;
    }
    for (const DeviceId device : run_.devices) start_worker(states_.emplace_back(WorkerState{device}));
  }

  void run() {
    while (!run_.interrupted()) {
      std::vector<pollfd> sockets;
      sockets.reserve(states_.size());
      for (const WorkerState& state : states_)
        sockets.push_back({state.worker ? state.worker->socket() : -1, POLLIN, 0});
      if (std::ranges::none_of(states_, [](const WorkerState& state) { return state.worker != nullptr; }))
        return;
      if (poll(sockets.data(), sockets.size(), kPollMs) < 0) continue;
      for (std::size_t i = 0; i < states_.size(); ++i) {
        if (states_[i].worker) sockets[i].revents != 0 ? read(states_[i]) : watch(states_[i]);
      }
    }
  }

 private:
  void start_worker(WorkerState& state) const {
    state.worker = pool_.take(state.device, run_.worker);
    state.is_reused = !state.worker->start(state.device, lifetime_);
    state.ready = false;
    state.recent.clear();
    if (state.is_reused) state.worker->send(protocol::kRefresh);
    state.worker->send(protocol::kSettings, to_json_line(run_.settings));
  }

  void set_aside(WorkerState& state) const { pool_.idle.push_back(std::move(state.worker)); }

  // Goes on in a new worker, and blames nobody.
  void replace_worker(WorkerState& state) const {
    state.worker->reap();
    set_aside(state);
    start_worker(state);
  }

  void read(WorkerState& state) {
    const bool open = state.worker->read_more();
    while (state.worker) {
      const std::optional<std::string> line = state.worker->next_line();
      if (!line) break;
      const std::string payload = line->substr(line->find(' ') + 1);
      if (line->starts_with(protocol::kFatal)) throw MachineError(payload);
      if (line->starts_with(protocol::kLost)) return lose_worker(state, FailureKind::crash, payload);
      if (line->starts_with(protocol::kTampered)) return lose_worker(state, FailureKind::tampering, payload);
      if (line->starts_with(protocol::kSpent)) return replace_worker(state);
      if (line->starts_with(protocol::kFile)) {
        note_file(pool_, payload);
      } else if (line->starts_with(protocol::kReady)) {
        note_device(device_from_json(payload));
        state.ready = true;
        state.ready_ms = steady_now_ms();
        send_job(state);
      } else if (line->starts_with(protocol::kProblem)) {
        state.problem = problem_from_json(payload);
      } else if (line->starts_with(protocol::kAssumed)) {
        const Row row = row_from_json(payload);
        state.assumptions[row.provider] = row.message;
      } else {
        state.received.push_back(row_from_json(payload));
        // JSON may have respelt the label, by which the row is found again.
        state.received.back().provider = state.running[state.received.size() - 1].label;
        if (state.received.size() < state.running.size()) continue;
        finish_job(state);
        if (run_.apart && next_job_ < run_.jobs.size()) {
          state.worker->send(protocol::kRefresh);
          state.is_reused = true;
          state.recent.clear();
        }
        send_job(state);
      }
    }
    if (!open && state.worker) lose_worker(state, FailureKind::crash, "");
  }

  void watch(WorkerState& state) {
    WorkerProcess& worker = *state.worker;
    if (worker.has_ended()) {
      pollfd unread{worker.socket(), POLLIN, 0};
      return poll(&unread, 1, 0) > 0 ? read(state) : lose_worker(state, FailureKind::crash, "");
    }
    const double allowed = allowed_s(run_.settings, worker.provider(), worker.step());
    if (worker.idle_s() > allowed)
      lose_worker(state, FailureKind::timeout,
                  fmt::format("it made no progress for {:g} s (--timeout)", allowed));
  }

  void note_device(const DeviceInfo& device) {
    if (!first_device_) run_.started(first_device_.emplace(device));
    if (device.name != first_device_->name) {
      throw MachineError(fmt::format("--devices mixes {} and {}, whose times do not compare",
                                     first_device_->name, device.name));
    }
  }

  // Sends what is left of the worker's job, or the next job, or ends the worker.
  void send_job(WorkerState& state) {
    if (!state.job && next_job_ < run_.jobs.size()) {
      state.running = run_.jobs[next_job_].providers;
      state.job = next_job_++;
    }
    if (state.job) {
      const Job& job = run_.jobs[*state.job];
      if (const auto builds = pool_.builds.take_before(job)) state.worker->send(protocol::kAhead, *builds);
      return state.worker->send(to_json_line(Job{job.op, job.point, state.running}));
    }
    for (const double end_ms = steady_now_ms() + linger_ms_.value_or(0);
         steady_now_ms() < end_ms && !run_.interrupted();) {
      poll(nullptr, 0, kPollMs);
      if (!state.worker->has_ended()) continue;
      only_loss_ = {FailureKind::crash, state.worker->reap(), {.provider = 0}, true};
      return set_aside(state);
    }
    if (linger_ms_ && lifetime_ != Lifetime::once) state.worker->reap();
    if (linger_ms_ ? lifetime_ != Lifetime::once : pool_.keeps_warm) return set_aside(state);
    state.worker->dismiss();
    state.worker.reset();
  }

  void finish_job(WorkerState& state) const {
    const std::size_t job = std::exchange(state.job, std::nullopt).value();
    std::ranges::move(std::exchange(state.failed, {}), std::back_inserter(state.received));
    std::vector<Row> rows;
    for (const ProviderSpec& provider : run_.jobs[job].providers) {
      Row& row = rows.emplace_back(*std::ranges::find(state.received, provider.label, &Row::provider));
      if (states_.size() > 1)
        row.details["device"] = fmt::format("{}:{}", name_of(state.device.kind), state.device.index);
    }
    state.received.clear();
    state.problem.reset();
    state.assumptions.clear();
    state.recent.push_back({job, state.running, rows, steady_now_ms()});
    while (state.recent.front().ended_ms < steady_now_ms() - kLatestCrashMs) state.recent.pop_front();
    deliver(job, std::move(rows));
  }

  void deliver(std::size_t job, std::vector<Row> rows) const {
    mark_variants(run_.jobs[job], rows);
    run_.finished(job, std::move(rows));
  }

  // Runs one provider's jobs in a new worker.
  std::optional<WorkerLoss> loss_alone(DeviceId device, const std::vector<Job>& jobs,
                                       double linger_ms) const {
    const std::vector<DeviceId> devices = {device};
    const Supervision supervision{jobs,
                                  devices,
                                  run_.settings,
                                  run_.worker,
                                  [](const DeviceInfo&) {},
                                  [](std::size_t, const std::vector<Row>&) {},
                                  run_.interrupted,
                                  nullptr,
                                  run_.apart};
    Supervisor alone(supervision, pool_, linger_ms);
    alone.run();
    return alone.only_loss_;
  }

  // What the lost worker had lately run, for each provider's label.
  std::map<std::string, std::vector<Job>> recent_jobs_of(const WorkerState& state) const {
    std::map<std::string, std::vector<Job>> recent_jobs;
    const auto add = [&](std::size_t job, const std::vector<ProviderSpec>& providers) {
      for (const ProviderSpec& provider : providers)
        recent_jobs[provider.label].push_back({run_.jobs[job].op, run_.jobs[job].point, {provider}});
    };
    for (const PastJob& past : state.recent) add(past.job, past.providers);
    // Until a problem is resolved, none of its providers has run.
    if (state.problem || !recent_jobs.empty()) add(state.job.value(), state.running);
    return recent_jobs;
  }

  // A crash may come from a thread, a timer or damage that an earlier step left. Gives the label of the
  // provider that is to blame, if one is, and makes `loss` the one that it caused alone.
  std::optional<std::string> find_culprit(const WorkerState& state, WorkerLoss& loss) const {
    const std::optional<int> index = loss.activity.provider;
    auto active = index ? std::optional(state.running[*index].label) : std::nullopt;
    const auto recent_jobs = recent_jobs_of(state);
    if (active && recent_jobs.size() <= 1 && !state.is_reused) return active;
    const double linger_ms = std::min(2 * (steady_now_ms() - state.ready_ms), kLatestCrashMs);
    if (active) {
      // Most crashes are the provider's own and come at once, which is the quickest to confirm.
      const auto own = loss_alone(state.device, {recent_jobs.at(*active).back()}, 0);
      if (own && own->activity.provider) return active;
    }
    loss.is_unconfirmed = state.is_reused;
    if (state.is_reused) return std::nullopt;
    std::vector<std::string> lost_between_steps;
    for (const auto& [label, jobs] : recent_jobs) {
      const std::optional<WorkerLoss> own = loss_alone(state.device, jobs, linger_ms);
      if (own && own->activity.provider) {
        loss = *own;
        return label;
      }
      if (own) lost_between_steps.push_back(label);
    }
    // If it happens with every provider, the op or the harness is at fault.
    if (!lost_between_steps.empty() && lost_between_steps.size() < recent_jobs.size()) {
      loss = {loss.failure, loss.cause, {.provider = 0}, true};
      return lost_between_steps.front();
    }
    loss.is_unconfirmed = true;
    return active;
  }

  // For a provider that the current job does not have, the last row that it got is the one to fail.
  void correct_past_job(WorkerState& state, const std::string& label, const WorkerLoss& loss) const {
    const auto past = std::find_if(state.recent.rbegin(), state.recent.rend(), [&](const PastJob& one) {
      return std::ranges::count(one.providers, label, &ProviderSpec::label) > 0;
    });
    for (Row& row : past->rows) {
      if (label == run_.settings.baseline) row.speedup.reset();
      if (row.provider != label) continue;
      row = {row.problem, label};
      blame(row, loss, run_.jobs[past->job].op->info(), "");
    }
    deliver(past->job, past->rows);
  }

  // With no `cause`, the way in which the process ended is the cause.
  void lose_worker(WorkerState& state, FailureKind failure, const std::string& cause) {
    if (!state.ready && state.is_reused) return replace_worker(state);
    // Outside a provider's step, it may be the judge that has failed.
    const std::string ending = state.worker->reap(!state.worker->provider());
    WorkerLoss loss{failure,
                    cause.empty() ? ending : cause,
                    {state.worker->provider(), state.worker->step(), state.worker->hard_case()}};
    set_aside(state);
    if (!state.ready || !state.job) throw MachineError("a worker could not start: " + loss.cause);
    if (lifetime_ == Lifetime::once && !run_.settings.under_sanitizer) lifetime_ = Lifetime::forking;
    if (linger_ms_) {
      only_loss_ = loss;
      return;
    }

    state.received.clear();
    std::optional<std::string> culprit;
    if (loss.activity.provider) culprit = state.running[*loss.activity.provider].label;
    const bool op_has_failed = !cause.empty() && loss.activity.step == Step::reference;
    if (failure == FailureKind::crash && !op_has_failed) culprit = find_culprit(state, loss);
    if (run_.interrupted()) return;
    if (loss.is_unconfirmed && state.is_reused) return start_worker(state);
    if (culprit && std::ranges::count(state.running, *culprit, &ProviderSpec::label) == 0)
      correct_past_job(state, *culprit, loss);
    const Job& job = run_.jobs[*state.job];
    const std::optional<Property> tried = property_tried_in(loss.activity.step);
    std::vector<ProviderSpec> spared;
    for (ProviderSpec& provider : state.running) {
      const bool only_lost_trial = culprit == provider.label && tried &&
                                   loss.failure != FailureKind::tampering &&
                                   provider.fatal_trials.emplace(*tried, loss.cause_and_step()).second;
      if (only_lost_trial || (culprit && culprit != provider.label)) {
        spared.push_back(provider);
        continue;
      }
      Row& row = state.failed.emplace_back(
          Row{state.problem ? *state.problem : job.op->resolve(job.point), provider.label});
      blame(row, loss, job.op->info(), state.assumptions[provider.label]);
    }
    state.running = std::move(spared);
    if (state.running.empty()) finish_job(state);
    if (state.job || next_job_ < run_.jobs.size()) return start_worker(state);
    if (!pool_.keeps_warm) return;
    state.worker = pool_.take(state.device, run_.worker);
    state.worker->start(state.device, lifetime_);  // It opens the device while the next request is written.
    set_aside(state);
  }

  const Supervision& run_;
  WorkerPool& pool_;
  Lifetime lifetime_ = Lifetime::once;
  std::optional<double> linger_ms_;
  std::optional<WorkerLoss> only_loss_;
  std::vector<WorkerState> states_;
  std::size_t next_job_ = 0;
  std::optional<DeviceInfo> first_device_;
};

}  // namespace

std::unique_ptr<WorkerProcess> WorkerPool::take(DeviceId device, const WorkerEntry& entry) {
  std::unique_ptr<WorkerProcess> taken;
  for (std::unique_ptr<WorkerProcess>& worker : idle) {
    if (!taken && worker->can_serve(device)) taken = std::move(worker);
  }
  std::erase_if(idle, [](const auto& worker) { return !worker || worker->is_gone(); });
  return taken ? std::move(taken) : std::make_unique<WorkerProcess>(entry);
}

std::string WorkerPool::describe_op(const std::string& source, DeviceId device, const WorkerEntry& entry,
                                    const Settings& settings) {
  const double allowed = allowed_s(settings, 0, Step::preparing);
  for (;;) {
    std::unique_ptr<WorkerProcess> worker = take(device, entry);
    const bool is_reused = !worker->start(device, Lifetime::warm);
    worker->send(protocol::kRefresh);
    worker->send(protocol::kDescribe, Json(source).text);
    for (pollfd socket{worker->socket(), POLLIN, 0};
         poll(&socket, 1, kPollMs) > 0 ? worker->read_more() : !worker->has_ended();) {
      while (const std::optional<std::string> line = worker->next_line()) {
        std::string payload = line->substr(line->find(' ') + 1);
        if (line->starts_with(protocol::kFatal)) throw MachineError(payload);
        if (line->starts_with(protocol::kFile)) note_file(*this, payload);
        if (!line->starts_with(protocol::kDescribe)) continue;
        idle.push_back(std::move(worker));
        return payload;
      }
      // Python's own start does not count.
      if (worker->idle_s() > allowed && worker->step() == Step::reference)
        throw UsageError(
            fmt::format("{}: loading it made no progress for {:g} s (--timeout)", source, allowed));
    }
    const std::string ending = worker->reap();
    idle.push_back(std::move(worker));
    if (!is_reused)
      throw UsageError(fmt::format("{}: Python ended while it was loading the file: {}", source, ending));
  }
}

void supervise(const Supervision& supervision) {
  WorkerPool own;
  Supervisor(supervision, supervision.pool != nullptr ? *supervision.pool : own).run();
}

}  // namespace gpubench

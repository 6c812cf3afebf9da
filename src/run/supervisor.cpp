#include "run/supervisor.h"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>

#include "base/error.h"
#include "results/json.h"
#include "results/summary.h"
#include "run/pending_row.h"
#include "run/worker_process.h"

namespace gpubench {
namespace {

constexpr int kPollMs = 20;

// These steps run a provider on what its case does not have, so a crash in them fails no row.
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
struct Loss {
  FailureKind failure;
  std::string cause;
  Activity activity;

  std::string cause_and_step() const {
    return fmt::format("{}, while {}{}", cause, name_of(activity.step),
                       activity.hard_case.empty() ? "" : " the hard case " + activity.hard_case);
  }
};

void blame(Row& row, const Loss& loss, const OpInfo& op, const std::string& assumption) {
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
  if (loss.failure == FailureKind::tampering) {
    row.status = Status::wrong;
    row.message = loss.cause;
  } else if (loss.failure == FailureKind::crash && loss.activity.step == Step::fence) {
    row.status = Status::wrong;
    row.failure = FailureKind::bounds;
    row.message = "it reads past the end of an input: " + row.message;
  }
  row.message = with_assumption(row.status, row.message, assumption);
}

// One device: its worker, and the job that it is on.
struct Station {
  DeviceId device;
  std::unique_ptr<WorkerProcess> worker;
  bool ready = false;
  std::optional<std::size_t> job;
  std::optional<Problem> problem;     // the job's, once a worker has resolved it
  std::vector<ProviderSpec> running;  // the job's providers that have not ended a worker
  std::vector<Row> received;          // from this worker
  std::vector<Row> failed;
  std::map<std::string, std::string> assumptions;  // by the provider's label
};

class Supervisor {
 public:
  explicit Supervisor(const Supervision& supervision) : run_(supervision) {
    for (const DeviceId device : run_.devices) start_worker(stations_.emplace_back(Station{device}));
  }

  void run() {
    while (!run_.interrupted()) {
      std::vector<pollfd> sockets;
      for (const Station& station : stations_)
        sockets.push_back({station.worker ? station.worker->socket() : -1, POLLIN, 0});
      if (std::ranges::none_of(stations_, [](const Station& station) { return station.worker != nullptr; }))
        return;
      if (poll(sockets.data(), sockets.size(), kPollMs) < 0) continue;
      for (std::size_t i = 0; i < stations_.size(); ++i) {
        if (stations_[i].worker) sockets[i].revents != 0 ? read(stations_[i]) : watch(stations_[i]);
      }
    }
  }

 private:
  void start_worker(Station& station) const {
    const bool one_waits = run_.waiting_worker != nullptr && *run_.waiting_worker;
    station.worker =
        one_waits ? std::move(*run_.waiting_worker) : std::make_unique<WorkerProcess>(run_.worker);
    station.ready = false;
    station.worker->send(to_json_line(DeviceInfo{station.device}));
    station.worker->send(to_json_line(run_.settings));
  }

  void read(Station& station) {
    const bool open = station.worker->read_more();
    while (station.worker) {
      const std::optional<std::string> line = station.worker->next_line();
      if (!line) break;
      const std::string payload = line->substr(line->find(' ') + 1);
      if (line->starts_with(protocol::kFatal)) throw MachineError(payload);
      if (line->starts_with(protocol::kLost)) return lose_worker(station, FailureKind::crash, payload);
      if (line->starts_with(protocol::kTampered))
        return lose_worker(station, FailureKind::tampering, payload);
      if (line->starts_with(protocol::kReady)) {
        meet(device_from_json(payload));
        station.ready = true;
        send_job(station);
      } else if (line->starts_with(protocol::kProblem)) {
        station.problem = problem_from_json(payload);
      } else if (line->starts_with(protocol::kAssumed)) {
        const Row row = row_from_json(payload);
        station.assumptions[row.provider] = row.message;
      } else {
        station.received.push_back(row_from_json(payload));
        // JSON may have respelt the label, by which the row is found again.
        station.received.back().provider = station.running[station.received.size() - 1].label;
        if (station.received.size() < station.running.size()) continue;
        finish_job(station);
        send_job(station);
      }
    }
    if (!open && station.worker) lose_worker(station, FailureKind::crash, "");
  }

  void watch(Station& station) {
    WorkerProcess& worker = *station.worker;
    if (worker.has_ended()) {
      pollfd last_words{worker.socket(), POLLIN, 0};
      return poll(&last_words, 1, 0) > 0 ? read(station) : lose_worker(station, FailureKind::crash, "");
    }
    const double allowed = allowed_s(run_.settings, worker.provider(), worker.step());
    if (worker.idle_s() > allowed)
      lose_worker(station, FailureKind::timeout,
                  fmt::format("it made no progress for {:g} s (--timeout)", allowed));
  }

  void meet(const DeviceInfo& device) {
    if (!first_device_) run_.started(first_device_.emplace(device));
    if (device.name != first_device_->name) {
      throw MachineError(fmt::format("--devices mixes {} and {}, whose times do not compare",
                                     first_device_->name, device.name));
    }
  }

  // Sends what is left of the station's job, or the next job, or ends the worker.
  void send_job(Station& station) {
    if (!station.job && next_job_ < run_.jobs.size()) {
      station.running = run_.jobs[next_job_].providers;
      station.job = next_job_++;
    }
    if (station.job) {
      const Job& job = run_.jobs[*station.job];
      return station.worker->send(to_json_line(Job{job.op, job.point, station.running}));
    }
    station.worker->dismiss();
    station.worker.reset();
  }

  void finish_job(Station& station) const {
    const std::size_t job = std::exchange(station.job, std::nullopt).value();
    std::ranges::move(std::exchange(station.failed, {}), std::back_inserter(station.received));
    std::vector<Row> rows;
    for (const ProviderSpec& provider : run_.jobs[job].providers) {
      Row& row = rows.emplace_back(*std::ranges::find(station.received, provider.label, &Row::provider));

      if (stations_.size() > 1)
        row.details["device"] = fmt::format("{}:{}", name_of(station.device.kind), station.device.index);
    }
    station.received.clear();
    station.problem.reset();
    station.assumptions.clear();
    mark_variants(run_.jobs[job], rows);
    run_.finished(job, std::move(rows));
  }

  // With no `cause`, the way in which the process ended is the cause.
  void lose_worker(Station& station, FailureKind failure, const std::string& cause) {
    const std::string ending = station.worker->reap();
    const Loss loss{failure,
                    cause.empty() ? ending : cause,
                    {station.worker->provider(), station.worker->step(), station.worker->hard_case()}};
    station.worker.reset();
    if (!station.ready || !station.job) throw MachineError("a worker could not start: " + loss.cause);

    station.received.clear();
    const Job& job = run_.jobs[*station.job];
    const std::optional<int> culprit = loss.activity.provider;
    const std::optional<Property> tried = property_tried_in(loss.activity.step);
    std::vector<ProviderSpec> spared;
    for (int i = 0; i < std::ssize(station.running); ++i) {
      ProviderSpec& provider = station.running[i];
      const bool only_lost_trial = culprit == i && tried && failure != FailureKind::tampering &&
                                   provider.fatal_trials.emplace(*tried, loss.cause_and_step()).second;
      if (only_lost_trial || (culprit && *culprit != i)) {
        spared.push_back(provider);
        continue;
      }
      Row& row = station.failed.emplace_back(
          Row{station.problem ? *station.problem : job.op->resolve(job.point), provider.label});
      blame(row, loss, job.op->info(), station.assumptions[provider.label]);
    }
    station.running = std::move(spared);
    if (station.running.empty()) finish_job(station);
    if (station.job || next_job_ < run_.jobs.size()) start_worker(station);
  }

  const Supervision& run_;
  std::vector<Station> stations_;
  std::size_t next_job_ = 0;
  std::optional<DeviceInfo> first_device_;
};

}  // namespace

void supervise(const Supervision& supervision) { Supervisor(supervision).run(); }

}  // namespace gpubench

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

// Compiling is slow, and a new alignment may cause it. The harness's own steps grow with the tensors.
double allowed_s(const Settings& settings, std::optional<int> provider, Step step) {
  if (!provider) return std::max(10 * settings.timeout_s, 600.0);
  return step == Step::preparing || step == Step::fence ? 10 * settings.timeout_s : settings.timeout_s;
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
      if (line->starts_with(protocol::kLost))
        return lose_worker(station, Status::error, "it faulted: " + payload);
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
    if (!open && station.worker) lose_worker(station, Status::error, "");
  }

  void watch(Station& station) {
    WorkerProcess& worker = *station.worker;
    if (worker.has_ended()) {
      pollfd last_words{worker.socket(), POLLIN, 0};
      return poll(&last_words, 1, 0) > 0 ? read(station) : lose_worker(station, Status::error, "");
    }
    const double allowed = allowed_s(run_.settings, worker.provider(), worker.step());
    if (worker.idle_s() > allowed)
      lose_worker(station, Status::timeout,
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
  void lose_worker(Station& station, Status status, const std::string& cause) {
    const std::string ending = station.worker->reap();
    const std::string what = cause.empty() ? ending : cause;
    const std::optional<int> culprit = station.worker->provider();
    const bool in_reference = station.worker->step() == Step::reference;
    const bool at_fence = station.worker->step() == Step::fence && status == Status::error;
    std::string step = name_of(station.worker->step());
    if (const std::string hard = station.worker->hard_case(); !hard.empty()) step += " the hard case " + hard;
    station.worker.reset();
    if (!station.ready || !station.job) throw MachineError("a worker could not start: " + what);

    station.received.clear();
    const Job& job = run_.jobs[*station.job];
    std::vector<ProviderSpec> spared;
    for (int i = 0; i < std::ssize(station.running); ++i) {
      if (culprit && *culprit != i) {
        spared.push_back(station.running[i]);
        continue;
      }
      Row& row = station.failed.emplace_back(
          Row{station.problem ? *station.problem : job.op->resolve(job.point), station.running[i].label});
      row.status = status;
      row.message = culprit ? fmt::format("{}, while {}", what, step)
                            : "the worker was lost between the providers' steps: " + what;
      if (at_fence) {
        row.status = Status::wrong;
        row.message = "it reads past the end of an input: " + row.message;
      }
      if (culprit) row.message = with_assumption(status, row.message, station.assumptions[row.provider]);
      row.op_error = in_reference && !job.op->info().built_in();
      if (!row.op_error) continue;
      row.status = Status::skipped;
      row.message = fmt::format("{}: {}, while {}", job.op->info().file(), what, step);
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

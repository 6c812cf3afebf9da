// The supervisor, which hands jobs to workers and finds the provider to blame when a worker is lost.

#pragma once

#include <sys/types.h>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "core/op.h"
#include "results/result.h"
#include "run/workers/worker.h"

namespace gpubench {

// The supervisor's handle on a process that is a worker, or forks one after another. They and all their
// children end when it is destroyed.
class WorkerProcess {
 public:
  explicit WorkerProcess(const WorkerEntry& entry);
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  // The description of a user's op, from a process that has yet to start a worker. It is empty if that fails.
  std::string describe_op(const std::string& source);

  // Starts a worker, unless one is running. Returns whether it has started one.
  bool start(DeviceId device, Lifetime lifetime);
  bool is_gone() const { return pid_ == 0; }
  bool can_serve(DeviceId device) const { return !is_gone() && device_.value_or(device) == device; }

  int socket() const { return socket_.get(); }
  void send(std::string_view word, const std::string& payload = "");
  bool read_more() { return reader_.read_more(socket_.get()); }
  std::optional<std::string> next_line() { return reader_.next_line(); }

  std::optional<int> provider() const;
  Step step() const { return activity_->step; }
  std::string hard_case() const;  // only after reap()

  // Since the worker last began a step or was sent anything. It must be asked every few milliseconds: a long
  // gap means that the run was paused, and does not count. Nor does a step's first hour of compiling.
  double idle_s();

  bool has_ended() const;

  // Lets a worker with no more jobs end by itself, so that profilers can write their results.
  void dismiss();

  // Kills what is left, and says how the worker ended: "it crashed (Segmentation fault)".
  // Unless `with_judge`, a process that has forked the worker lives on, and can start another.
  std::string reap(bool with_judge = false);

 private:
  bool has_process_ended() const;

  std::optional<DeviceId> device_;
  std::optional<Lifetime> lifetime_;  // of the worker that is running
  Descriptor socket_;
  std::shared_ptr<protocol::SharedActivity> activity_;
  pid_t pid_ = 0;  // of the worker's keeper, which ends as the worker does
  LineReader reader_;
  std::uint64_t steps_seen_ = 0;
  double asked_ms_ = 0;
  double idle_ms_ = 0;
  double looked_at_ms_ = 0;  // the idle time when it last looked for a compiler
  double compiling_ms_ = 0;
};

// The processes that wait for a run. Each run takes these before it starts new ones.
struct WorkerPool {
  bool keeps_warm = false;  // Its workers outlive their runs.
  std::vector<std::unique_ptr<WorkerProcess>> idle;
  std::function<void(const std::string& path)> file_read;  // optional; see protocol::kFile
  BuildQueue builds;                                       // of the runs that have been planned

  std::unique_ptr<WorkerProcess> take(DeviceId device, const WorkerEntry& entry);

  // The description of a user's op, from a warm worker. Throws UsageError if the op ends or stalls that.
  std::string describe_op(const std::string& source, DeviceId device, const WorkerEntry& entry,
                          const Settings& settings);
};

struct Supervision {
  const std::vector<Job>& jobs;
  const std::vector<DeviceId>& devices;  // a worker each
  const Settings& settings;
  const WorkerEntry& worker;
  std::function<void(const DeviceInfo&)> started;  // once, before any rows
  // It is called again for a job if one of its providers is found to have ended the worker later.
  std::function<void(std::size_t job, std::vector<Row>)> finished;
  std::function<bool()> interrupted;
  WorkerPool* pool = nullptr;  // optional
  bool apart = false;          // The workers are warm, and each job is as if it were a run of its own.
};

// Runs every job in a worker. A provider that ends, stalls or tampers with its worker gets a failed row, and
// the job's other providers run again in a new one. A crash is first repeated with the provider alone, since
// it may come from what another left running. Throws MachineError if a device cannot be used.
void supervise(const Supervision& supervision);

}  // namespace gpubench

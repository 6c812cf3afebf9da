// The worker process, which runs jobs, and its protocol with the supervisor.

#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/op.h"
#include "run/pending_row.h"
#include "run/workers/ahead.h"

namespace gpubench {

// Turns a provider's name into the provider. It may compile or load code, and what it throws becomes that
// provider's rows.
using ResolveProvider = std::function<Provider(const ProviderSpec&)>;

// The providers of a run. Each is resolved once, as part of its first `preparing` step.
class ProviderPool {
 public:
  explicit ProviderPool(ResolveProvider resolve) : resolve_(std::move(resolve)) {}

  std::vector<LabelledProvider> of(const Job& job) {
    std::vector<LabelledProvider> providers;
    for (const ProviderSpec& spec : job.providers) {
      Provider& provider = resolved_[spec.source + '\n' + join(spec.compiler_flags, "\n")];
      if (!provider) provider = lazy_provider([resolve = resolve_, spec] { return resolve(spec); });
      providers.push_back({spec.label, provider, spec.fatal_trials});
    }
    return providers;
  }

 private:
  ResolveProvider resolve_;
  std::map<std::string, Provider> resolved_;
};

// What a worker inherits from its supervisor.
struct WorkerDescriptors {
  int socket = -1;    // jobs come in, rows go out
  int activity = -1;  // shared memory that says what the worker is doing
};

// The concrete parts of a worker, which only the worker process uses.
struct WorkerParts {
  std::function<std::shared_ptr<Device>(DeviceId)> open_device;  // throws MachineError, which ends the run
  std::shared_ptr<Catalogue> catalogue;
  ResolveProvider resolve_provider;
  AheadCompiler ahead;  // optional

  // An interpreter's share of staying warm. The first runs before any worker is forked, and says whether
  // there is a judge. The second drops the providers' code, and gives false if only a new worker can do that.
  std::function<bool()> warm_up;
  std::function<bool()> forget_providers;
  std::function<std::string(const std::string& source)> describe_op;
};

// How a process serves: as one worker, or by forking one worker after another, each in a fraction of the time
// that Python takes to start. A `warm` one also keeps the truth, and never runs a file's earlier contents.
enum class Lifetime { once, forking, warm };
constexpr auto names_of(Lifetime) { return name_list("once", "forking", "warm"); }

// Runs jobs until the supervisor has no more, and returns the worker's exit status.
int run_worker(WorkerDescriptors descriptors, const WorkerParts& parts);

// How a newly forked process becomes a worker. It returns the exit status, or replaces the process.
using WorkerEntry = std::function<int(WorkerDescriptors)>;

// The fork itself is the worker. The supervisor must have one thread and must never have started CUDA.
WorkerEntry forked_worker(WorkerParts parts);

// Runs `command`, found on PATH, with the numbers of the socket and the activity descriptor as two more
// arguments. That program must pass them to run_worker().
WorkerEntry executed_worker(std::vector<std::string> command);

// What a supervisor and its worker say to each other. Each message is one line.
namespace protocol {

// To the process: any kDescribe, then the name of a Lifetime, which starts a worker. To that: the device,
// then jobs and these.
constexpr std::string_view kSettings = "settings ";  // of the jobs that follow
constexpr std::string_view kRefresh = "refresh ";    // Forget the providers so far.
constexpr std::string_view kAhead = "ahead ";        // what to compile once the next job's problem is known
constexpr std::string_view kDescribe = "describe ";  // an op's source, and in the reply its description

// From the worker, a word and its payload:
constexpr std::string_view kReady = "ready ";      // the device's description, in reply to the settings
constexpr std::string_view kProblem = "problem ";  // the job's tensors and cost, once they are known
constexpr std::string_view kAssumed = "assumed ";  // a row whose message is its launcher's assumption
constexpr std::string_view kRow = "row ";          // one for each provider of the job
constexpr std::string_view kLost = "lost ";  // why it cannot go on, such as a fault; the worker then ends
constexpr std::string_view kTampered = "tampered ";  // what a provider changed in the worker, which then ends
constexpr std::string_view kFatal = "fatal ";        // why no worker can do the run
constexpr std::string_view kSpent = "spent ";  // It cannot refresh itself, and ends through nobody's fault.
constexpr std::string_view kFile = "file ";    // one that a warm interpreter has read, as a JSON string

// The worker's Activity, in shared memory, so that it costs no system call and survives a crash.
struct SharedActivity {
  std::atomic<std::uint64_t> steps;
  std::atomic<int> provider;  // -1 for the harness's own work
  std::atomic<Step> step;
  std::array<char, 256> hard_case;  // ends in a zero; read only once the worker is gone
  std::atomic<pid_t> keeper;        // of a forked worker, while it runs
  std::atomic<int> ending;          // its status as waitpid() gives it, or -1
};

std::shared_ptr<SharedActivity> map_activity(int descriptor);

}  // namespace protocol
}  // namespace gpubench

#include "run/workers/worker.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cfenv>
#include <fstream>
#include <limits>

#include "base/error.h"
#include "base/files.h"
#include "base/program.h"
#include "results/json.h"
#include "run/case_runner.h"

namespace gpubench {
namespace {

// CUDA never unloads a provider's code, so a warm worker gives way to a new one after this many.
constexpr std::size_t kMostProviders = 250;

// Finds the shared libraries that have been rebuilt since this process loaded them.
class LoadedLibraries {
 public:
  bool are_current() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line, last; std::getline(maps, line);) {
      const std::string path = line.substr(std::min(line.find('/'), line.size()));
      if (path.find(".so") == std::string::npos || path == std::exchange(last, path)) continue;
      struct stat now {};  // The name of a file that has been replaced ends in "(deleted)".
      is_stale_ = is_stale_ || stat(path.c_str(), &now) != 0;
      const std::array stamp = {now.st_size, now.st_mtim.tv_sec, now.st_mtim.tv_nsec};
      is_stale_ = is_stale_ || stamps_.try_emplace(path, stamp).first->second != stamp;
    }
    return !is_stale_;
  }

 private:
  std::map<std::string, std::array<std::int64_t, 3>> stamps_;
  bool is_stale_ = false;
};

// What any provider can change for the whole process, and so for those that follow it.
std::vector<std::uint64_t> process_state() {
  const volatile float subnormal = std::numeric_limits<float>::denorm_min();
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  std::vector<std::uint64_t> state;
  for (const int value : {std::fegetround(), subnormal * 2 > 0 ? 1 : 0, CPU_COUNT(&cores)})
    state.push_back(value);
  for (const int descriptor : {AT_FDCWD, STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    struct stat file {};
    fstatat(descriptor, "", &file, AT_EMPTY_PATH);
    state.push_back(file.st_ino);
  }
  for (const auto resource : {RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NPROC}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    state.push_back(limit.rlim_cur);
  }
  return state;
}

class Worker {
 public:
  Worker(WorkerDescriptors descriptors, const WorkerParts& parts)
      : socket_(descriptors.socket),
        activity_(protocol::map_activity(descriptors.activity)),
        parts_(parts),
        providers_(parts.resolve_provider),
        builds_(parts.ahead) {
    fcntl(socket_, F_SETFD, FD_CLOEXEC);  // a compiler that outlived us would keep it open
  }

  // Returns true in a process that is to be the worker, and false once the supervisor wants no more.
  bool start() {
    while (const std::optional<Lifetime> lifetime = await_lifetime()) {
      if (lifetime == Lifetime::warm && !std::exchange(is_warm_, true) && parts_.warm_up)
        has_judge_ = parts_.warm_up();
      const pid_t keeper = lifetime == Lifetime::once ? 0 : fork_with_keeper();
      if (keeper < 0) throw MachineError("cannot start a worker: " + errno_text());
      if (keeper == 0) {
        process_ = getpid();
        return true;
      }
      activity_->keeper = keeper;
      const int status = wait_for_end(keeper);
      activity_->keeper = 0;
      activity_->ending = status;
    }
    return false;
  }

  void serve() {
    device_ = parts_.open_device(device_from_json(receive().value()).id);
    if (has_judge_) device_->share_with_judge();
    first_state_ = process_state();
    const auto posted = [this](const Activity& activity) { post(activity); };
    const auto resolved = [this](const Problem& problem) {
      send(protocol::kProblem, to_json_line(problem));
      builds_.compile(problem, *device_, timeout_s_, [this] { post({}); });
    };
    const auto assumed = [this](const Row& row) { send(protocol::kAssumed, to_json_line(row)); };
    std::optional<CaseRunner> runner;
    std::string settings_line;  // the runner's
    while (const std::optional<std::string> line = receive()) {
      const std::string payload = line->substr(line->find(' ') + 1);
      if (line->starts_with(protocol::kRefresh)) {
        if (!refresh()) return send(protocol::kSpent, "");
      } else if (line->starts_with(protocol::kSettings)) {
        const Settings settings = settings_from_json(payload);
        timeout_s_ = settings.timeout_s;
        if (std::exchange(settings_line, payload) != payload)
          runner.emplace(*device_, settings, CaseRunner::Listeners{posted, resolved, assumed, true});
        runner.value().forget_providers();
        send(protocol::kReady, to_json_line(device_->info()));
      } else if (line->starts_with(protocol::kAhead)) {
        builds_.receive(payload);
      } else if (line->starts_with(protocol::kDescribe)) {
        is_used_ = true;
        post({.step = Step::reference});
        send(protocol::kDescribe, parts_.describe_op(JsonDocument(payload, "source").root().text()));
        post({});
      } else if (!run_job(runner.value(), *line)) {
        return send(protocol::kSpent, "");
      }
    }
  }

  void post(const Activity& activity) const {
    end_if_forked();
    activity_->provider = activity.provider.value_or(-1);
    activity_->step = activity.step;
    auto& text = activity_->hard_case;
    text[activity.hard_case.copy(text.data(), text.size() - 1)] = '\0';
    ++activity_->steps;
  }

  void send(std::string_view word, const std::string& payload) const {
    end_if_forked();
    write_all(socket_, std::string(word) + printable(payload) + "\n");
  }

 private:
  // A child that returns from its provider must not go on as a second worker.
  void end_if_forked() const {
    if (getpid() != process_) _exit(0);
  }

  // The op's file leaves no trace in the worker to come. An empty reply follows the child's, if it gave one.
  void describe_in_child(const std::string& source) {
    const pid_t keeper = fork_with_keeper();
    if (keeper == 0) {
      process_ = getpid();
      const int null = open("/dev/null", O_WRONLY);
      if (null < 0) _exit(1);
      for (const int output : {STDOUT_FILENO, STDERR_FILENO}) dup2(null, output);
      try {
        send(protocol::kDescribe, parts_.describe_op(JsonDocument(source, "source").root().text()));
      } catch (...) {
        _exit(1);
      }
      _exit(0);
    }
    if (keeper > 0) wait_for_end(keeper);
    send(protocol::kDescribe, "");
  }

  // It reads no further than that line, and passes over what was meant for a worker that has ended.
  std::optional<Lifetime> await_lifetime() {
    std::string line;
    for (char letter = 0; read(socket_, &letter, 1) == 1;) {
      if (letter != '\n') {
        line += letter;
      } else if (!is_warm_ && line.starts_with(protocol::kDescribe)) {
        describe_in_child(std::exchange(line, {}).substr(protocol::kDescribe.size()));
      } else if (const auto lifetime = from_name<Lifetime>(std::exchange(line, {}))) {
        return lifetime;
      }
    }
    return std::nullopt;
  }

  // Returns false, and sends no row, if the job may have lacked memory that earlier providers have leaked.
  bool run_job(CaseRunner& runner, const std::string& line) {
    is_used_ = true;
    post({.step = Step::reference});  // Loading a user's op runs its code.
    const Job job = job_from_json(line, *parts_.catalogue);
    const std::vector<Row> rows = runner.run(*job.op, job.point, providers_.of(job));
    const auto lacked_memory = [](const Row& row) { return row.status == Status::skipped && !row.op_error; };
    if (most_free_bytes_ > 0 && std::ranges::any_of(rows, lacked_memory)) return false;
    for (const Row& row : rows) {
      is_suspect_ =
          is_suspect_ || row.failure == FailureKind::bounds;  // A stray write may have hit anything.
      send(protocol::kRow, to_json_line(row));
    }
    providers_run_ += job.providers.size();
    if (is_warm_) libraries_.are_current();  // That notes the new ones as they are now.
    return true;
  }

  // Returns whether the next job would run here as it would in a new worker.
  bool refresh() {
    if (!is_used_) return true;
    providers_ = ProviderPool(parts_.resolve_provider);
    builds_.forget();
    if (is_suspect_ || providers_run_ >= kMostProviders || !libraries_.are_current() ||
        (parts_.forget_providers && !parts_.forget_providers()) || process_state() != first_state_) {
      return false;
    }
    const std::int64_t free_bytes = device_->free_bytes();
    if (providers_run_ > 0) most_free_bytes_ = std::max(most_free_bytes_, free_bytes);
    return free_bytes >= most_free_bytes_ - device_->info().memory_bytes / 8;
  }

  std::optional<std::string> receive() {
    for (;;) {
      if (std::optional<std::string> line = reader_.next_line()) return line;
      if (!reader_.read_more(socket_)) return std::nullopt;
    }
  }

  pid_t process_ = getpid();
  std::vector<std::uint64_t> first_state_;
  int socket_;
  std::shared_ptr<protocol::SharedActivity> activity_;
  const WorkerParts& parts_;
  LineReader reader_;
  std::shared_ptr<Device> device_;
  ProviderPool providers_;
  BuildPool builds_;
  double timeout_s_ = 0;
  bool is_warm_ = false;
  bool has_judge_ = false;
  bool is_used_ = false;
  bool is_suspect_ = false;
  std::size_t providers_run_ = 0;
  std::int64_t most_free_bytes_ = 0;  // between runs; 0 until one has ended
  LoadedLibraries libraries_;
};

}  // namespace

std::shared_ptr<protocol::SharedActivity> protocol::map_activity(int descriptor) {
  void* memory = mmap(nullptr, sizeof(SharedActivity), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) throw MachineError("cannot share memory with a worker: " + errno_text());
  return {static_cast<SharedActivity*>(memory),
          [](SharedActivity* activity) { munmap(activity, sizeof(SharedActivity)); }};
}

int run_worker(WorkerDescriptors descriptors, const WorkerParts& parts) {
  Worker worker(descriptors, parts);
  try {
    if (worker.start()) worker.serve();
    return 0;
  } catch (const MachineError& error) {
    worker.send(protocol::kFatal, error.what());
  } catch (const WrongResult& error) {
    worker.send(protocol::kTampered, error.what());
  } catch (const JudgeLost& error) {
    worker.post({.step = Step::reference});
    worker.send(protocol::kLost, error.what());
  } catch (const std::exception& error) {
    worker.send(protocol::kLost, std::string("it faulted: ") + error.what());
  }
  return 1;
}

WorkerEntry forked_worker(WorkerParts parts) {
  return [parts = std::move(parts)](WorkerDescriptors descriptors) { return run_worker(descriptors, parts); };
}

WorkerEntry executed_worker(std::vector<std::string> command) {
  return [command = std::move(command)](WorkerDescriptors descriptors) {
    std::vector<std::string> words = command;
    for (const int descriptor : {descriptors.socket, descriptors.activity})
      words.push_back(std::to_string(dup(descriptor)));
    execvp(words[0].c_str(), argument_pointers(words).data());
    write_all(descriptors.socket,
              fmt::format("{}cannot run {}: {}\n", protocol::kFatal, printable(words[0]), errno_text()));
    return 1;
  };
}

}  // namespace gpubench

// Starts, watches and ends the process of one worker.

#include "run/workers/supervisor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/program.h"
#include "results/json.h"
#include "results/json_text.h"

namespace gpubench {
namespace {

[[noreturn]] void become_worker(const WorkerEntry& entry, WorkerDescriptors descriptors) {
  // In a group of its own, Ctrl-C reaches only the supervisor.
  setpgid(0, 0);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) static_cast<void>(std::signal(number, SIG_DFL));
  static_cast<void>(std::signal(SIGTTOU, SIG_IGN));
  // A crash is an expected result here, and its core would be as large as the tensors.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // Whatever a provider prints must not mix with the results.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  if (const Descriptor null(open("/dev/null", O_RDONLY | O_CLOEXEC)); null.get() >= 0)
    dup2(null.get(), STDIN_FILENO);
  int status = 1;
  try {
    status = entry(descriptors);
  } catch (...) {
    std::terminate();  // it must not unwind into the supervisor's code
  }
  std::exit(status);
}

// Whether a build is running under this process.
bool has_compiler(pid_t ancestor) {
  constexpr std::array<std::string_view, 8> kPrograms = {"ninja", "nvcc", "ptxas",   "c++",
                                                         "g++",   "gcc",  "cc1plus", "clang++"};
  return std::ranges::any_of(descendants_of(ancestor), [&](const auto& process) {
    return std::ranges::count(kPrograms, process.second) > 0;
  });
}

}  // namespace

WorkerProcess::WorkerProcess(const WorkerEntry& entry) : asked_ms_(steady_now_ms()) {
  std::array<int, 2> ends{};
  const Descriptor memory(memfd_create("gpubench-activity", MFD_CLOEXEC));
  if (!memory || ftruncate(memory.get(), sizeof(protocol::SharedActivity)) != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw MachineError("cannot start a worker: " + errno_text());
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor workers_end(ends[1]);
  activity_ = protocol::map_activity(memory.get());
  static_cast<void>(std::fflush(nullptr));
  pid_ = fork_with_keeper();
  if (pid_ < 0) throw MachineError("cannot start a worker: " + errno_text());
  if (pid_ == 0) {
    socket_ = {};
    become_worker(entry, {workers_end.get(), memory.get()});
  }
}

WorkerProcess::~WorkerProcess() {
  if (pid_ > 0) reap(true);
}

std::string WorkerProcess::describe_op(const std::string& source) {
  std::string description;
  if (device_) return description;
  send(protocol::kDescribe, Json(source).text);
  do {
    while (const std::optional<std::string> line = next_line()) {
      if (*line == protocol::kDescribe) return description;
      if (line->starts_with(protocol::kDescribe)) description = line->substr(protocol::kDescribe.size());
    }
  } while (read_more());
  return "";
}

bool WorkerProcess::start(DeviceId device, Lifetime lifetime) {
  if (lifetime_) return false;
  // The last worker may have left half a line in either direction.
  for (pollfd unread{socket(), POLLIN, 0}; device_ && poll(&unread, 1, 0) > 0 && read_more();) {
  }
  reader_ = {};
  device_ = device;
  lifetime_ = lifetime;
  activity_->provider = activity_->ending = -1;
  activity_->step = Step::preparing;
  send("\n", name_of(lifetime) + "\n" + to_json_line(DeviceInfo{device}));
  return true;
}

// A worker that has died is noticed when its socket is read.
void WorkerProcess::send(std::string_view word, const std::string& payload) {
  write_all(socket_.get(), std::string(word) + payload + "\n");
  idle_ms_ = looked_at_ms_ = 0;
}

std::string WorkerProcess::hard_case() const {
  const auto& text = activity_->hard_case;
  return {text.begin(), std::ranges::find(text, '\0')};
}

std::optional<int> WorkerProcess::provider() const {
  const int index = activity_->provider;
  return index >= 0 ? std::optional(index) : std::nullopt;
}

double WorkerProcess::idle_s() {
  constexpr double kLongestGapMs = 50;
  const double now_ms = steady_now_ms();
  idle_ms_ += std::min(now_ms - std::exchange(asked_ms_, now_ms), kLongestGapMs);
  const std::uint64_t steps = activity_->steps;
  if (std::exchange(steps_seen_, steps) != steps) idle_ms_ = looked_at_ms_ = compiling_ms_ = 0;
  constexpr double kLookEveryMs = 250;
  constexpr double kLongestBuildMs = 3'600'000;
  if (idle_ms_ - looked_at_ms_ > kLookEveryMs) {
    if (compiling_ms_ < kLongestBuildMs && has_compiler(pid_)) compiling_ms_ += std::exchange(idle_ms_, 0);
    looked_at_ms_ = idle_ms_;
  }
  return idle_ms_ / 1e3;
}

bool WorkerProcess::has_ended() const { return activity_->ending >= 0 || has_process_ended(); }

bool WorkerProcess::has_process_ended() const {
  siginfo_t info{};
  return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

void WorkerProcess::dismiss() {
  constexpr double kLongestWaitMs = 10'000;
  shutdown(socket_.get(), SHUT_WR);
  for (const double start = steady_now_ms(); !has_ended() && steady_now_ms() - start < kLongestWaitMs;)
    usleep(1000);
}

std::string WorkerProcess::reap(bool with_judge) {
  const bool was_forked = std::exchange(lifetime_, std::nullopt).value_or(Lifetime::once) != Lifetime::once;
  for (; was_forked && !with_judge && !has_ended(); usleep(1000)) {
    if (const pid_t keeper = activity_->keeper; keeper > 0) kill(keeper, SIGTERM);
  }
  int status = activity_->ending;
  if (with_judge || !was_forked || status < 0 || has_process_ended()) {
    kill(pid_, SIGTERM);
    const int own_status = wait_for_end(std::exchange(pid_, 0));
    if (status < 0) status = own_status;
  }
  if (WIFEXITED(status)) return fmt::format("it exited with status {}", WEXITSTATUS(status));
  return WTERMSIG(status) == SIGKILL ? "it was killed, perhaps for lack of memory"
                                     : fmt::format("it crashed ({})", strsignal(WTERMSIG(status)));
}

}  // namespace gpubench

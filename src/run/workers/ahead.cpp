#include "run/workers/ahead.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/json_input.h"
#include "base/program.h"
#include "core/measurement.h"
#include "results/json_text.h"

namespace gpubench {
namespace {

// A build that takes longer is left to the worker, before the supervisor would give that up.
constexpr double kLongestAheadMs = 500'000;

// MAX_JOBS is PyTorch's name for this limit.
int most_processes() {
  if (const long asked = std::strtol(environment("MAX_JOBS").c_str(), nullptr, 10); asked > 0)
    return static_cast<int>(std::min<long>(asked, CPU_SETSIZE));
  constexpr long kBytesOfBuild = 2L << 30;
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  const long fitting = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / kBytesOfBuild;
  return static_cast<int>(std::min<long>(CPU_COUNT(&cores), fitting));
}

// Negative if it cannot. What the child prints or throws, the worker will print or throw again.
pid_t start_quietly(const std::function<bool()>& work) {
  const pid_t child = fork_with_keeper();
  if (child != 0) return child;
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (nowhere < 0) _exit(1);
  for (const int target : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, target);
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(1);
  }
}

std::string case_key(const Job& job) { return job.op->info().source + '\n' + job.id(); }

std::string build_key(const AheadBuild& build) {
  const Case point = build.problem != nullptr ? Case(*build.problem) : Case{};
  return fmt::format("{}\n{}\n{} {} {}", build.provider.source, join(build.provider.compiler_flags, "\n"),
                     point.op, name_of(point.mode), name_of(point.dtype));
}

}  // namespace

void BuildQueue::add(const std::vector<Job>& jobs) {
  for (const Job& job : jobs) {
    Builds& builds = of_case_[case_key(job)];
    // A folder of solutions has other code for each problem.
    const std::string problem_file = job.op->info().is_problem_file ? job.op->info().source : "";
    for (const ProviderSpec& provider : job.providers) {
      builds.insert(*new_.insert(JsonObject{{"source", provider.source},
                                            {"flags", provider.compiler_flags},
                                            {"op_source", problem_file}}
                                     .line())
                         .first);
    }
  }
}

std::optional<std::string> BuildQueue::take_before(const Job& job) {
  const auto own = of_case_.extract(case_key(job));
  if (!own) return std::nullopt;
  std::vector<Json> now;
  std::vector<Json> later;
  for (const std::string& build : own.mapped()) now.push_back(Json::verbatim(build));
  for (const std::string& build : std::exchange(new_, {})) {
    if (!own.mapped().contains(build)) later.push_back(Json::verbatim(build));
  }
  return JsonObject{{"now", now}, {"later", later}}.line();
}

void BuildPool::receive(const std::string& line) {
  now_.clear();  // Their case could not be opened.
  const JsonDocument document(line, "builds");
  for (const auto& [when, builds] : document.root().members()) {
    for (const JsonValue& json : builds.items()) {
      AheadBuild& build = (when == "now" ? now_ : later_).emplace_back();
      build = {{.source = json["source"].text()}, json["op_source"].text()};
      for (const JsonValue& flag : json["flags"].items())
        build.provider.compiler_flags.push_back(flag.text());
    }
  }
}

void BuildPool::compile(const Problem& problem, Device& device, double timeout_s,
                        const std::function<void()>& progressed) {
  std::vector<AheadBuild> builds = std::exchange(now_, {});
  for (AheadBuild& build : builds) build.problem = &problem;
  std::erase_if(builds, [&](const AheadBuild& build) { return settled_.contains(build_key(build)); });
  std::ranges::copy(std::exchange(later_, {}), std::back_inserter(builds));
  const int processes = most_processes();
  if (!compiler_.compile || processes < 2) return;
  for (AheadBuild& build : builds) {
    build.timeout_s = timeout_s;
    try {
      build.shares = compiler_.most_shares(build, device);
    } catch (const std::runtime_error&) {  // Its row will have this error.
      build.shares = 0;
    }
  }
  std::erase_if(builds, [](const AheadBuild& build) { return build.shares == 0; });
  std::vector<AheadBuild> waiting;
  for (AheadBuild build : builds) {
    build.shares = std::clamp(processes / static_cast<int>(builds.size()), 1, build.shares);
    for (; build.share < build.shares; ++build.share) waiting.push_back(build);
  }
  if (waiting.size() < 2) return;

  std::map<pid_t, std::pair<const AheadBuild*, double>> running;  // each with its deadline
  for (auto next = waiting.begin(); next != waiting.end() || !running.empty(); usleep(1000)) {
    if (next != waiting.end() && std::ssize(running) < processes) {
      progressed();
      const pid_t child = start_quietly([&] { return compiler_.compile(*next, device); });
      if (child > 0) running[child] = {&*next, steady_now_ms() + kLongestAheadMs};
      ++next;
    }
    std::erase_if(running, [&](const auto& entry) {
      const auto& [build, deadline_ms] = entry.second;
      if (steady_now_ms() > deadline_ms) kill(entry.first, SIGTERM);
      int status = 1;
      if (waitpid(entry.first, &status, WNOHANG) == 0) return false;
      if (status != 0) settled_.insert(build_key(*build));
      return true;
    });
  }
  progressed();
}

}  // namespace gpubench

#include "app/cli/planner.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/program.h"
#include "ops/user/family.h"
#include "providers/kinds.h"

namespace gpubench {
namespace {

std::vector<std::string> input_files(const Request& request, const std::vector<Job>& jobs) {
  std::set<std::string> sources;
  if (const Given* config = request.run.find("config")) sources.insert(config->single());
  for (const Options& sweep : request.sweeps) {
    const Given& traces = sweep.find_or_empty("trace");
    for (const std::string& trace : traces.values) sources.insert(traces.path(trace).string());
    if (const Given* workload = sweep.find("workload")) sources.insert(workload->path(workload->single()));
    const Given* model = sweep.find("model");
    if (model == nullptr) continue;
    const std::filesystem::path file_or_folder = model->path(model->single());
    sources.insert({file_or_folder.string(), (file_or_folder / "config.json").string()});
  }
  for (const Job& job : jobs) {
    sources.insert(job.op->info().file());
    for (const ProviderSpec& provider : job.providers) {
      for (const std::string& file : parts_of_source(provider.source).files) sources.insert(file);
    }
  }
  sources.erase("");
  return {sources.begin(), sources.end()};
}

// Providers share their rounds, unless they are a pattern's candidates, or so many that one is likely to
// crash.
bool runs_apart(const Plan& plan) {
  constexpr std::ptrdiff_t kMostTogether = 16;
  return plan.has_pattern || std::ranges::any_of(plan.jobs, [](const Job& job) {
           return std::ranges::count(job.providers, "", &ProviderSpec::tuned_from) > kMostTogether;
         });
}

}  // namespace

Planner::Planner(bool keeps_warm) : pool{keeps_warm} {
  for (const int number : keeps_warm ? std::vector{SIGINT, SIGTERM} : std::vector<int>{})
    static_cast<void>(std::signal(number, [](int caught) { _exit(kSignalBase + caught); }));
}

PlannedRun Planner::plan(const Invocation& invocation, bool timed) {
  const Request request = read_request(invocation.options, *make_catalogue(), invocation.spec);
  if (requested) requested(request);
  const bool dry_run = request.run.is_true("dry-run");
  const std::string python = python_program(request.run);
  const std::vector<DeviceId> chosen = choose_devices(request.run);
  const DeviceKind kind = kind_of(chosen);
  PlannedRun run{request.run};
  run.catalogue = make_catalogue([&](const std::string& source) {
    if (dry_run || !find_program(python)) return describing_loader(python, false)(source);
    const WorkerEntry entry = workers_for(python_worker_with_judge(python));
    if (pool.keeps_warm) {
      const DeviceId first = chosen.empty() ? DeviceId{kind} : chosen[0];
      return user::make_op(
          source, pool.describe_op(source, first, entry, read_settings(request.run, kind, timed)), nullptr);
    }
    if (pool.idle.empty()) pool.idle.push_back(std::make_unique<WorkerProcess>(entry));
    // That saves importing PyTorch again. If it fails, an interpreter of its own shows what Python printed.
    const std::string description = pool.idle.front()->describe_op(source);
    return description.empty() ? describing_loader(python, false)(source)
                               : user::make_op(source, description, nullptr);
  });
  Plan plan = plan_run(request, *run.catalogue, kind, timed, find_provider);
  if (plan.settings.sanitize && kind == DeviceKind::host && environment(kSanitizerVariable).empty()) {
    plan.notices.emplace_back("--sanitize has no effect: compute-sanitizer needs a CUDA device");
    plan.settings.sanitize = false;
  }
  run.inputs = input_files(request, plan.jobs);
  run.notices = plan.notices;
  run.sweep.header = results_header(plan, request.run, invocation.words);
  pool.builds.add(plan.jobs);
  run.sweep.apart = runs_apart(plan);
  run.sweep.jobs = std::move(plan.jobs);
  run.sweep.devices = chosen;
  if (planned) planned(run);
  return run;
}

SweepRun& Planner::make_ready(PlannedRun& run) {
  SweepRun& sweep = run.sweep;
  const Settings& settings = sweep.header.settings;
  if (fell_back_to_host(run.options, sweep.devices)) {
    announce({settings.timed ? "this machine has no NVIDIA driver, so these are CPU timings"
                             : "this machine has no NVIDIA driver, so this checks the CPU providers"});
  }
  if (sweep.devices.empty()) sweep.devices = all_cuda_devices();
  if (settings.sanitize) sweep.sanitizer = choose_sanitizer(sweep.jobs, run.options);
  sweep.worker = workers_for(python_worker_for(sweep.jobs, run.options));
  sweep.pool = &pool;
  if (sweep.apart) sweep.jobs = split_by_provider(sweep.jobs, settings);
  return sweep;
}

void Planner::announce(const std::vector<std::string>& notices) {
  for (const std::string& text : notices) {
    if (announced_.insert(digest_of(text)).second) notice(text);
  }
}

// A Python worker can do all that a fork can, and one with a judge all that one without can.
WorkerEntry Planner::workers_for(const std::vector<std::string>& python_command) {
  if (!python_command.empty() && python_command != python_command_ &&
      python_worker_with_judge(python_command[0]) != python_command_) {
    pool.idle.clear();
    python_command_ = python_command;
  }
  return python_command_.empty() ? forked_worker(native_worker_parts()) : executed_worker(python_command_);
}

}  // namespace gpubench

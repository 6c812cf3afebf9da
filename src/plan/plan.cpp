#include "plan/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "core/measurement.h"
#include "plan/values.h"

namespace gpubench {
namespace {

constexpr std::size_t kMostNamedRows = 2'000'000;
constexpr std::size_t kManyTracedCases = 200;
constexpr std::int64_t kMostHidden = 1 << 20;

// Finds the options that were given, and changed nothing in any sweep.
class UnusedOptions {
 public:
  // `part` is one of the option's own keys, with a space before it.
  void note(const Given* given, bool used, const std::string& why_not, const std::string& part = "") {
    // A flag may override the part of a preset that used it.
    if (given == nullptr || given->origin.starts_with("preset ")) return;
    std::string& reason = reasons_.try_emplace(given->origin + part, why_not).first->second;
    if (used) reason.clear();
  }

  void report(std::vector<std::string>& notices) const {
    for (const auto& [option, reason] : reasons_) {
      if (!reason.empty()) notices.push_back(fmt::format("{} has no effect: {}", option, reason));
    }
  }

 private:
  std::map<std::string, std::string> reasons_;  // empty for one that is used
};

SweepOps traced_ops(const Options& sweep, Catalogue& catalogue, Traces& traces) {
  if (const Given* workload = sweep.find("workload")) workload->fail("it and --trace both give the shapes");
  SweepOps found;
  for (auto& [op, calls] : traces.calls_of_ops(sweep, catalogue))
    found.ops.push_back({op, sweep, std::move(calls)});
  return found;
}

// A case that several sweeps name runs once, with all their providers and the calls of all their traces.
void add_jobs(const Request& request, Catalogue& catalogue, DeviceKind device,
              const FindProvider& find_provider, Plan& plan) {
  std::unordered_map<std::string, std::size_t> job_of_case;
  std::unordered_map<std::string, const Op*> op_of_name;
  std::set<std::string> left_out;
  std::set<std::string> code;
  std::set<std::string> problem_files;
  std::set<std::string> sweep_notices;
  UnusedOptions unused;
  Traces traces(plan.notices);
  std::set<std::string> trace_files;
  std::set<std::pair<std::size_t, const std::string*>> counted_traces;  // of each job
  std::size_t named_rows = 0;
  for (const Options& options : request.sweeps) {
    check_thousands_separators(options, sweep_notices);
    const Given* trace = options.find("trace");
    const Given& ops = *options.find(options.find("op") != nullptr ? "op" : "trace");
    const std::string& files = *trace_files.insert(Traces::files_of(options.find_or_empty("trace"))).first;
    SweepOps found =
        trace != nullptr ? traced_ops(options, catalogue, traces) : ops_of_sweep(options, catalogue);
    problem_files.merge(found.problem_files);
    sweep_notices.insert(found.notices.begin(), found.notices.end());
    const bool lenient = request.lenient || (&ops == trace ? found.ops.size() > 1 : names_all_ops(ops));
    for (const auto& [op, own_options, calls] : found.ops) {
      if (op_of_name.try_emplace(op->info().name, op).first->second != op)
        ops.fail(fmt::format("two different ops are named {}; rename the file", op->info().name));
      Expansion expansion =
          expand_cases(own_options, *op, {device, lenient, trace != nullptr ? &calls : nullptr});
      const ProviderList list = list_providers(
          options, expansion.cases.empty() ? op->info() : op->compared_as(expansion.cases.front()),
          find_provider);
      plan.has_pattern = plan.has_pattern || list.has_pattern;
      left_out.insert(expansion.left_out.begin(), expansion.left_out.end());
      code.insert(list.code_from_spec.begin(), list.code_from_spec.end());
      if (!op->info().built_in() && !op->info().is_problem_file && !ops.folder.empty())
        code.insert(op->info().source);
      problem_files.insert(list.solutions.begin(), list.solutions.end());
      unused.note(options.find("tokens"), expansion.used_tokens,
                  "it gives rows only to sizes that are widths");
      unused.note(options.find("row-pad"), op->info().dimensions.size() > 1, "no op has rows to pad");
      unused.note(options.find("trace-bins"), options.find("tokens") == nullptr, "--tokens gives the rows");
      for (const auto& [name, why_not] : expansion.unused_params)
        unused.note(options.find("param"), why_not.empty(), why_not, " " + name);
      if (!expansion.other_modes.empty())
        sweep_notices.insert("left out of the trace what --mode does not name: " +
                             in_words(expansion.other_modes));
      for (const char* name : {"include", "define", "compiler-flag"})
        unused.note(options.find(name), list.any_compiled, "no provider is a .cu or .cpp file");
      named_rows += expansion.cases.size() * list.providers.size();
      if (named_rows > kMostNamedRows)
        throw UsageError(
            fmt::format("the sweeps are over the limit of {} rows, repeats included", kMostNamedRows));
      for (Case& point : expansion.cases) {
        const auto [at, added] = job_of_case.emplace(op->case_id(point), plan.jobs.size());
        const std::int64_t count = std::exchange(point.calls, 0);
        if (added) plan.jobs.push_back({op, std::move(point), list.providers});
        if (count > 0 && counted_traces.emplace(at->second, &files).second)
          plan.jobs[at->second].point.calls += count;
        if (plan.jobs[at->second].providers == list.providers) continue;
        for (const ProviderSpec& provider : list.providers)
          add_provider(plan.jobs[at->second].providers, provider);
      }
      if (std::ssize(plan.jobs) > kMaxCases)
        throw UsageError(fmt::format("the sweeps are over the limit of {} cases together", kMaxCases));
    }
  }
  if (plan.jobs.empty())
    throw UsageError(
        fmt::format("no op has what was asked for, such as {}; see `gpubench list ops`", *left_out.begin()));
  plan.notices.insert(plan.notices.end(), sweep_notices.begin(), sweep_notices.end());
  unused.report(plan.notices);
  if (counted_traces.size() > kManyTracedCases)
    plan.notices.push_back(fmt::format("the trace gives {} cases; --trace-bins N merges nearby token counts",
                                       counted_traces.size()));
  if (!left_out.empty())
    plan.notices.push_back(fmt::format("left out {} that {} not exist, such as {}",
                                       counted(left_out.size(), "combination"),
                                       left_out.size() == 1 ? "does" : "do", *left_out.begin()));
  if (!code.empty())
    plan.notices.push_back("the spec runs this code: " + printable(join({code.begin(), code.end()}, ", ")));
  if (!problem_files.empty())
    plan.notices.push_back("the problem files hold code, and the run runs this code: " +
                           printable(join({problem_files.begin(), problem_files.end()}, ", ")));
}

std::string choose_baseline(const Given* given, const std::vector<Job>& jobs) {
  std::vector<ProviderSpec> providers;
  for (const Job& job : jobs) {
    for (const ProviderSpec& provider : job.providers) {
      if (std::ranges::count(providers, provider.label, &ProviderSpec::label) == 0)
        providers.push_back(provider);
    }
  }
  const std::vector<std::string> labels = names_in(providers, &ProviderSpec::label);
  const std::vector<std::string> usual = {jobs.front().op->compared_as(jobs.front().point).default_baseline,
                                          "torch"};
  for (const std::string& wanted : given != nullptr ? std::vector{given->single()} : usual) {
    if (std::ranges::count(labels, wanted) > 0) return wanted;
    for (const ProviderSpec& provider : providers) {
      for (const std::string& name : {provider.label, provider.tuned_from, provider.source}) {
        if (canonical_name(name) == canonical_name(wanted)) return provider.label;
      }
    }
  }
  if (given != nullptr)
    given->fail(unknown_name_message("provider among --providers", given->single(), labels));
  return labels.front();
}

void read_context(const Options& run, DeviceKind device, Settings& settings) {
  const Given* context = run.find("context");
  if (context != nullptr) settings.context = context->named<ContextKind>("context", context->single());
  const Given* hidden = run.find("hidden");
  if (hidden != nullptr) settings.hidden = hidden->integer(hidden->single(), 1, kMostHidden);
  if (context == nullptr || settings.context == ContextKind::none) return;
  if (settings.cache == CacheMode::warm)
    context->fail("its first product leaves the inputs in L2 as a model would, so leave out --cache warm");
  if (settings.spacer) context->fail("its products stand between the launches, so leave out --spacer");
  if (device == DeviceKind::host && !run.is_true("dry-run"))
    context->fail("its products come from cuBLAS, so it needs a CUDA device and not the host");
  // The matrix products take most of the time, and bring most of the noise.
  constexpr double kContextBudgetMs = 500;
  if (run.find("budget") == nullptr) settings.budget_ms = kContextBudgetMs;
}

// A model gives its sweep a hidden size, and a run has only one.
void settle_hidden_size(const Request& request, Plan& plan) {
  const Given* chosen = request.run.find("hidden");
  const bool has_products =
      std::ranges::any_of(plan.jobs, [](const Job& job) { return job.op->info().takes_hidden(); });
  if (chosen != nullptr && plan.settings.context == ContextKind::none && !has_products)
    plan.notices.push_back(chosen->origin + " has no effect without --context mlp or a linear_ op");
  if (chosen != nullptr || plan.settings.context == ContextKind::none) return;
  for (const Options& sweep : request.sweeps) {
    const Given* own = sweep.find("hidden");
    if (own == nullptr) continue;
    if (chosen != nullptr && chosen->single() != own->single()) {
      own->fail(fmt::format(
          "the models have the hidden sizes {} and {}; run them apart, or choose one with --hidden",
          chosen->single(), own->single()));
    }
    chosen = own;
    plan.settings.hidden = own->integer(own->single(), 1, kMostHidden);
  }
}

// The jobs are dealt round-robin, so that the large cases spread over all shards.
Shard keep_shard(const Given& given, std::vector<Job>& jobs) {
  const std::vector<std::string> parts = split(given.single(), '/');
  if (parts.size() != 2) given.fail(fmt::format("'{}' is not K/N, such as 2/4", shortened(given.single())));
  const auto count = static_cast<int>(given.integer(parts[1], 1, kMaxShards));
  Shard shard{static_cast<int>(given.integer(parts[0], 1, count)), count};
  std::string whole;
  std::vector<Job> kept;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    whole += jobs[i].id();
    if (jobs[i].point.calls > 0) whole += fmt::format("*{}", jobs[i].point.calls);
    for (const ProviderSpec& provider : jobs[i].providers) whole += "," + provider.label;
    if (static_cast<int>(i) % count == shard.index - 1) kept.push_back(std::move(jobs[i]));
  }
  shard.sweep = digest_of(whole);
  jobs = std::move(kept);
  return shard;
}

}  // namespace

Settings read_settings(const Options& run, DeviceKind device, bool timed) {
  Settings settings{.timed = timed, .full_check = !timed, .spacer = run.is_true("spacer")};
  const auto choice = [](const Given& given, const std::string& kind, const std::vector<std::string>& valid) {
    if (std::ranges::count(valid, canonical_name(given.single())) == 0)
      given.fail(unknown_name_message(kind, given.single(), valid));
    return canonical_name(given.single());
  };
  constexpr std::int64_t kMostLaunches = 1'000'000'000;
  if (const Given* given = run.find("timer"))
    settings.timer = given->named<Timer>("timer", choice(*given, "timer", {"graph", "events", "cupti"}));
  if (const Given* given = run.find("cache"))
    settings.cache = given->named<CacheMode>("cache mode", given->single());
  if (const Given* given = run.find("accuracy"))
    settings.accuracy =
        given->named<Grade>("grade", choice(*given, "grade", {"strict", "standard", "loose"}));
  if (const Given* given = run.find("check")) {
    const std::string check = choice(*given, "check", {"full", "quick", "given"});
    settings.varied_inputs = check != "given";
    settings.full_check = check == "full" || (!timed && settings.varied_inputs);
  }
  settings.huge_check = settings.all_properties = settings.full_check;
  if (const Given* given = run.find("require")) {
    std::set<Property> required;
    for (const std::string& name : given->entries())
      required.insert(given->named<Property>("property", name));
    settings.required = {required.begin(), required.end()};
  }
  settings.sanitize = !timed && run.is_true("sanitize");
  const auto tolerance = [&](const char* name) {
    const Given* given = run.find(name);
    return given != nullptr ? given->number(given->single(), 0, 1e30) : 0;
  };
  if (run.find("rtol") != nullptr || run.find("atol") != nullptr)
    settings.tolerance = {tolerance("rtol"), tolerance("atol")};
  if (const Given* given = run.find("probe")) {
    const std::vector<std::string> names = names_in(all_probes(), &Probe::name);
    for (const std::string& name : given->entries())
      settings.probes.push_back(choice({{name}, given->origin}, "probe", names));
  }
  if (const Given* given = run.find("seed")) settings.seed = given->integer(given->single(), 0, INT64_MAX);
  if (const Given* given = run.find("warmup"))
    settings.warmup = given->integer(given->single(), 0, kMostLaunches);
  if (const Given* given = run.find("iters"))
    settings.iters = given->integer(given->single(), 1, kMostLaunches);
  if (const Given* given = run.find("budget"))
    settings.budget_ms = given->number(given->single(), 0.001, 1e7);
  if (const Given* given = run.find("timeout"))
    settings.timeout_s = given->number(given->single(), 0.01, 1e6);
  settings.explain = timed && run.is_true("explain");
  if (timed) read_context(run, device, settings);
  if (device == DeviceKind::host) settings.timer = Timer::clock;
  return settings;
}

Plan plan_run(const Request& request, Catalogue& catalogue, DeviceKind device, bool timed,
              const FindProvider& find_provider) {
  Plan plan{.settings = read_settings(request.run, device, timed), .notices = request.notices};
  add_jobs(request, catalogue, device, find_provider, plan);
  settle_hidden_size(request, plan);
  if (timed && request.run.is_true("sanitize"))
    plan.notices.push_back(request.run.find("sanitize")->origin +
                           " has no effect: only `gpubench check` has it");
  // Problem files' references and solutions may wait for the GPU or use the default stream, which a graph
  // forbids.
  if (request.run.find("timer") == nullptr && plan.settings.timer == Timer::graph &&
      std::ranges::any_of(plan.jobs, [](const Job& job) { return job.op->info().is_problem_file; }))
    plan.settings.timer = Timer::events;
  plan.settings.baseline = choose_baseline(request.run.find("baseline"), plan.jobs);
  if (const Given* given = request.run.find("shard")) plan.shard = keep_shard(*given, plan.jobs);
  return plan;
}

}  // namespace gpubench

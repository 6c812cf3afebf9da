#include "sweep/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/error.h"
#include "ops/catalogue.h"
#include "sweep/cases.h"
#include "sweep/sizes.h"

namespace gpubench {
namespace {

// A case that several sweeps name runs once, with all their providers.
void add_jobs(const Request& request, DeviceKind device, const FindProvider& find_provider, Sweep& sweep) {
  std::unordered_map<std::string, std::size_t> job_of_case;
  std::set<std::string> left_out;
  std::set<std::string> code;
  for (const Options& options : request.sweeps) {
    const Given& ops = *options.find("op");
    Expansion expansion =
        expand_cases(options, parse_ops(ops), {device, request.lenient || names_all_ops(ops)});
    const ProviderList list = list_providers(options, find_provider);
    left_out.insert(expansion.left_out.begin(), expansion.left_out.end());
    code.insert(list.code_from_spec.begin(), list.code_from_spec.end());
    for (Case& problem : expansion.cases) {
      const auto [at, added] = job_of_case.emplace(case_id(problem), sweep.jobs.size());
      if (added) sweep.jobs.push_back({std::move(problem)});
      for (const ProviderSpec& provider : list.providers)
        add_provider(sweep.jobs[at->second].providers, provider);
    }
    if (std::ssize(sweep.jobs) > kMaxCases)
      throw UsageError(fmt::format("the sweeps are over the limit of {} cases together", kMaxCases));
  }
  if (sweep.jobs.empty())
    throw UsageError(
        fmt::format("no op has what was asked for, such as {}; see `gpubench list ops`", *left_out.begin()));
  if (!left_out.empty())
    sweep.notices.push_back(fmt::format("left out {} combinations that do not exist, such as {}",
                                        left_out.size(), *left_out.begin()));
  if (!code.empty())
    sweep.notices.push_back("the spec runs this code: " + printable(join({code.begin(), code.end()}, ", ")));
}

std::string choose_baseline(const Given* given, const std::vector<Job>& jobs) {
  std::vector<ProviderSpec> providers;
  for (const Job& job : jobs) {
    for (const ProviderSpec& provider : job.providers) {
      if (std::ranges::count(providers, provider.label, &ProviderSpec::label) == 0)
        providers.push_back(provider);
    }
  }
  std::string wanted = given != nullptr ? given->single() : "naive";
  if (std::ranges::count(providers, wanted, &ProviderSpec::label) > 0) return wanted;
  std::vector<std::string> labels;
  for (const ProviderSpec& provider : providers) {
    for (const std::string& name : {provider.label, provider.tuned_from, provider.source}) {
      if (canonical_name(name) == canonical_name(wanted)) return provider.label;
    }
    labels.push_back(provider.label);
  }
  if (given != nullptr) given->fail(unknown_name_message("provider among --providers", wanted, labels));
  return labels.front();
}

// Dealt like cards, so that each part gets its share of the large cases.
Shard keep_shard(const Given& given, std::vector<Job>& jobs) {
  const std::vector<std::string> parts = split(given.single(), '/');
  if (parts.size() != 2) given.fail(fmt::format("'{}' is not K/N, such as 2/4", shortened(given.single())));
  const auto count = static_cast<int>(given.integer(parts[1], 1, kMaxShards));
  Shard shard{static_cast<int>(given.integer(parts[0], 1, count)), count};
  std::string whole;
  std::vector<Job> kept;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    whole += case_id(jobs[i].problem);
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
  if (const Given* given = run.find("check"))
    settings.full_check = choice(*given, "check", {"full", "quick"}) == "full" || !timed;
  if (const Given* given = run.find("seed")) settings.seed = given->integer(given->single(), 0, INT64_MAX);
  if (const Given* given = run.find("warmup"))
    settings.warmup = given->integer(given->single(), 0, kMostLaunches);
  if (const Given* given = run.find("iters"))
    settings.iters = given->integer(given->single(), 1, kMostLaunches);
  if (const Given* given = run.find("budget"))
    settings.budget_ms = given->number(given->single(), 0.001, 1e7);
  if (const Given* given = run.find("timeout"))
    settings.timeout_s = given->number(given->single(), 0.01, 1e6);
  if (device == DeviceKind::host) settings.timer = Timer::clock;
  return settings;
}

Sweep plan_sweep(const Request& request, DeviceKind device, bool timed, const FindProvider& find_provider) {
  Sweep sweep{.settings = read_settings(request.run, device, timed), .notices = request.notices};
  add_jobs(request, device, find_provider, sweep);
  sweep.settings.baseline = choose_baseline(request.run.find("baseline"), sweep.jobs);
  if (const Given* given = request.run.find("shard")) sweep.shard = keep_shard(*given, sweep.jobs);
  return sweep;
}

}  // namespace gpubench

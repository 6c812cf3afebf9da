#include "results/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace gpubench {
namespace {

// Two runs of one kernel on one card differ by about this, however tight each run's own interval is.
constexpr double kLeastRunSpread = 0.003;

struct Pair {
  std::vector<const Row*> old_rows;  // the right ones
  const Row* old_failure = nullptr;
  const Row* new_row = nullptr;
  bool same_checks = true;  // a grade earned on the hard inputs says nothing of one earned without them
  bool redefined = false;

  std::vector<const Timing*> old_timings() const {
    std::vector<const Timing*> timings;
    for (const Row* row : old_rows) {
      if (row->timing) timings.push_back(&*row->timing);
    }
    return timings;
  }
};

// The z that noise exceeds in either direction with this probability.
double normal_bound(double probability) {
  double low = 0;
  double high = 10;
  for (int step = 0; step < 40; ++step) {
    const double middle = (low + high) / 2;
    (std::erfc(middle / std::sqrt(2.0)) > probability ? low : high) = middle;
  }
  return high;
}

// The standard error of the logarithm of a median.
double log_error(const Timing& timing) {
  return std::abs(std::log(timing.latency_us.ci_high / timing.latency_us.ci_low)) / (2 * 1.96);
}

double deviation_of(const std::vector<double>& values) {
  if (values.size() < 2) return 0;
  double mean = 0;
  double squares = 0;
  for (const double value : values) mean += value / static_cast<double>(values.size());
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / static_cast<double>(values.size() - 1));
}

auto checks_of(const Settings& settings) {
  return std::tie(settings.full_check, settings.varied_inputs, settings.tolerance);
}

bool is_throttled(const Row* row) {
  return row->device_state && !row->device_state->throttle_reasons.empty();
}

class Comparer {
 public:
  Comparer(const std::vector<Results>& old_runs, const Results& new_run, const CompareRules& rules)
      : result_{rules}, tolerated_(std::log1p(rules.threshold)) {
    for (const Results& old_run : old_runs) {
      for (const auto& [obstacle, text] : differences_of_method(old_run, new_run))
        times_compare_ = !obstruct(obstacle, text) && times_compare_;
      if (!old_run.complete) obstruct(Obstacle::incomplete, "an old run is incomplete");
      std::set<std::string> redefined = redefined_ops(old_run, new_run);
      std::erase_if(redefined, [&](const std::string& op) {
        return !obstruct(Obstacle::op,
                         fmt::format("the definition of {} differs between the runs", shortened(op)));
      });
      for (const Row& row : old_run.rows) {
        Pair& pair = pair_of(row);
        row.status == Status::ok ? pair.old_rows.push_back(&row) : static_cast<void>(pair.old_failure = &row);
        pair.same_checks = pair.same_checks && checks_of(old_run.settings) == checks_of(new_run.settings);
        pair.redefined = pair.redefined || redefined.contains(row.problem.op);
      }
    }
    if (!new_run.complete) obstruct(Obstacle::incomplete, "the new run is incomplete");
    for (const Row& row : new_run.rows) pair_of(row).new_row = &row;
    survey(new_run.device.id.kind);
  }

  Comparison judge() && {
    std::map<Outcome, int> counts;
    for (const auto& [id, pair] : pairs_)
      ++counts[result_.changes.emplace_back(judge_pair(id, pair)).outcome];
    if (counts[Outcome::missing] > 0)
      obstruct(Obstacle::missing,
               fmt::format("the new run did not measure {} of the old rows", counts[Outcome::missing]));
    if (counts[Outcome::noisy] > 0)
      obstruct(Obstacle::noisy, fmt::format("{} of the rows are too noisy to judge", counts[Outcome::noisy]));
    if (std::ranges::none_of(pairs_, [](const auto& entry) { return !entry.second.old_rows.empty(); }))
      obstruct(Obstacle::missing, "the old runs have no right row");
    std::ranges::stable_sort(result_.changes, {}, [](const Change& change) {
      return std::pair(change.outcome, change.times && change.outcome != Outcome::unchanged
                                           ? -std::abs(change.times->change)
                                           : 0);
    });
    const bool regressed = !result_.changes.empty() && is_regression(result_.changes.front().outcome);
    result_.verdict = regressed                   ? CompareVerdict::regression
                      : result_.obstacles.empty() ? CompareVerdict::pass
                                                  : CompareVerdict::cannot_judge;
    return std::move(result_);
  }

 private:
  // Returns false if the user allows it.
  bool obstruct(Obstacle obstacle, const std::string& text) {
    if (result_.rules.allowed.contains(obstacle)) return false;
    const std::string line = fmt::format("{} (--allow {})", text, name_of(obstacle));
    if (std::ranges::count(result_.obstacles, line) == 0) result_.obstacles.push_back(line);
    return true;
  }

  Pair& pair_of(const Row& row) {
    const auto [at, added] = index_.emplace(row.id(), pairs_.size());
    if (added) pairs_.emplace_back(at->first, Pair{});
    return pairs_[at->second].second;
  }

  double log_cost(const Timing& timing) const {
    return std::log(timing.latency_us.median / (result_.rules.by_limit ? timing.limit_us : 1));
  }

  std::vector<double> old_costs(const Pair& pair) const {
    std::vector<double> costs;
    for (const Timing* timing : pair.old_timings()) costs.push_back(log_cost(*timing));
    return costs;
  }

  // What the rows say together: how far runs spread, and whether the card itself was slower.
  void survey(DeviceKind device) {
    std::vector<double> spreads;
    std::vector<double> limit_changes;
    for (const auto& [id, pair] : pairs_) {
      if (pair.old_timings().empty() || pair.new_row == nullptr || !pair.new_row->timing) continue;
      spreads.push_back(deviation_of(old_costs(pair)));
      limit_changes.push_back(std::log(pair.new_row->timing->limit_us / pair.old_timings().back()->limit_us));
    }
    if (spreads.empty()) return;
    z_ = normal_bound(0.05 / static_cast<double>(spreads.size()));
    typical_spread_ = std::max(median_of(spreads), kLeastRunSpread);
    card_slowed_ =
        device == DeviceKind::cuda && !result_.rules.by_limit && median_of(limit_changes) > tolerated_;
  }

  Change judge_pair(const std::string& id, const Pair& pair) const {
    const Row* now = pair.new_row;
    const std::string state = now == nullptr
                                  ? "the new run lacks it"
                                  : name_of(now->status) + (now->message.empty() ? "" : ": " + now->message);
    if (pair.redefined) return {id, Outcome::not_compared, "its op is defined differently"};
    if (pair.old_rows.empty()) {
      const bool right = now != nullptr && now->status == Status::ok;
      if (pair.old_failure == nullptr) return {id, Outcome::added, right ? "" : state};
      return right ? Change{id, Outcome::fixed, "it was " + name_of(pair.old_failure->status)}
                   : Change{id, Outcome::not_compared, "it was not right before either"};
    }
    if (now == nullptr || now->status == Status::skipped || now->status == Status::unsupported)
      return {id, Outcome::missing, state};
    if (now->status != Status::ok) return {id, Outcome::broken, state};

    Change change{id};
    if (!pair.old_timings().empty())
      change = now->timing ? judge_times(id, pair, *now->timing)
                           : Change{id, Outcome::missing, "it was not timed"};
    Grade old_grade = Grade::strict;
    for (const Row* row : pair.old_rows)
      old_grade = std::max(old_grade, row->accuracy ? row->accuracy->grade : Grade::wrong);
    if (pair.same_checks && now->accuracy && now->accuracy->grade > old_grade) {
      change.outcome = Outcome::less_accurate;
      change.reason = fmt::format("it was {} and is {}", name_of(old_grade), name_of(now->accuracy->grade));
    }
    return change;
  }

  Change judge_times(const std::string& id, const Pair& pair, const Timing& now) const {
    const std::vector<const Timing*> before = pair.old_timings();
    const std::vector<double> costs = old_costs(pair);
    std::vector<double> old_us;
    std::vector<double> old_errors;
    for (const Timing* timing : before) {
      old_us.push_back(timing->latency_us.median);
      old_errors.push_back(log_error(*timing));
    }
    // A few old runs can agree on one row by chance, so no row's spread is taken below the typical one.
    const double spread = std::max(deviation_of(costs), typical_spread_);
    const auto runs = static_cast<double>(costs.size());
    const double margin = z_ * std::sqrt(std::pow(log_error(now), 2) + spread * spread +
                                         (std::pow(median_of(old_errors), 2) + spread * spread) / runs);
    const double shift = log_cost(now) - median_of(costs);
    const auto as_change = [](double log_ratio) { return std::expm1(std::min(log_ratio, 100.0)); };
    Change change{id, Outcome::unchanged, "",
                  TimeChange{median_of(old_us), now.latency_us.median, as_change(shift),
                             as_change(shift - margin), as_change(shift + margin)}};

    const bool same_measurement = shift == 0 && now.samples_us == before.back()->samples_us;
    if (!times_compare_) {
      change.outcome = Outcome::not_compared;
    } else if (shift - margin > tolerated_) {
      change.reason = disturbance(pair, shift - margin - std::log(now.limit_us / before.back()->limit_us));
      change.outcome = change.reason.empty() ? Outcome::slower : Outcome::noisy;
    } else if (shift + margin < -tolerated_) {
      change.outcome = Outcome::faster;
    } else if (shift + margin > tolerated_ && margin > std::max(tolerated_, kWidestUsefulMargin) &&
               !same_measurement) {
      change.outcome = Outcome::noisy;
      change.reason = "its interval is wider than the threshold; raise --budget";
    }
    return change;
  }

  // What else explains a slowdown, if anything.
  std::string disturbance(const Pair& pair, double beyond_limit) const {
    const Row* now = pair.new_row;
    if (now->device_state && now->device_state->other_processes > 0) return "another process was on the card";
    if (is_throttled(now) && std::ranges::none_of(pair.old_rows, is_throttled))
      return "the card was throttled";
    return card_slowed_ && beyond_limit <= tolerated_
               ? "the limit kernel slowed too, so the card did; see --normalize limit"
               : "";
  }

  static constexpr double kWidestUsefulMargin =
      0.02;  // so that a tiny threshold does not make every row noisy

  Comparison result_;
  double tolerated_;
  std::vector<std::pair<std::string, Pair>> pairs_;
  std::unordered_map<std::string, std::size_t> index_;
  bool times_compare_ = true;
  double z_ = 0;
  double typical_spread_ = 0;
  bool card_slowed_ = false;
};

}  // namespace

std::vector<std::pair<Obstacle, std::string>> differences_of_method(const Results& one,
                                                                    const Results& other) {
  std::vector<std::pair<Obstacle, std::string>> differences;
  const auto check = [&](Obstacle obstacle, const char* what, const auto& read) {
    if (read(one) != read(other))
      differences.emplace_back(
          obstacle, fmt::format("the {} is {} in one run and {} in another", what, read(one), read(other)));
  };
  check(Obstacle::device, "device",
        [](const Results& run) { return run.device.name + " (" + name_of(run.device.id.kind) + ")"; });
  check(Obstacle::timer, "timer", [](const Results& run) {
    return name_of(run.settings.timer) + (run.settings.spacer ? " with a spacer" : "");
  });
  check(Obstacle::cache, "cache mode", [](const Results& run) { return name_of(run.settings.cache); });
  return differences;
}

std::set<std::string> redefined_ops(const Results& one, const Results& other) {
  std::unordered_map<std::string, std::string> digests;
  for (const Row& row : one.rows) digests.emplace(row.problem.op, row.problem.op_digest);
  std::set<std::string> redefined;
  for (const Row& row : other.rows) {
    const auto found = digests.find(row.problem.op);
    if (found != digests.end() && found->second != row.problem.op_digest) redefined.insert(row.problem.op);
  }
  return redefined;
}

Comparison compare_runs(const std::vector<Results>& old_runs, const Results& new_run,
                        const CompareRules& rules) {
  return Comparer(old_runs, new_run, rules).judge();
}

}  // namespace gpubench

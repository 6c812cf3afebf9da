#include "results/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "results/compare_times.h"

namespace gpubench {
namespace {

// One row in all the runs. Each old run adds only what can be compared, so an odd run hides nothing.
struct Pair {
  std::string id;
  TimedRow timed;
  const Row* old_failure = nullptr;
  bool was_right = false;
  bool was_timed = false;
  bool redefined = false;
  std::map<Checks, std::vector<Grade>> old_grades;

  bool is_timed() const { return timed.now != nullptr && timed.now->timing && !timed.before.empty(); }
};

bool has_failed(const Row* row) { return row != nullptr && is_failure(row->status); }

// The grade that most of them reach.
Grade usual_grade(std::vector<Grade> grades) {
  std::ranges::sort(grades);
  return grades[grades.size() / 2];
}

class Comparer {
 public:
  Comparer(const std::vector<Results>& old_runs, const Results& new_run, const CompareRules& rules)
      : result_{rules}, new_run_(new_run) {
    std::vector<const Results*> in_order;
    in_order.reserve(old_runs.size());
    for (const Results& old_run : old_runs) in_order.push_back(&old_run);
    std::ranges::stable_sort(in_order, {}, &Results::started);
    for (const Results* old_run : in_order) add_old_run(*old_run);
    if (!new_run.complete) obstruct(Obstacle::incomplete, "the new run is incomplete");
    for (const Row& row : new_run.rows) pair_of(row).timed.now = &row;
    result_.new_commit = new_run.ci_commit;
    if (new_run.settings.context != ContextKind::none) result_.context = new_run.settings.context_name();
  }

  Comparison judge() && {
    std::vector<TimedRow> timed;
    for (const Pair& pair : pairs_) {
      if (pair.is_timed()) timed.push_back(pair.timed);
    }
    const TimeJudge times(timed, new_run_.device.id.kind, result_.rules);
    for (const Pair& pair : pairs_) result_.changes.push_back(judge_pair(pair, times));
    obstruct_rows(Outcome::missing, Obstacle::missing, "has", "have", "nothing to be compared with");
    obstruct_rows(Outcome::noisy, Obstacle::noisy, "is", "are", "too noisy to judge");
    if (timed.empty()) require_something_compared();

    std::ranges::stable_sort(result_.changes, {}, [](const Change& change) {
      const double size = change.times ? change.times->change : 0;
      return std::pair(change.outcome, change.outcome == Outcome::faster ? size : -size);
    });
    const bool regressed = !result_.changes.empty() && is_regression(result_.changes.front().outcome);
    result_.verdict = regressed                   ? CompareVerdict::regression
                      : result_.obstacles.empty() ? CompareVerdict::pass
                                                  : CompareVerdict::cannot_judge;
    return std::move(result_);
  }

 private:
  void add_old_run(const Results& run) {
    bool times_compare = true;
    for (const auto& [obstacle, text] : differences_of_method(run, new_run_))
      times_compare = !obstruct(obstacle, text) && times_compare;
    if (!run.complete) obstruct(Obstacle::incomplete, "an old run is incomplete");
    std::set<std::string> redefined = redefined_ops(run, new_run_);
    std::erase_if(redefined, [&](const std::string& op) {
      return !obstruct(Obstacle::op,
                       fmt::format("the definition of {} differs between the runs", shortened(op)));
    });
    refused_a_run_ = refused_a_run_ || !times_compare || !redefined.empty();
    result_.old_commits.push_back(run.ci_commit);
    for (const Row& row : run.rows) {
      Pair& pair = pair_of(row);
      if (row.status != Status::ok) {
        if (!has_failed(pair.old_failure)) pair.old_failure = &row;
      } else if (redefined.contains(row.problem.op)) {
        pair.redefined = true;
      } else {
        pair.was_right = true;
        pair.was_timed = pair.was_timed || row.timing;
        if (row.timing && times_compare) pair.timed.before.push_back(&row);
        if (row.accuracy) pair.old_grades[checks_of(run.settings)].push_back(row.accuracy->grade);
      }
    }
  }

  // Returns false if the user allows it.
  bool obstruct(Obstacle obstacle, const std::string& text) {
    if (result_.rules.allowed.contains(obstacle)) return false;
    const std::string line = fmt::format("{} (--allow {})", text, name_of(obstacle));
    if (std::ranges::count(result_.obstacles, line) == 0) result_.obstacles.push_back(line);
    return true;
  }

  void obstruct_rows(Outcome outcome, Obstacle obstacle, const char* singular, const char* plural,
                     const char* fault) {
    const auto first = std::ranges::find(result_.changes, outcome, &Change::outcome);
    if (first == result_.changes.end()) return;
    const auto count = std::ranges::count(result_.changes, outcome, &Change::outcome);
    obstruct(obstacle,
             fmt::format("{} of the rows {} {}, such as {}: {}", count, count == 1 ? singular : plural, fault,
                         shortened(first->id), shortened(first->reason, 120)));
  }

  // No flag allows this. Two runs of `gpubench check` have only their grades to compare.
  void require_something_compared() {
    const auto has_times = [](const Pair& pair) {
      return pair.was_timed || (pair.timed.now != nullptr && pair.timed.now->timing);
    };
    const auto is_shared = [](const Pair& pair) {
      return pair.was_right && pair.timed.now != nullptr &&
             (pair.timed.now->status == Status::ok || has_failed(pair.timed.now));
    };
    if (refused_a_run_) return;
    if (std::ranges::none_of(pairs_, is_shared)) {
      result_.obstacles.emplace_back("nothing was compared: the runs have no measured row in common");
    } else if (std::ranges::any_of(pairs_, has_times)) {
      result_.obstacles.emplace_back(
          "nothing was compared: no row has a time in both the old runs and the new");
    }
  }

  Pair& pair_of(const Row& row) {
    const auto [at, added] = index_.emplace(row.id(), pairs_.size());
    if (added) pairs_.push_back({at->first});
    return pairs_[at->second];
  }

  Change judge_pair(const Pair& pair, const TimeJudge& times) const {
    const std::string& id = pair.id;
    const Row* now = pair.timed.now;
    const std::string state = now == nullptr
                                  ? "the new run lacks it"
                                  : name_of(now->status) + (now->message.empty() ? "" : ": " + now->message);
    const bool right = now != nullptr && now->status == Status::ok;
    if (has_failed(now) && (pair.was_right || !has_failed(pair.old_failure)))
      return {id, Outcome::broken, state};
    if (!pair.was_right) {
      if (pair.redefined) return {id, Outcome::not_compared, "its op is defined differently"};
      if (pair.old_failure == nullptr) return {id, Outcome::added, right ? "" : state};
      return right ? Change{id, Outcome::fixed, "it was " + name_of(pair.old_failure->status)}
                   : Change{id, Outcome::not_compared, "it was not right before either"};
    }
    if (!right) return {id, Outcome::missing, state};

    Change change{id};
    if (pair.is_timed()) {
      change = times.judge(pair.timed);
    } else if (pair.was_timed && now->timing) {
      change = {id, Outcome::not_compared, "it was timed in another way"};
    } else if (pair.was_timed || now->timing) {
      change = {id, Outcome::missing, now->timing ? "no old run timed it" : "it was not timed"};
    }
    if (now->accuracy) judge_grade(pair, now->accuracy->grade, change);
    return change;
  }

  // A grade that was earned on the same checks must be kept, and so must one from harder checks.
  void judge_grade(const Pair& pair, Grade grade, Change& change) const {
    const Checks checks = checks_of(new_run_.settings);
    for (const auto& [old_checks, grades] : pair.old_grades) {
      const Grade old_grade = usual_grade(grades);
      if (grade <= old_grade || (old_checks != checks && pair.old_grades.contains(checks))) continue;
      const std::string loss = fmt::format("it was {} and is {}", name_of(old_grade), name_of(grade));
      if (old_checks.covers(checks)) {
        change = {change.id, Outcome::less_accurate, loss, change.times};
      } else if (!is_regression(change.outcome)) {
        change = {change.id, Outcome::missing, loss + ", but no old run had the same checks", change.times};
      }
    }
  }

  Comparison result_;
  const Results& new_run_;
  std::vector<Pair> pairs_;
  std::unordered_map<std::string, std::size_t> index_;
  bool refused_a_run_ = false;
};

}  // namespace

Checks checks_of(const Settings& settings) {
  const Tolerance tolerance = settings.tolerance.value_or(Tolerance{-1, -1});
  return {settings.full_check, settings.varied_inputs, tolerance.relative, tolerance.absolute};
}

bool Checks::covers(const Checks& other) const {
  return (hard || !other.hard) && (varied || !other.varied) && rtol == other.rtol && atol == other.atol;
}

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
  check(Obstacle::context, "context", [](const Results& run) { return run.settings.context_name(); });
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

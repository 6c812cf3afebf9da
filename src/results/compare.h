#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "results/result.h"

namespace gpubench {

// What would stop the gate from judging, unless the user allows it.
enum class Obstacle { missing, noisy, incomplete, device, timer, cache, op, context };
constexpr auto names_of(Obstacle /*obstacle*/) {
  return name_list("missing", "noisy", "incomplete", "device", "timer", "cache", "op", "context");
}

struct CompareRules {
  double threshold = 0.05;
  bool by_limit = false;  // compare shares of the limit in place of times
  std::set<Obstacle> allowed;
};

// In the order in which they are listed.
enum class Outcome {
  broken,
  less_accurate,
  slower,
  missing,
  noisy,
  not_compared,
  faster,
  fixed,
  added,
  unchanged
};
constexpr auto names_of(Outcome /*outcome*/) {
  return name_list("broken", "less_accurate", "slower", "missing", "noisy", "not_compared", "faster", "fixed",
                   "added", "unchanged");
}
constexpr bool is_regression(Outcome outcome) { return outcome <= Outcome::slower; }

// A change of 0.1 is 10% more time. The intervals of all rows hold together with 95% confidence.
struct TimeChange {
  double old_us = 0;
  double new_us = 0;
  double change = 0;
  double low = 0;
  double high = 0;
};

struct Change {
  std::string id;
  Outcome outcome = Outcome::unchanged;
  std::string reason;
  std::optional<TimeChange> times;
};

enum class CompareVerdict { pass, regression, cannot_judge };
constexpr auto names_of(CompareVerdict /*verdict*/) {
  return name_list("pass", "regression", "cannot_judge");
}

struct Comparison {
  CompareRules rules;
  CompareVerdict verdict = CompareVerdict::pass;
  std::vector<std::string> obstacles;    // each with the flag that allows it
  std::vector<Change> changes;           // regressions first, the largest first
  std::vector<std::string> old_commits;  // of each run, the oldest first; empty where none was recorded
  std::string new_commit;
  std::string context;  // of the new run; empty if it has none
};

// What a grade was earned on.
struct Checks {
  bool hard = false;
  bool varied = false;
  double rtol = -1;  // the user's own, if not negative
  double atol = -1;
  auto operator<=>(const Checks&) const = default;  // NOLINT(modernize-use-nullptr): it sees `!= 0` in here

  bool covers(const Checks& other) const;  // they are at least as hard
};
Checks checks_of(const Settings& settings);

constexpr bool is_failure(Status status) {
  return status == Status::wrong || status == Status::error || status == Status::timeout;
}

Comparison compare_runs(const std::vector<Results>& old_runs, const Results& new_run,
                        const CompareRules& rules);

// How two runs differ in what makes their times comparable: "the cache mode is cold in one and warm in
// another".
std::vector<std::pair<Obstacle, std::string>> differences_of_method(const Results& one, const Results& other);

// The ops of both runs whose definitions differ.
std::set<std::string> redefined_ops(const Results& one, const Results& other);

}  // namespace gpubench

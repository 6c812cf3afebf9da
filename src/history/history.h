#pragma once

// Saved runs in their order, and each row through them.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "results/compare.h"
#include "results/near_zero.h"

namespace gpubench {

struct Run {
  std::string path;
  double time = 0;  // `started`, in seconds
  Results header;
  int method = 0;  // runs whose times can be compared have the same number
};

// One row's time in one run. The figures are logarithms of microseconds, so a difference is a ratio.
struct Point {
  int run = 0;
  float time = 0;
  float low = 0;
  float high = 0;
  float limit = 0;
  bool disturbed = false;
  bool too_few_samples = false;
  bool in_context = false;

  // An added time that is within the noise of zero counts as that noise, or its ratios would be wild.
  double floored(double figure) const {
    return in_context ? std::max(figure, std::log(kContextNoiseUs)) : figure;
  }
  // The standard error of `time`.
  double error() const { return std::abs(floored(high) - floored(low)) / (2 * 1.96); }
};

// The times of one id, under one method and one definition of its op.
struct Series {
  std::string id;
  int method = 0;
  std::vector<Point> points;  // at least one
};

struct Mark {
  int run = 0;
  Status status = Status::ok;
  std::optional<Grade> grade;
};

// Whether one id was right in each run that has it.
struct Record {
  std::string id;
  std::vector<Mark> marks;
};

struct SkippedFile {
  std::string path;
  std::string cause;  // starts with the path
  bool is_run = true;
};

struct History {
  std::vector<Run> runs;  // at least one, the oldest first
  std::vector<Series> series;
  std::vector<Record> records;
  std::vector<SkippedFile> skipped;
};

// `operands` are files and folders. What is `allowed` does not start a new series.
// Throws UsageError if there is no run, or if the newest file is damaged.
History read_history(const std::vector<std::string>& operands, const std::set<Obstacle>& allowed);

// "3f9a1c2e7b4d", or the run's time if it records no commit.
std::string run_name(const Run& run);

// The last run of the commit, which may be abbreviated, or the run that started at that time.
// Throws UsageError if no run or several commits match.
int run_of_commit(const History& history, const std::string& commit);

}  // namespace gpubench

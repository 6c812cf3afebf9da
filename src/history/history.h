#pragma once

// Saved runs in their order, and each row through them.

#include <cmath>
#include <string>
#include <vector>

#include "results/compare.h"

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

  double error() const { return std::abs(high - low) / (2 * 1.96); }  // the standard error of `time`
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

// The last run of the commit, which may be abbreviated. Throws UsageError if no run or several commits match.
int run_of_commit(const History& history, const std::string& commit);

}  // namespace gpubench

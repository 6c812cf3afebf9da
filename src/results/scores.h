#pragma once

#include <string>
#include <vector>

#include "results/result.h"

namespace gpubench {

// How many of a run's problems one provider solved. Here a problem is a user's op, with all its cases.
struct Score {
  std::string provider;
  int problems = 0;
  int not_run = 0;           // no case failed, but one was skipped or unsupported
  int right = 0;             // on every case
  int right_and_faster = 0;  // in geometric mean, with the verdict `faster` on at least one case
  int inconclusive = 0;      // every case ran and passed, but one proves nothing

  double share(int count) const { return static_cast<double>(count) / problems; }
};

// Empty unless the run has several users' ops.
std::vector<Score> scores_of(const Results& results);

}  // namespace gpubench

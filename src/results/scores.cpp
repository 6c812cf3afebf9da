#include "results/scores.h"

#include <cmath>
#include <map>
#include <set>

namespace gpubench {
namespace {

struct Attempt {
  bool failed = false;
  bool absent = false;
  bool doubtful = false;
  bool any_faster = false;
  double log_speedup = 0;

  void add(const Row& row) {
    if (row.status == Status::skipped || row.status == Status::unsupported) {
      absent = true;
    } else if (row.status != Status::ok) {
      failed = true;
    } else if (!row.doubt().empty()) {
      doubtful = true;
    } else if (row.speedup) {
      any_faster = any_faster || row.speedup->verdict == Verdict::faster;
      log_speedup += std::log(row.speedup->value);
    }
  }
};

}  // namespace

std::vector<Score> scores_of(const Results& results) {
  std::vector<Score> scores;
  std::set<std::string> problems;
  std::map<std::string, std::map<std::string, Attempt>> attempts;  // by provider, then by problem
  for (const Row& row : results.rows) {
    if (row.problem.op_digest.empty()) continue;
    if (!attempts.contains(row.provider)) scores.push_back({row.provider});
    problems.insert(row.problem.op);
    attempts[row.provider][row.problem.op].add(row);
  }
  if (problems.size() < 2) return {};
  for (Score& score : scores) {
    for (const auto& [problem, attempt] : attempts[score.provider]) {
      ++score.problems;
      if (attempt.failed) continue;
      ++(attempt.absent ? score.not_run : attempt.doubtful ? score.inconclusive : score.right);
      if (attempt.absent || attempt.doubtful) continue;
      if (attempt.any_faster && attempt.log_speedup > 0) ++score.right_and_faster;
    }
  }
  return scores;
}

}  // namespace gpubench

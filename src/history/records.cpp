// Rows that are no longer right, or no longer as accurate.

#include <fmt/core.h>

#include <algorithm>

#include "history/stages.h"

namespace gpubench {
namespace {

// A row that has failed since the history began is no regression.
void judge_status(const History& history, const Record& record, Findings& findings) {
  const std::vector<Mark>& marks = record.marks;
  int first = marks.back().run;
  int previous = -1;
  for (auto mark = marks.rbegin(); mark != marks.rend() && previous < 0; ++mark) {
    if (mark->status == Status::ok) previous = mark->run;
    if (is_failure(mark->status)) first = mark->run;
  }
  const Results& began = history.runs[first].header;
  const bool in_first_run =
      previous < 0 && began.shard && began.ci_commit == history.runs[0].header.ci_commit;
  if (first <= findings.rules.accepted_run || in_first_run) return;
  findings.failures.push_back(
      {record.id, Outcome::broken, "its status is " + name_of(marks.back().status), first, previous});
}

// A grade is held once two runs in a row have earned it, or the first run has.
void judge_grade(const History& history, const Record& record, Findings& findings) {
  const auto checks = [&](const Mark& mark) { return checks_of(history.runs[mark.run].header.settings); };
  const Mark& now = record.marks.back();
  Grade held = Grade::wrong;
  Grade previous = Grade::strict;
  Failure failure{record.id, Outcome::less_accurate};
  for (const Mark& mark : record.marks) {
    const bool counts = mark.run >= findings.rules.accepted_run && mark.status == Status::ok;
    if (!counts || !mark.grade || !checks(mark).covers(checks(now))) continue;
    held = std::min(held, std::max(previous, *mark.grade));
    previous = *mark.grade;
    if (*mark.grade <= held) {
      failure.previous_run = mark.run;
    } else if (failure.first_run <= failure.previous_run) {
      failure.first_run = mark.run;
    }
  }
  if (previous <= held || !now.grade) return;
  failure.reason = fmt::format("it was {} and is {}", name_of(held), name_of(previous));
  findings.failures.push_back(std::move(failure));
}

}  // namespace

void judge_records(const History& history, Findings& findings) {
  std::vector<std::string> gone;
  for (const Record& record : history.records) {
    const Mark& last = record.marks.back();
    const bool current = is_current(history, last.run);
    if (current && is_failure(last.status)) judge_status(history, record, findings);
    if (current && last.status == Status::ok) judge_grade(history, record, findings);
    const auto was_right_before_last = [&](const Mark& mark) {
      return mark.run + 2 == std::ssize(history.runs) && mark.status == Status::ok;
    };
    const bool measured = current && (last.status == Status::ok || is_failure(last.status));
    if (!measured && std::ranges::any_of(record.marks, was_right_before_last)) gone.push_back(record.id);
  }
  if (!gone.empty()) {
    findings.notices.push_back(fmt::format("the last run did not measure {} of the run before it, such as {}",
                                           counted(gone.size(), "row"), shortened(gone[0])));
  }
}

}  // namespace gpubench

#include "report/comparison_page.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/results_page.h"

namespace gpubench {
namespace {

std::string verdict_text(const Comparison& comparison) {
  const auto regressions = std::ranges::count_if(comparison.changes, is_regression, &Change::outcome);
  if (comparison.verdict == CompareVerdict::regression)
    return fmt::format("Regression in {} of {} rows", regressions, comparison.changes.size());
  if (comparison.verdict == CompareVerdict::cannot_judge) return "Cannot judge";
  const auto unjudged = std::ranges::count_if(comparison.changes, [](const Change& change) {
    return change.outcome != Outcome::faster && change.outcome != Outcome::unchanged;
  });
  return fmt::format("No regression in {} rows{}", std::ssize(comparison.changes) - unjudged,
                     unjudged > 0 ? fmt::format("; {} more were not judged", unjudged) : "");
}

std::string commits_text(const Comparison& comparison) {
  const std::vector<std::string>& old = comparison.old_commits;
  const auto named = [](const std::string& commit) {
    return commit.empty() ? "no commit recorded" : "commit " + shortened(commit);
  };
  if (old.empty()) return "";
  const std::string since = old.front().empty() ? "" : " since " + named(old.front());
  return fmt::format("New: {}. Old: {}{}.", named(comparison.new_commit), named(old.back()),
                     old.size() == 1 ? "" : fmt::format(" (the last of {} runs{})", old.size(), since));
}

std::vector<Cell> cells_of(const Change& change) {
  const bool better = change.outcome == Outcome::faster || change.outcome == Outcome::fixed;
  const Tone tone = is_regression(change.outcome)          ? Tone::bad
                    : better                               ? Tone::good
                    : change.outcome == Outcome::unchanged ? Tone::faint
                                                           : Tone::plain;
  std::vector<Cell> cells = {{change.id}, {name_of(change.outcome), tone}};
  if (const std::optional<TimeChange>& times = change.times) {
    cells.insert(cells.end(), {{figure(times->old_us), Tone::plain, times->old_us},
                               {figure(times->new_us), Tone::plain, times->new_us},
                               {fmt::format("{:+.1f}%", 100 * times->change), tone, times->change},
                               {fmt::format("{:+.1f}% to {:+.1f}%", 100 * times->low, 100 * times->high),
                                Tone::faint, times->low}});
  }
  cells.resize(6);
  return cells;
}

}  // namespace

Page comparison_page(const Comparison& comparison, const Results& after) {
  Page page{verdict_text(comparison), {{commits_text(comparison)}}};
  page.preamble.push_back({fmt::format("{}; threshold {:g}%{}", run_title(after.device, after.settings),
                                       100 * comparison.rules.threshold,
                                       comparison.rules.by_limit ? ", on shares of the limit" : "")});
  std::ranges::move(context_notes(after.settings), std::back_inserter(page.preamble));
  for (const std::string& obstacle : comparison.obstacles)
    page.preamble.push_back({"Cannot judge: " + obstacle, Tone::bad});
  for (const Change& change : comparison.changes) {
    const std::string title = is_regression(change.outcome)             ? "Regressions"
                              : change.outcome <= Outcome::not_compared ? "Not judged"
                                                                        : "Other rows";
    if (page.sections.empty() || page.sections.back().title != title) {
      page.sections.push_back(
          {title,
           {{"row"},
            {"outcome"},
            {"old µs", true},
            {"new µs", true},
            {"change", true},
            {"interval", true,
             "where the true change lies. A row is slower only if all of it is above the threshold."}}});
    }
    page.sections.back().rows.push_back(cells_of(change));
    if (!change.reason.empty()) page.sections.back().notes.push_back({change.id + ": " + change.reason});
  }
  return page;
}

}  // namespace gpubench

// A run's page: the answer, a table for each group of rows, and the totals.

#include <fmt/core.h>
#include <algorithm>
#include <set>
#include <unordered_map>

#include "report/pages/results_parts.h"

namespace gpubench {
namespace {

Section scores_section(const Results& results) {
  Section section{"All problems", {{"provider"}, {"problems", true}, {"not run", true}, {"right", true}}};
  const std::vector<Score> scores = scores_of(results);
  const bool doubts = std::ranges::any_of(scores, [](const Score& score) { return score.inconclusive > 0; });
  if (doubts) section.columns.insert(section.columns.end() - 1, {"cannot tell", true});
  if (results.settings.timed) section.columns.push_back({"right and faster than the baseline", true});
  for (const Score& score : scores) {
    const auto share = [&](int count) {
      return Cell{fmt::format("{} ({:.0f}%)", count, 100 * score.share(count)), Tone::plain,
                  score.share(count)};
    };
    std::vector<Cell>& cells = section.rows.emplace_back(std::vector<Cell>{
        {score.provider}, count_cell(score.problems), count_cell(score.not_run), share(score.right)});
    if (doubts) cells.insert(cells.end() - 1, count_cell(score.inconclusive));
    if (!results.settings.timed) continue;
    cells.push_back(score.provider == results.settings.baseline ? Cell{"baseline", Tone::faint}
                                                                : share(score.right_and_faster));
  }
  return section;
}

Section summary_section(const Results& results) {
  std::vector<Summary> summaries = summarize(results);
  std::erase_if(summaries,
                [&](const Summary& summary) { return summary.provider == results.settings.baseline; });
  const auto any = [&](const auto& holds) { return std::ranges::any_of(summaries, holds); };
  const bool traced = any([](const Summary& summary) { return summary.calls > 0; });
  const bool failures = any([](const Summary& summary) { return summary.failed_cases > 0; });
  if (!traced && !any([](const Summary& summary) { return summary.cases > 1; })) return {};

  Section section{
      "Speedup over " + results.settings.baseline,
      {{"op"},
       {"provider"},
       {"cases", true},
       {"on average", true, "the geometric mean of the cases' speedups, in which every case counts alike."},
       {"in total time", true,
        "the speedup of all the cases run once each, in which long ones count most."}}};
  section.repeated_columns = 1;
  if (traced) {
    section.columns.back() = {"in total time, by calls", true,
                              "the speedup of all the cases, each run as often as it was called."};
    section.columns.push_back({"calls", true});
  }
  if (failures) section.columns.push_back({"failed cases", true});
  const auto ratio = [](const Interval& speedup) {
    return Cell{ratio_text(speedup), Tone::plain, speedup.value};
  };
  for (const Summary& summary : summaries) {
    std::vector<Cell>& cells = section.rows.emplace_back(
        std::vector<Cell>{{join({summary.op, name_of(summary.mode), name_of(summary.dtype)}, " ")},
                          {summary.provider},
                          count_cell(summary.cases),
                          ratio(summary.geomean_speedup),
                          ratio(summary.total_time_speedup)});
    if (traced) cells.push_back(summary.calls > 0 ? count_cell(summary.calls) : Cell{});
    if (failures)
      cells.push_back(summary.failed_cases > 0 ? count_cell(summary.failed_cases, Tone::bad) : Cell{});
  }
  return section;
}

// The tables that sum a run up: each provider's speedups, and the problems that it solved. A run of one case
// has neither.
std::vector<Section> total_sections(const Results& results) {
  std::vector<Section> sections = {summary_section(results), scores_section(results)};
  std::erase_if(sections, [](const Section& section) { return section.rows.empty(); });
  return sections;
}

std::vector<Cell> run_facts_of(const Results& results) {
  std::vector<Cell> lines;
  if (!results.complete)
    lines.push_back({"The run is incomplete: these are the rows that it finished.", Tone::bad});
  lines.push_back({run_title(results.device, results.settings)});
  std::ranges::move(context_notes(results.settings), std::back_inserter(lines));
  std::vector<std::string> tags;
  tags.reserve(results.tags.size());
  for (const auto& [key, value] : results.tags) tags.push_back(fmt::format("{}={}", key, value));
  if (!tags.empty()) lines.push_back({"Tags: " + join(tags, ", ")});
  return lines;
}

}  // namespace

std::string run_title(const DeviceInfo& device, const Settings& settings) {
  const bool host = device.id.kind == DeviceKind::host;
  if (!settings.timed)
    return fmt::format("{}{}: correctness only, with the {} inputs", device.name, host ? " (CPU)" : "",
                       settings.full_check ? "hard" : "given");
  return fmt::format("{}{}: {} timer, {} cache{}{}", host ? "CPU timings, not GPU, on " : "", device.name,
                     name_of(settings.timer), name_of(settings.cache),
                     settings.spacer ? ", with a spacer kernel" : "",
                     settings.context == ContextKind::none ? "" : ", context " + settings.context_name());
}

std::vector<Cell> context_notes(const Settings& settings) {
  if (!settings.timed || settings.context == ContextKind::none) return {};
  return {{fmt::format("Each time is what a launch adds between the two GEMMs of an MLP of hidden size {}.",
                       settings.hidden)}};
}

ResultsPage results_page(const Results& results, const std::vector<Metric>& metrics) {
  const std::vector<const Row*> rows = all_rows(results);
  Answer answer = answer_for(rows);
  ResultsPage page{answer.headline, std::move(answer.details), {}, total_sections(results)};
  std::ranges::move(run_facts_of(results), std::back_inserter(page.preamble));
  const Explanation evidence = shared_evidence(rows);
  for (const std::string& sentence : evidence_sentences(evidence)) page.preamble.push_back({sentence});

  std::map<std::string, std::set<std::string>> failed_at_op;
  for (const Row& row : results.rows) {
    if (is_failure(row.status)) failed_at_op[row.problem.op].insert(row.provider);
  }
  const std::vector<RowGroup> groups = groups_of(results);
  for (const RowGroup& group : groups) {
    std::vector<Section> sections = {row_table(group, results.settings, metrics, evidence)};
    if (groups.size() > 1 && results.settings.timed) {
      Answer own = answer_for(group.rows, failed_at_op[group.rows[0]->problem.op]);
      if (own.headline.text != page.answer.text || !own.details.empty())
        own.details.insert(own.details.begin(), own.headline);
      sections[0].preamble = std::move(own.details);
    }
    if (Section context = context_table(group); !context.rows.empty()) sections.push_back(std::move(context));
    page.groups.push_back({group, std::move(sections)});
  }
  return page;
}

Page ResultsPage::joined() && {
  Page page{std::move(answer.text), std::move(preamble)};
  for (GroupTables& tables : groups) std::ranges::move(tables.sections, std::back_inserter(page.sections));
  std::ranges::move(totals, std::back_inserter(page.sections));
  return page;
}

std::vector<RowGroup> groups_of(const Results& results) {
  std::vector<RowGroup> groups;
  std::unordered_map<std::string, std::size_t> index;
  for (const Row& row : results.rows) {
    std::vector<std::string> parts = split(row.problem.id, '/');
    std::erase(parts, to_text(row.problem.shape));
    const auto [at, added] = index.emplace(join(parts, " "), groups.size());
    if (added) groups.push_back({at->first});
    groups[at->second].rows.push_back(&row);
  }
  return groups;
}

std::vector<const Row*> all_rows(const Results& results) {
  std::vector<const Row*> rows;
  rows.reserve(results.rows.size());
  for (const Row& row : results.rows) rows.push_back(&row);
  return rows;
}

std::map<std::string, std::string> measured_units(const std::vector<const Row*>& rows) {
  std::map<std::string, std::string> units;
  for (const Row* row : rows) {
    for (const auto& [name, measurement] : row->measurements) units.emplace(name, measurement.unit);
  }
  return units;
}

}  // namespace gpubench

#include "report/results_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "results/scores.h"
#include "results/summary.h"

namespace gpubench {
namespace {

struct RowColumn {
  Column column;
  std::function<Cell(const Row&)> cell;
};

Cell number_cell(double value, const std::string& text) { return {text, Tone::plain, value}; }

Cell calls_cell(std::int64_t calls) {
  return calls > 0 ? number_cell(static_cast<double>(calls), std::to_string(calls)) : Cell{};
}

Cell shape_cell(const Row& row, const std::vector<TensorSpec>& tensors, bool pair) {
  const Shape& shape = tensors.empty() ? row.problem.shape : tensors[0].shape;
  return number_cell(static_cast<double>(row.problem.traffic.total()),
                     (pair ? "2 of " : "") + to_text(shape));
}

Cell speedup_cell(const Row& row, const std::string& baseline) {
  if (!row.speedup) return {};
  if (row.provider == baseline) return {"baseline", Tone::faint, 1};
  const Speedup& speedup = *row.speedup;
  const Tone tone = speedup.verdict == Verdict::faster   ? Tone::good
                    : speedup.verdict == Verdict::slower ? Tone::bad
                                                         : Tone::plain;
  const int digits = speedup.value < 10 ? 3 : 1;
  // Never ±0.000, which would claim an exact ratio.
  const double margin =
      std::max({speedup.ci_high - speedup.value, speedup.value - speedup.ci_low, std::pow(0.1, digits)});
  return {
      fmt::format("{:.{}f}× ±{:.{}f} {:<7}", speedup.value, digits, margin, digits, name_of(speedup.verdict)),
      tone, speedup.value};
}

Cell accuracy_cell(const Row& row) {
  if (row.status != Status::ok) {
    const bool absent = row.status == Status::skipped || row.status == Status::unsupported;
    return {name_of(row.status), absent ? Tone::faint : Tone::bad};
  }
  if (!row.accuracy) return {"ok"};
  const double ulp = row.accuracy->max_ulp;
  return {fmt::format("{} {} ULP", name_of(row.accuracy->grade),
                      ulp < 10 ? fmt::format("{:.2f}", ulp) : fmt::format("{:.3g}", ulp))};
}

std::vector<RowColumn> columns_for(const RowGroup& group, const Settings& settings,
                                   const std::vector<Metric>& metrics) {
  const auto any = [&](const auto& holds) {
    return std::ranges::any_of(group.rows, [&](const Row* row) { return holds(*row); });
  };
  const bool has_flops = any([](const Row& row) { return row.problem.flops > 0; });
  const auto wanted = [&](Metric metric) {
    if (!settings.timed) return metric == Metric::accuracy;
    if (!metrics.empty()) return std::ranges::count(metrics, metric) > 0;
    return metric == Metric::tflops ? has_flops : metric != Metric::gbps || !has_flops;
  };
  std::vector<RowColumn> columns = {
      {{"input", true},
       [](const Row& row) {
         return shape_cell(row, row.problem.inputs, row.problem.layout == Layout::split);
       }},
      {{"output", true},
       [](const Row& row) {
         return shape_cell(row, row.problem.outputs,
                           row.problem.layout == Layout::split && row.problem.mode == Mode::bwd);
       }},
      {{"provider"}, [](const Row& row) { return Cell{row.provider}; }}};
  if (group.rows[0]->problem.shape.size() > 2)
    columns[0] = {{"shape", true}, [](const Row& row) { return shape_cell(row, {}, false); }};
  if (any([](const Row& row) { return row.problem.calls > 0; }))
    columns.insert(columns.end() - 1,
                   {{"calls", true}, [](const Row& row) { return calls_cell(row.problem.calls); }});
  const auto add_timed = [&](Metric metric, const std::string& heading,
                             const std::function<Cell(const Row&, const Latency&)>& cell) {
    if (wanted(metric))
      columns.push_back({{heading, true}, [cell](const Row& row) {
                           return row.timing ? cell(row, row.timing->latency_us) : Cell{};
                         }});
  };
  add_timed(Metric::latency, "µs",
            [](const Row&, const Latency& time) { return number_cell(time.median, figure(time.median)); });
  add_timed(Metric::latency, "p20–p80", [](const Row&, const Latency& time) {
    return Cell{figure(time.p20) + "–" + figure(time.p80), Tone::faint, time.p80};
  });
  add_timed(Metric::gbps, "GB/s", [](const Row& row, const Latency&) {
    return number_cell(row.gbps(), fmt::format("{:.{}f}", row.gbps(), row.gbps() < 100 ? 1 : 0));
  });
  add_timed(Metric::tflops, "TFLOPS", [](const Row& row, const Latency&) {
    return number_cell(row.tflops(), row.problem.flops > 0 ? figure(row.tflops()) : "-");
  });
  add_timed(Metric::limit, "of limit", [](const Row& row, const Latency&) {
    return number_cell(row.pct_of_limit(), fmt::format("{:.1f}%", row.pct_of_limit()));
  });
  add_timed(Metric::speedup, "speedup vs " + settings.baseline,
            [&](const Row& row, const Latency&) { return speedup_cell(row, settings.baseline); });
  for (const auto& [name, unit] : measured_units(group.rows)) {
    columns.push_back({{fmt::format("{}, {}", name, unit), true}, [key = name](const Row& row) {
                         const auto found = row.measurements.find(key);
                         return found == row.measurements.end()
                                    ? Cell{}
                                    : number_cell(found->second.value, figure(found->second.value));
                       }});
  }
  // A failure shows whichever columns were asked for.
  if (wanted(Metric::accuracy) || any([](const Row& row) { return row.status != Status::ok; }))
    columns.push_back({{"accuracy"}, accuracy_cell});
  return columns;
}

// A remark that many rows of a provider share is made once.
class Remarks {
 public:
  void add(const Row& row, const std::string& text, Tone tone) {
    const auto [at, added] = index_.emplace(row.provider + '\n' + text, remarks_.size());
    if (added) remarks_.push_back({&row, text, tone});
    ++remarks_[at->second].rows;
  }

  std::vector<Cell> cells() const {
    std::vector<Cell> cells;
    for (const Remark& remark : remarks_) {
      const std::string more = remark.rows > 1 ? fmt::format(" and {} more", remark.rows - 1) : "";
      const Shape& shape = remark.first->problem.shape;
      cells.push_back({fmt::format("{}{}{}: {}", remark.first->provider,
                                   shape.empty() ? "" : " at " + to_text(shape), more, remark.text),
                       remark.tone});
    }
    return cells;
  }

 private:
  struct Remark {
    const Row* first;
    std::string text;
    Tone tone;
    int rows = 0;
  };
  std::vector<Remark> remarks_;
  std::unordered_map<std::string, std::size_t> index_;
};

std::vector<Cell> notes_for(const RowGroup& group, const Settings& settings) {
  Remarks remarks;
  for (const Row* row : group.rows) {
    if (row->status != Status::ok)
      remarks.add(*row, name_of(row->status) + ": " + row->message, accuracy_cell(*row).tone);
    for (const std::string& warning : row->warnings) remarks.add(*row, "warning: " + warning, Tone::plain);
    if (row->details.contains(kBestVariant)) remarks.add(*row, "the best variant", Tone::good);
    const bool shows_worst = !settings.timed && row->status == Status::ok;
    if (shows_worst && row->accuracy && row->accuracy->worst && row->accuracy->max_ulp > 0)
      remarks.add(*row, "worst: " + to_text(*row->accuracy->worst), Tone::plain);
  }
  return remarks.cells();
}

Section scores_section(const Results& results) {
  Section section{"All problems", {{"provider"}, {"problems", true}, {"not run", true}, {"right", true}}};
  if (results.settings.timed)
    section.columns.push_back({"right and faster than " + results.settings.baseline, true});
  for (const Score& score : scores_of(results)) {
    const auto count = [](int value) { return number_cell(value, std::to_string(value)); };
    const auto share = [&](int value) {
      return number_cell(value, fmt::format("{} ({:.0f}%)", value, 100 * score.share(value)));
    };
    std::vector<Cell>& cells = section.rows.emplace_back(
        std::vector<Cell>{{score.provider}, count(score.problems), count(score.not_run), share(score.right)});
    if (!results.settings.timed) continue;
    cells.push_back(score.provider == results.settings.baseline ? Cell{"baseline", Tone::faint}
                                                                : share(score.right_and_faster));
  }
  return section;
}

Section summary_section(const Results& results) {
  Section section{"Speedup over " + results.settings.baseline,
                  {{"op"}, {"provider"}, {"cases", true}, {"geometric mean", true}, {"total time", true}}};
  section.repeated_columns = 1;
  const auto times = [](double value) { return number_cell(value, fmt::format("{:.3f}×", value)); };
  const bool traced = std::ranges::any_of(results.rows, [](const Row& row) { return row.problem.calls > 0; });
  if (traced) {
    section.columns.back() = {"total time, by calls", true};
    section.columns.push_back({"calls", true});
  }
  for (const Summary& summary : summarize(results)) {
    if (summary.provider == results.settings.baseline) continue;
    section.rows.push_back({{join({summary.op, name_of(summary.mode), name_of(summary.dtype)}, " ")},
                            {summary.provider},
                            number_cell(summary.cases, std::to_string(summary.cases)),
                            times(summary.geomean_speedup),
                            times(summary.total_time_speedup)});
    if (traced) section.rows.back().push_back(calls_cell(summary.calls));
  }
  return section;
}

}  // namespace

std::string figure(double value) {
  return fmt::format("{:.{}f}", value, value < 1 ? 3 : value < 100 ? 2 : value < 1000 ? 1 : 0);
}

std::map<std::string, std::string> measured_units(const std::vector<const Row*>& rows) {
  std::map<std::string, std::string> units;
  for (const Row* row : rows) {
    for (const auto& [name, measurement] : row->measurements) units.emplace(name, measurement.unit);
  }
  return units;
}

std::string measurements_text(const Row& row) {
  std::string text;
  for (const auto& [name, measurement] : row.measurements)
    text += fmt::format(", {} {} {}", name, figure(measurement.value), measurement.unit);
  return text;
}

std::string run_title(const DeviceInfo& device, const Settings& settings) {
  const bool host = device.id.kind == DeviceKind::host;
  if (!settings.timed)
    return fmt::format("{}{}: correctness only, with the {} inputs", device.name, host ? " (CPU)" : "",
                       settings.full_check ? "hard" : "given");
  return fmt::format("{}{}: {} timer, {} cache{}", host ? "CPU timings, not GPU, on " : "", device.name,
                     name_of(settings.timer), name_of(settings.cache),
                     settings.spacer ? ", with a spacer kernel" : "");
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

Page results_page(const Results& results, const std::vector<Metric>& metrics) {
  Page page{run_title(results.device, results.settings)};
  if (!results.complete)
    page.preamble.push_back({"The run is incomplete: these are the rows that it finished.", Tone::bad});
  std::vector<std::string> tags;
  for (const auto& [key, value] : results.tags) tags.push_back(fmt::format("{}={}", key, value));
  if (!tags.empty()) page.preamble.push_back({"Tags: " + join(tags, ", ")});
  for (const RowGroup& group : groups_of(results)) {
    Section section{.title = group.title, .notes = notes_for(group, results.settings), .repeated_columns = 2};
    const std::vector<RowColumn> columns = columns_for(group, results.settings, metrics);
    for (const RowColumn& column : columns) section.columns.push_back(column.column);
    for (const Row* row : group.rows) {
      std::vector<Cell>& cells = section.rows.emplace_back();
      for (const RowColumn& column : columns) cells.push_back(column.cell(*row));
    }
    page.sections.push_back(std::move(section));
  }
  if (Section summary = summary_section(results); !summary.rows.empty())
    page.sections.push_back(std::move(summary));
  if (Section scores = scores_section(results); !scores.rows.empty())
    page.sections.push_back(std::move(scores));
  return page;
}

}  // namespace gpubench

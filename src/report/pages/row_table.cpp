// The tables of a group of rows, with the notes under them.

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "report/pages/results_parts.h"

namespace gpubench {
namespace {

// The name of a row within its group is "fused at 16x4096", of which this is the end.
std::string at_shape(const Row& row) {
  return row.problem.shape.empty() ? "" : " at " + to_text(row.problem.shape);
}

std::string row_name(const Row& row) { return row.provider + at_shape(row); }

// Notes that begin with the providers that they are about, each made once: "fused, naive at 2x64: ...".
class SharedNotes {
 public:
  // `rest` is all that follows the providers' names.
  void add(const std::string& provider, const Cell& rest) {
    std::vector<std::string>& providers = providers_of_[rest.text];
    if (providers.empty()) rests_.push_back(rest);
    if (std::ranges::count(providers, provider) == 0) providers.push_back(provider);
  }

  std::vector<Cell> cells() const {
    std::vector<Cell> cells = rests_;
    for (Cell& cell : cells) cell.text = join(providers_of_.at(cell.text), ", ") + cell.text;
    return cells;
  }

 private:
  std::vector<Cell> rests_;
  std::unordered_map<std::string, std::vector<std::string>> providers_of_;
};

bool is_right_but_inexact(const Row& row) {
  return row.status == Status::ok && row.accuracy && row.accuracy->worst && row.accuracy->max_ulp > 0;
}

// A note for each truth that is not the usual fp64 one.
std::vector<Cell> truth_notes(const std::vector<const Row*>& rows) {
  std::set<std::string> seen;
  std::vector<Cell> notes;
  for (const Row* row : rows) {
    const auto truth = row->details.find(kTruth);
    if (truth != row->details.end() && seen.insert(truth->second).second)
      notes.push_back({"truth: " + truth->second});
  }
  return notes;
}

// A note for each element at which some provider is worst, with all the providers that are.
std::vector<Cell> worst_element_notes(const std::vector<const Row*>& rows) {
  SharedNotes notes;
  for (const Row* row : rows) {
    if (!is_right_but_inexact(*row)) continue;
    const Element& worst = *row->accuracy->worst;
    const std::string place =
        worst.hard_case.empty() ? at_shape(*row) : " on the hard case " + worst.hard_case;
    notes.add(row->provider, {fmt::format(": worst{}: {}", place, to_text(worst))});
  }
  return notes.cells();
}

// A note for each provider that is right, although its error in ULP looks as if it could not be.
// A table that shows relative errors needs none.
std::vector<Cell> huge_error_notes(const std::vector<const Row*>& rows) {
  constexpr double kHugeUlp = 1000;
  std::map<std::string, const Row*> worst_of;
  for (const Row* row : rows) {
    if (!is_right_but_inexact(*row) || row->accuracy->max_ulp < kHugeUlp || row->accuracy->relative_error)
      continue;
    const Row*& worst = worst_of[row->provider];
    if (worst == nullptr || row->accuracy->max_ulp > worst->accuracy->max_ulp) worst = row;
  }
  std::vector<Cell> notes;
  for (const auto& [provider, row] : worst_of) {
    const Element& worst = *row->accuracy->worst;
    notes.push_back({fmt::format(
        "{}: its {:.3g} ULP is an absolute error of {:.2g}, where {:.2g} is expected. A ULP shrinks with the "
        "value, and the {} grade allows this error.",
        row_name(*row), row->accuracy->max_ulp, std::abs(worst.got - worst.expected), worst.expected,
        name_of(row->accuracy->grade))});
  }
  return notes;
}

// More measurements than this would crowd the table, and go with the findings.
constexpr std::size_t kMostMeasuredColumns = 1;

// A remark that many rows of a provider share is made once, and so is one that many providers share.
class Remarks {
 public:
  void add(const Row& row, const std::string& text, Tone tone) {
    const auto [at, added] = index_.emplace(row.provider + '\n' + text, remarks_.size());
    if (added) remarks_.push_back({&row, text, tone});
    ++remarks_[at->second].rows;
  }

  std::vector<Cell> cells() const {
    SharedNotes notes;
    for (const Remark& remark : remarks_) {
      const std::string more = remark.rows > 1 ? fmt::format(" and {} more", remark.rows - 1) : "";
      notes.add(remark.first->provider, {at_shape(*remark.first) + more + ": " + remark.text, remark.tone});
    }
    return notes.cells();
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
  // One fault gives other values in every case, so a folder of candidates would print pages of them.
  constexpr int kMostWrongValues = 3;
  std::unordered_map<std::string, int> wrong_values;
  Remarks remarks;
  for (const Row* row : group.rows) {
    if (row->failure == FailureKind::values && ++wrong_values[row->provider] > kMostWrongValues)
      remarks.add(*row, "wrong values too; the JSON has each message", tone_of(row->status));
    else if (row->status != Status::ok)
      remarks.add(*row, name_of(row->status) + ": " + row->message, tone_of(row->status));
    if (!row->doubt().empty()) remarks.add(*row, "cannot tell: " + row->doubt(), Tone::plain);
    for (const auto& [property, observation] : row->properties) {
      if (row->status == Status::ok && observation.holds == false)
        remarks.add(*row, fmt::format("lacks {}: {}", name_of(property), observation.seen), Tone::plain);
    }
    for (const std::string& warning : row->warnings) remarks.add(*row, "warning: " + warning, Tone::plain);
    if (row->details.contains(kBestVariant)) remarks.add(*row, "the best variant", Tone::good);
  }
  std::vector<Cell> notes = remarks.cells();
  std::ranges::move(truth_notes(group.rows), std::back_inserter(notes));
  if (!settings.timed) std::ranges::move(worst_element_notes(group.rows), std::back_inserter(notes));
  std::ranges::move(huge_error_notes(group.rows), std::back_inserter(notes));
  return notes;
}

RowColumn measured_column(const std::string& name) {
  return {{name, true}, [name](const Row& row) {
            const auto found = row.measurements.find(name);
            if (found == row.measurements.end()) return Cell{};
            return Cell{measurement_texts(row).at(name), Tone::plain, found->second.value};
          }};
}

Aside measured_aside(const Row& row) {
  return {.heading = {"Measurements", Tone::faint},
          .lines = measurement_lines(row),
          .is_detail = true,
          .has_lists = true};
}

}  // namespace

Section row_table(const RowGroup& group, const Settings& settings, const std::vector<Metric>& metrics,
                  const Explanation& shared_evidence) {
  std::vector<RowColumn> columns = row_columns(group, settings, metrics);
  const std::map<std::string, std::string> units = measured_units(group.rows);
  const bool measures_in_columns = units.size() <= kMostMeasuredColumns;
  if (measures_in_columns) {
    for (const auto& [name, unit] : units) columns.push_back(measured_column(name));
  }

  Section section{.title = group.title, .notes = notes_for(group, settings), .repeated_columns = 2};
  for (const RowColumn& column : columns) section.columns.push_back(column.column);
  bool has_asides = false;
  for (const Row* row : group.rows) {
    std::vector<Cell>& cells = section.rows.emplace_back();
    for (const RowColumn& column : columns) cells.push_back(column.cell(*row));
    std::vector<Aside> asides = finding_asides(*row, shared_evidence);
    if (!measures_in_columns && !row->measurements.empty()) asides.push_back(measured_aside(*row));
    has_asides = has_asides || !asides.empty();
    section.asides.push_back({row_name(*row), std::move(asides)});
  }
  if (!has_asides) section.asides.clear();
  return section;
}

Section context_table(const RowGroup& group) {
  Section section{
      "The context of " + group.title,
      {{"shape", true},
       {"GEMMs alone µs", true},
       {"limit kernel adds µs", true},
       {"no kernel adds µs", true, "a control. It should be near 0; its 95% interval is in parentheses."},
       {"providers"}}};
  // The providers of a case mostly share these figures, and then share a line.
  std::map<std::string, std::size_t> line_of;
  for (const Row* row : group.rows) {
    if (!row->timing || !row->timing->in_context) continue;
    const ContextTiming& context = *row->timing->in_context;
    const Latency& control = context.control_us;
    std::vector<Cell> cells = {
        {to_text(row->problem.shape), Tone::plain, static_cast<double>(row->problem.traffic.total())},
        figure_cell(context.context_us),
        figure_cell(row->timing->limit_us),
        {fmt::format("{:+.2f} ({:+.2f} to {:+.2f})", control.median, control.ci_low, control.ci_high),
         Tone::plain, control.median}};
    std::string key;
    for (const Cell& cell : cells) key += cell.text + '\n';
    const auto [at, added] = line_of.emplace(key, section.rows.size());
    if (!added) {
      section.rows[at->second].back().text += ", " + row->provider;
      continue;
    }
    cells.push_back({row->provider});
    section.rows.push_back(std::move(cells));
  }
  return section;
}

}  // namespace gpubench

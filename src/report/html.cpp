#include "report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/embedded.h"
#include "report/chart.h"
#include "report/comparison_page.h"
#include "report/formats.h"
#include "report/results_page.h"
#include "results/summary.h"

namespace gpubench {

const std::vector<EmbeddedFile>& html_assets();

namespace {

constexpr auto kToneClasses = name_list("", " class=\"good\"", " class=\"bad\"", " class=\"faint\"");

std::string element(std::string_view tag, const Cell& cell, const std::string& attributes = "") {
  const std::string text = xml_escaped(cell.text);
  return fmt::format("<{0}{1}{2}>{3}</{0}>", tag, kToneClasses.at(static_cast<std::size_t>(cell.tone)),
                     attributes,
                     cell.anchor.empty() ? text : fmt::format("<a href=\"#{}\">{}</a>", cell.anchor, text));
}

std::string table_html(const Section& section) {
  std::string html = "<div class=\"scroll\"><table class=\"sortable\"><thead><tr>";
  for (const Column& column : section.columns)
    html += fmt::format("<th{}><button>{}</button></th>", column.numeric ? " data-order" : "",
                        xml_escaped(column.heading));
  html += "</tr></thead><tbody>\n";
  for (const std::vector<Cell>& row : section.rows) {
    html += "<tr>";
    for (std::size_t i = 0; i < row.size(); ++i)
      html += element("td", row[i],
                      section.columns[i].numeric ? fmt::format(" data-order=\"{:g}\"", row[i].order) : "");
    html += "</tr>\n";
  }
  html = section.rows.empty() ? "" : html + "</tbody></table></div>\n";
  for (const Cell& note : section.notes) html += element("pre", note) + "\n";
  return html;
}

// A provider keeps its style from chart to chart.
class Charts {
 public:
  void add(const RowGroup& group, const std::string& suffix, bool dashed) {
    std::unordered_map<std::string, std::size_t> series_of;
    for (const Row* row : group.rows) {
      if (!row->timing) continue;
      const auto [at, added] = series_of.emplace(row->provider, latency_.size());
      if (added) {
        latency_.push_back(
            {row->provider + suffix, styles_.emplace(row->provider, styles_.size()).first->second, dashed});
        share_.push_back(latency_.back());
      }
      const Latency& time = row->timing->latency_us;
      const double limit = 100 * row->timing->limit_us;
      const std::string hover = fmt::format("at {}: {} µs, {:.1f}% of the limit", to_text(row->problem.shape),
                                            figure(time.median), row->pct_of_limit());
      const auto bytes = static_cast<double>(row->problem.traffic.total());
      latency_[at->second].points.push_back({bytes, time.median, time.ci_low, time.ci_high, hover});
      share_[at->second].points.push_back(
          {bytes, limit / time.median, limit / time.ci_high, limit / time.ci_low, hover});
    }
  }

  // Of what was added since the last call.
  std::string draw() {
    if (latency_.empty()) return "";
    const std::string legend = legend_html(latency_);
    return legend + "<div class=\"charts\">" + chart_svg("Latency, µs", std::exchange(latency_, {}), true) +
           chart_svg("Share of the limit, %", std::exchange(share_, {}), false) + "</div>\n";
  }

 private:
  std::unordered_map<std::string, std::size_t> styles_;
  std::vector<ChartSeries> latency_;
  std::vector<ChartSeries> share_;
};

// Blue is faster and orange slower; the number and the arrow say so too.
std::string heat_map(const RowGroup& group, const std::string& baseline) {
  std::vector<std::string> shapes;
  std::unordered_map<std::string, std::size_t> column_of;
  std::map<std::string, std::vector<std::string>> cells_of;
  for (const Row* row : group.rows) {
    if (!row->speedup || row->provider == baseline) continue;
    const Speedup& speedup = *row->speedup;
    const auto [at, added] = column_of.emplace(to_text(row->problem.shape), shapes.size());
    if (added) shapes.push_back(at->first);
    std::vector<std::string>& cells = cells_of[row->provider];
    cells.resize(shapes.size(), "<td></td>");
    cells[at->second] = fmt::format(
        R"html(<td style="background:rgba({},{:.2f})" title="{:.3f} to {:.3f}, {}">{:.2f}× {}</td>)html",
        speedup.value >= 1 ? "40,140,230" : "235,130,20",
        std::min(std::abs(std::log2(speedup.value)) * 0.3, 0.6), speedup.ci_low, speedup.ci_high,
        name_of(speedup.verdict), speedup.value,
        speedup.verdict == Verdict::faster   ? "▲"
        : speedup.verdict == Verdict::slower ? "▼"
                                             : "≈");
  }
  if (shapes.empty()) return "";
  std::string html =
      fmt::format("<div class=\"scroll\"><table class=\"heat\"><tr><th>speedup vs {}</th><th>{}</th></tr>\n",
                  xml_escaped(baseline), join(shapes, "</th><th>"));
  for (const auto& [provider, cells] : cells_of)
    html += fmt::format("<tr><th>{}</th>{}</tr>\n", xml_escaped(provider), join(cells, ""));
  return html + "</table></div>\n";
}

std::string machine_text(const Results& results) {
  const DeviceInfo& device = results.device;
  std::vector<std::string> facts = {"gpubench " + results.version, results.started};
  if (device.id.kind == DeviceKind::cuda)
    facts.push_back(
        fmt::format("driver {}, CUDA {}, {} SMs", device.driver, device.runtime, device.sm_count));
  if (!results.ci_commit.empty()) facts.push_back("commit " + results.ci_commit);
  facts.push_back(join(results.command, " "));
  return join(facts, " · ");
}

std::string document(const Cell& verdict, std::vector<Cell> preamble, const Results& results,
                     const std::string& body) {
  preamble.push_back({machine_text(results), Tone::faint});
  return html_opening(verdict, preamble) + body + html_closing();
}

}  // namespace

std::string html_opening(const Cell& title, const std::vector<Cell>& preamble, const std::string& style) {
  std::string head = element("h1", title);
  for (const Cell& line : preamble) head += element("p", line);
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" "
      "content=\"width=device-width\"><title>gpubench: {}</title>\n<style>\n{}{}</style></head>\n<body>{}\n",
      xml_escaped(title.text), text_of(html_assets(), "report.css"), style, head);
}

std::string section_html(const Section& section) {
  const std::string heading = element("h2", {section.title});
  return section.is_detail
             ? "<details><summary>" + heading + "</summary>" + table_html(section) + "</details>\n"
             : heading + table_html(section);
}

std::string html_closing(const std::string& script) {
  return "<script>\n" + text_of(html_assets(), "report.js") + script + "</script></body></html>\n";
}

std::string to_html(const Results& results, const ReportOptions& options) {
  Page page = results_page(results, options.metrics);
  const std::vector<RowGroup> groups = groups_of(results);
  std::string body;
  for (std::size_t i = groups.size(); i < page.sections.size(); ++i) body += section_html(page.sections[i]);
  Charts charts;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    charts.add(groups[i], "", false);
    body += element("h2", {groups[i].title}) + charts.draw() +
            heat_map(groups[i], results.settings.baseline) + table_html(page.sections[i]);
  }
  const std::optional<std::string> failure = failure_of(results, false);
  const auto right = std::ranges::count(results.rows, Status::ok, &Row::status);
  page.preamble.insert(page.preamble.begin(), {page.title});
  return document(failure ? Cell{"Failed: " + *failure, Tone::bad}
                          : Cell{fmt::format("All {} measured rows are right", right), Tone::good},
                  page.preamble, results, body);
}

std::string to_html(const Comparison& comparison, const Results& before, const Results& after) {
  const Page page = comparison_page(comparison, after);
  std::string body;
  for (const Section& section : page.sections) body += section_html(section);
  std::unordered_map<std::string, RowGroup> old_groups;
  for (const RowGroup& group : groups_of(before)) old_groups[group.title] = group;
  Charts charts;
  for (const RowGroup& group : groups_of(after)) {
    charts.add(old_groups[group.title], ", old", true);
    charts.add(group, ", new", false);
    body += element("h2", {group.title}) + charts.draw();
  }
  return document({page.title, comparison.verdict == CompareVerdict::pass ? Tone::good : Tone::bad},
                  page.preamble, after, body);
}

}  // namespace gpubench

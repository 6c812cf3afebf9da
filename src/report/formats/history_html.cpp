// The HTML page of a history, with a chart of each series. The charts are plain SVG, so the page shows them
// with no script. The script adds only hovering and filtering.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/formats/html.h"

namespace gpubench {
namespace {

// history.js knows these too. Inside a panel, x counts runs and y has kHeightUnits.
constexpr double kChartLeft = 50;
constexpr double kChartWidth = 500;
constexpr double kHeightUnits = 1000;

struct Panel {
  double top = 0;
  double height = 0;
  double low = 0;
  double high = 0;

  long y(double value) const { return std::lround(kHeightUnits * (high - value) / (high - low)); }
};

// It leaves out the farthest of the values, or a few outliers would flatten every step.
Panel panel_for(double top, double height, std::vector<double> values, std::vector<double> needed) {
  constexpr double kLeastSpan = 0.04;
  std::ranges::sort(values);
  const std::size_t outliers = values.size() / 20;
  needed.insert(needed.end(), {values[outliers], values[values.size() - 1 - outliers]});
  const double least = std::ranges::min(needed);
  const double most = std::ranges::max(needed);
  const double half = 0.7 * std::max(most - least, kLeastSpan);
  return {top, height, (least + most) / 2 - half, (least + most) / 2 + half};
}

// In relative steps, which are short.
class Path {
 public:
  void to(long x, long y) {
    text += std::to_string(x - x_) + ' ' + std::to_string(y - y_) + ' ';
    x_ = x;
    y_ = y;
  }
  std::string text = "m";

 private:
  long x_ = 0;
  long y_ = 0;
};

class SeriesChart {
 public:
  SeriesChart(const History& history, const Findings& findings, int series,
              const std::vector<const Shift*>& shifts)
      : history_(history),
        findings_(findings),
        series_(series),
        points_(history.series[series].points),
        shifts_(shifts) {}

  std::string html() const {
    const Series& series = history_.series[series_];
    std::string facts = fmt::format("{} µs", figure(std::exp(points_.back().time)));
    if (series.method != history_.runs.back().method)
      facts += ", on " + xml_escaped(series_prefix(history_.runs[points_[0].run].header));
    if (points_.back().run + 1 < std::ssize(history_.runs)) facts += ", until " + day(points_.back().run);
    for (const Shift* shift : shifts_) {
      facts += fmt::format(" · <span class=\"{}\">{}{} {} {}{}</span>", tone(*shift),
                           percent_text(shift->size), shift->kind == ShiftKind::drift ? " drift" : "",
                           shift->kind == ShiftKind::drift ? "from" : "at", name(points_[shift->first].run),
                           shift->cause == Cause::code ? "" : " (" + name_of(shift->cause) + ")");
    }
    return fmt::format(
        "<figure id=\"s{0}\"><figcaption><b>{1}</b><span class=\"faint\">{2}</span></figcaption>"
        "<svg viewBox=\"0 0 560 222\" role=\"img\" aria-label=\"{1}\">{3}{4}{5}</svg></figure>\n",
        series_, xml_escaped(series.id), facts, times(), limits(), commits());
  }

 private:
  static const char* tone(const Shift& shift) {
    return shift.open ? "bad" : shift.size < 0 ? "good" : "moved";
  }
  std::string name(int run) const { return xml_escaped(run_name(history_.runs[run])); }
  std::string day(int run) const { return xml_escaped(history_.runs[run].day()); }
  double x_of(double run) const {
    return kChartLeft + kChartWidth * (run + 0.5) / static_cast<double>(history_.runs.size());
  }

  std::vector<double> column(float Point::*field) const {
    std::vector<double> values;
    values.reserve(points_.size());
    for (const Point& point : points_) values.push_back(point.*field);
    return values;
  }

  // The last piece has no length, and gives a series of one run its dot.
  std::string line(const char* style, const Panel& panel, float Point::*field) const {
    Path path;
    for (const Point& point : points_) path.to(point.run, panel.y(point.*field));
    return fmt::format(R"(<path class="{}" d="{}h0"/>)", style, path.text);
  }

  std::string framed(const Panel& panel, int ticks, const std::string& drawing) const {
    std::string svg;
    for (int tick = 0; tick < ticks; ++tick) {
      const double share = (tick + 0.5) / ticks;
      svg += fmt::format(
          R"(<path class="rule" d="M{0} {1:.0f}h{2}"/><text x="45" y="{1:.0f}" dy="4" text-anchor="end">{3}</text>)",
          kChartLeft, panel.top + share * panel.height, kChartWidth,
          figure(std::exp(std::lerp(panel.high, panel.low, share))));
    }
    return svg +
           fmt::format(
               R"(<svg x="{}" y="{}" width="{}" height="{}" viewBox="-0.5 0 {} {}" preserveAspectRatio="none" )"
               R"(data-low="{:.6f}" data-high="{:.6f}">{}</svg>)",
               kChartLeft, panel.top, kChartWidth, panel.height, history_.runs.size(), kHeightUnits,
               panel.low, panel.high, drawing);
  }

  std::string times() const {
    // A trend of shares of the limit has no place on an axis of time.
    const std::vector<Segment> none;
    const std::vector<Segment>& segments =
        findings_.rules.by_limit ? none : findings_.fits[series_].trend.segments;
    std::vector<double> needed = {points_.back().low, points_.back().high};
    for (const Segment& segment : segments) needed.insert(needed.end(), {segment.start, segment.end()});
    const Panel panel = panel_for(4, 140, column(&Point::time), needed);

    std::string drawing;
    for (const Event& event : findings_.events)
      drawing += fmt::format(R"(<path class="event" d="M{} 0v{}"/>)", event.run - 0.5, kHeightUnits);
    for (const Shift* shift : shifts_)
      drawing += fmt::format(R"(<path class="shift {}" d="M{} 0v{}"/>)", tone(*shift),
                             points_[shift->first].run - 0.5, kHeightUnits);
    Path band;
    for (const Point& point : points_) band.to(point.run, panel.y(point.low));
    for (auto point = points_.rbegin(); point != points_.rend(); ++point)
      band.to(point->run, panel.y(point->high));
    Path trend;
    for (const Segment& segment : segments) {
      trend.to(points_[segment.first].run, panel.y(segment.start));
      trend.to(points_[segment.last].run, panel.y(segment.end()));
    }
    drawing +=
        fmt::format(R"(<path class="interval" d="{}z"/>)", band.text) + line("time", panel, &Point::time);
    if (!segments.empty()) drawing += fmt::format(R"(<path class="trend" d="{}"/>)", trend.text);
    drawing +=
        fmt::format(R"(<path class="last" d="M{} {}h0"/>)", points_.back().run, panel.y(points_.back().time));
    return framed(panel, 4, drawing);
  }

  std::string limits() const {
    const Panel panel = panel_for(152, 38, column(&Point::limit), {points_.back().limit});
    return framed(panel, 1, line("limit", panel, &Point::limit)) +
           R"(<text x="45" y="162" text-anchor="end">limit</text>)";
  }

  std::string commits() const {
    const int last = static_cast<int>(history_.runs.size()) - 1;
    const int gaps = std::clamp(last, 1, 3);
    std::string svg;
    for (int tick = 0; tick <= std::min(last, gaps); ++tick) {
      const int run = last * tick / gaps;
      const double x = x_of(run);
      svg += fmt::format(
          R"(<path class="tick" d="M{0:.0f} 190v4"/><g text-anchor="{1}"><text x="{0:.0f}" y="205">{2}</text>)"
          R"(<text x="{0:.0f}" y="218">{3}</text></g>)",
          x,
          x < kChartLeft + 20                 ? "start"
          : x > kChartLeft + kChartWidth - 35 ? "end"
                                              : "middle",
          day(run), xml_escaped(shortened(history_.runs[run].header.ci_commit, 12).substr(0, 12)));
    }
    return svg;
  }

  const History& history_;
  const Findings& findings_;
  int series_;
  const std::vector<Point>& points_;
  const std::vector<const Shift*>& shifts_;
};

constexpr std::string_view kChartsHeading = R"(<h2>Every series</h2>
<p class="key faint">In µs: <span class="time">the median, with its 95% interval</span> <span class="trend">the trend</span>
<span class="limit">the limit</span> <span class="event">a change of the machine</span></p>
<p><input id="filter" type="search" placeholder="Filter by words of the id" aria-label="Filter the charts" hidden></p>
<div class="series">
)";

}  // namespace

std::string to_html(const History& history, const Findings& findings) {
  const Page page = history_page(history, findings);
  std::string html = verdict_html(page, findings.verdict, "history.css");

  // The charts follow the order of the tables, and the series that never moved come last.
  std::vector<std::vector<const Shift*>> shifts(history.series.size());
  std::vector<int> order;
  for (const ShiftGroup& group : findings.groups) {
    for (const Shift& shift : group) {
      if (shifts[shift.series].empty()) order.push_back(shift.series);
      shifts[shift.series].push_back(&shift);
    }
  }
  for (const bool current : {true, false}) {
    for (int s = 0; s < std::ssize(shifts); ++s) {
      if (shifts[s].empty() && current == (history.series[s].method == history.runs.back().method))
        order.push_back(s);
    }
  }
  html += kChartsHeading;
  for (const int s : order) html += SeriesChart(history, findings, s, shifts[s]).html();
  html += "</div>\n" + legend_html(page.sections) + "<ol id=\"runs\" hidden>";
  for (const Run& run : history.runs)
    html += "<li>" + xml_escaped(shortened(run.header.ci_commit) + " " + shortened(run.header.started));
  html += "</ol><div id=\"tip\" hidden></div>\n" + html_closing("history.js");
  return html;
}

}  // namespace gpubench

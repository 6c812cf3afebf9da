#include "report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/case.h"
#include "report/formats.h"

namespace gpubench {
namespace {

constexpr double kLeft = 52;
constexpr double kRight = 530;
constexpr double kTop = 30;
constexpr double kBottom = 260;

// Circle, square, triangle, diamond, inverted triangle. With seven colours, 35 series differ.
constexpr std::array kMarkers = {"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.5-3.5h7v7h-7z", "m0-5l4.5 8.5h-9z",
                                 "m0-5l5 5-5 5-5-5z", "m0 5l4.5-8.5h-9z"};
constexpr std::size_t kColours = 7;

class Axis {
 public:
  Axis(bool logarithmic, double from_pixel, double to_pixel)
      : logarithmic_(logarithmic), from_(from_pixel), to_(to_pixel) {
    if (!logarithmic) include(100);
  }

  void include(double value) {
    low_ = logarithmic_ ? std::min(low_, scaled(value) - 0.15) : 0;
    high_ = std::max(high_, logarithmic_ ? scaled(value) + 0.15 : 1.05 * value);
  }

  double pixel(double value) const { return std::lerp(from_, to_, (scaled(value) - low_) / (high_ - low_)); }

  std::vector<double> ticks() const {
    std::vector<double> ticks;
    if (!logarithmic_) {
      for (int i = 0; i * 25 * std::ceil(high_ / 150) <= high_; ++i)
        ticks.push_back(i * 25 * std::ceil(high_ / 150));
      return ticks;
    }
    const int step = 1 + static_cast<int>((high_ - low_) / 8);
    for (auto power = static_cast<int>(std::floor(low_)); power <= high_; power += step) {
      for (const double digit : {1, 2, 5}) {
        const double tick = digit * std::pow(10, power);
        if ((digit == 1 || high_ - low_ < 2.2) && scaled(tick) >= low_ && scaled(tick) <= high_)
          ticks.push_back(tick);
      }
    }
    return ticks;
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(std::max(value, 1e-12)) : value; }

  bool logarithmic_;
  double from_;
  double to_;
  double low_ = INFINITY;
  double high_ = -INFINITY;
};

std::string opening(const ChartSeries& series) {
  return fmt::format("<g class=\"s{}{}\">", series.style % kColours, series.dashed ? " dashed" : "");
}

std::string marker(const ChartSeries& series, double x, double y, const std::string& hover) {
  return fmt::format(R"(<path class="marker" d="M{:.1f} {:.1f}{}"><title>{}</title></path>)", x, y,
                     kMarkers.at(series.style % kMarkers.size()), xml_escaped(hover));
}

std::string series_svg(const ChartSeries& series, const Axis& x, const Axis& y) {
  const auto at = [&](const ChartPoint& point, double value) {
    return fmt::format("{:.1f},{:.1f} ", x.pixel(point.bytes), y.pixel(value));
  };
  std::string band;
  std::string line;
  std::string markers;
  for (const ChartPoint& point : series.points) {
    band += at(point, point.low);
    line += at(point, point.value);
    markers += marker(series, x.pixel(point.bytes), y.pixel(point.value), series.name + " " + point.hover);
  }
  std::for_each(series.points.rbegin(), series.points.rend(),
                [&](const ChartPoint& point) { band += at(point, point.high); });
  return fmt::format(R"({}<polygon points="{}"/><polyline points="{}"/>{}</g>)", opening(series), band, line,
                     markers);
}

}  // namespace

std::string chart_svg(const std::string& title, std::vector<ChartSeries> series, bool log_values) {
  Axis x(true, kLeft, kRight);
  Axis y(log_values, kBottom, kTop);
  for (ChartSeries& one : series) {
    std::ranges::stable_sort(one.points, {}, &ChartPoint::bytes);
    for (const ChartPoint& point : one.points) {
      x.include(point.bytes);
      for (const double value : {point.low, point.value, point.high}) y.include(value);
    }
  }
  std::string svg = fmt::format(
      R"(<svg class="chart" viewBox="0 0 560 300" role="img" aria-label="{0}"><text class="title" x="{1}" y="16">{0}</text>)"
      R"(<text x="{2}" y="296" text-anchor="middle">bytes moved</text>)",
      title, kLeft, (kLeft + kRight) / 2);
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<path class="rule" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="277" text-anchor="middle">{3}</text>)",
        x.pixel(tick), kTop, kBottom, bytes_to_text(tick));
  }
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="rule" d="M{0} {2:.1f}H{1}"/><text x="46" y="{2:.1f}" dy="4" text-anchor="end">{3:g}</text>)",
        kLeft, kRight, y.pixel(tick), tick);
  }
  for (const ChartSeries& one : series) svg += series_svg(one, x, y);
  return svg + "</svg>\n";
}

std::string legend_html(const std::vector<ChartSeries>& series) {
  std::string html = "<p class=\"legend\">";
  for (const ChartSeries& one : series) {
    html += fmt::format(
        R"(<span><svg width="36" height="12">{}<polyline points="0,6 36,6"/>{}</g></svg> {}</span> )",
        opening(one), marker(one, 18, 6, one.name), xml_escaped(one.name));
  }
  return html + "</p>\n";
}

}  // namespace gpubench

#pragma once

#include <string>
#include <vector>

namespace gpubench {

struct ChartPoint {
  double bytes;
  double value;
  double low;
  double high;
  std::string hover;
};

struct ChartSeries {
  std::string name;
  std::size_t style = 0;  // gives it a colour and, for those who do not see colours, a marker
  bool dashed = false;
  std::vector<ChartPoint> points;
};

// An SVG of values against the bytes moved, on a log axis. A linear value axis starts at 0.
std::string chart_svg(const std::string& title, std::vector<ChartSeries> series, bool log_values);

std::string legend_html(const std::vector<ChartSeries>& series);

}  // namespace gpubench

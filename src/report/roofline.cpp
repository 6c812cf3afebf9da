#include "report/roofline.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "report/quantities.h"

namespace gpubench {
namespace {

// The time of the launch by itself. What it adds to a context is no time in which bytes were moved.
Interval own_time_us(const Timing& timing) {
  if (const auto& context = timing.in_context)
    return {context->alone_us, context->alone_us, context->alone_us};
  return {timing.latency_us.median, timing.latency_us.ci_low, timing.latency_us.ci_high};
}

// Through the heights at each x, and a little beyond the ends, so that one case is enough for a line.
ChartSeries roof_through(const std::string& name, bool dashed, const std::map<double, double>& heights,
                         bool rises_with_x) {
  constexpr double kOverhang = 1.3;
  ChartSeries roof{.name = name, .dashed = dashed};
  const auto add = [&](const std::pair<const double, double>& point, double stretch) {
    const double y = point.second * (rises_with_x ? stretch : 1);
    roof.points.push_back({point.first * stretch, {y, y, y}});
  };
  add(*heights.begin(), 1 / kOverhang);
  for (const auto& point : heights) add(point, 1);
  add(*heights.rbegin(), kOverhang);
  return roof;
}

std::string roofline_caption(bool by_flops, bool has_peak, bool has_limit, const Results& run) {
  std::vector<std::string> sentences;
  if (!by_flops) sentences.emplace_back("The op states no FLOPs, so this shows bandwidth.");
  if (has_peak) {
    sentences.push_back(
        fmt::format("The solid roof is the memory's peak, {:.0f} GB/s{}.", run.device.peak_gbps,
                    run.settings.cache == CacheMode::warm ? ", which a warm cache can beat" : ""));
  }
  sentences.emplace_back(!has_limit ? "Each point is the launch alone, with no GEMMs round it."
                         : by_flops
                             ? "The dashed roof is the limit, which the matrix units' measured rate caps."
                             : "The dashed roof is the limit kernel, which only moves the bytes.");
  return join(sentences, " ");
}

}  // namespace

std::string roofline_html(const std::vector<DrawnProvider>& providers, const Results& run) {
  const bool by_flops = std::ranges::all_of(providers, [](const DrawnProvider& provider) {
    return std::ranges::all_of(provider.rows, [](const Row* row) { return row->problem.flops > 0; });
  });
  const char* unit = by_flops ? "TFLOPS" : "GB/s";
  Chart chart{fmt::format("Roofline, {}", unit), by_flops ? "FLOPs for each byte moved" : ""};
  std::map<double, double> peak;
  std::map<double, double> limit;
  for (const DrawnProvider& provider : providers) {
    ChartSeries series = provider.look;
    for (const Row* row : provider.rows) {
      const auto bytes = static_cast<double>(row->problem.traffic.total());
      if (bytes <= 0) continue;
      const auto flops = static_cast<double>(row->problem.flops);
      const double x = by_flops ? flops / bytes : bytes;
      const double work = by_flops ? flops / 1e6 : bytes / 1e3;  // over µs, it is in the chart's unit
      const Interval time = own_time_us(*row->timing);
      series.points.push_back(
          {x,
           {work / time.value, work / time.high, work / time.low},
           fmt::format("at {}: {} {}", to_text(row->problem.shape), figure(work / time.value), unit)});
      peak[x] = run.device.peak_gbps * (by_flops ? x / 1e3 : 1);
      if (!row->timing->in_context) limit[x] = std::max(limit[x], work / row->timing->limit_us);
    }
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  }
  if (chart.series.empty()) return "";
  const bool has_peak = run.device.peak_gbps > 0 && run.device.peak_gbps < 1e12;
  if (has_peak) chart.roofs.push_back(roof_through("memory peak", false, peak, by_flops));
  if (!limit.empty()) chart.roofs.push_back(roof_through("limit", true, limit, false));
  chart.caption = roofline_caption(by_flops, has_peak, !limit.empty(), run);
  return chart_html(std::move(chart));
}

}  // namespace gpubench

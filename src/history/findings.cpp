#include "history/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "history/stages.h"

namespace gpubench {
namespace {

constexpr int kRunsThatShowNoise = 6;

// The quickest level that a series has held.
struct Base {
  int place = 0;
  double value = 0;
  double variance = 1;
};

class Examiner {
 public:
  Examiner(const History& history, const HistoryRules& rules)
      : history_(history), tolerated_(std::log1p(rules.threshold)), found_{rules} {}

  Findings examine() && {
    found_.fits = fit_series(history_, found_.rules.by_limit);
    shifts_ = find_shifts(history_, found_.fits, tolerated_);
    std::vector<int> slower;
    std::vector<int> faster;
    for (int s = 0; s < std::ssize(shifts_); ++s) {
      const FittedSeries& fit = found_.fits[s];
      for (Shift& shift : shifts_[s]) explain(shift, history_, fit.trend, found_.rules);
      if (!is_judged(s)) continue;
      const double level = fit.trend.segments.back().end();
      const Base base = base_of(s, false);
      const double tolerated = tolerated_over(s, base);
      if (fit.values.back() - std::min(level, base.value) > tolerated) slower.push_back(s);
      if (level - fit.values.back() > tolerated) faster.push_back(s);
    }
    std::vector<bool> departed(shifts_.size());
    for (const Departure& departure : find_departures(history_, found_.fits, faster, -1)) add(departure);
    for (const Departure& departure : find_departures(history_, found_.fits, slower, 1))
      departed[departure.shift.series] = add(departure);
    for (int s = 0; s < std::ssize(shifts_); ++s) {
      if (is_judged(s)) judge(s, departed[s]);
    }
    judge_records(history_, found_);
    found_.events = find_events(history_);
    found_.groups = group_shifts(history_, shifts_);
    conclude();
    return std::move(found_);
  }

 private:
  const std::vector<Point>& points(int s) const { return history_.series[s].points; }
  bool allows(Obstacle obstacle) const { return found_.rules.allowed.contains(obstacle); }

  bool is_judged(int s) const {
    return points(s).size() > 1 && history_.series[s].method == history_.runs.back().method &&
           is_current(history_, points(s).back().run);
  }

  bool is_excused(Cause cause) const {
    return cause > Cause::unknown && !allows(cause >= Cause::limit ? Obstacle::noisy : Obstacle::device);
  }

  // Returns whether it is clear.
  bool add(Departure departure) {
    Shift& shift = departure.shift;
    if (!departure.clear) {
      if (shift.size > 0) awaited_.push_back(shift.series);
      return false;
    }
    explain(shift, history_, found_.fits[shift.series].trend, found_.rules);
    shifts_[shift.series].push_back(shift);
    return true;
  }

  // The first point whose level counts. A step that may lie on the accepted commit is taken to.
  int accepted_place(int s) const {
    const auto accepted = std::ranges::lower_bound(points(s), found_.rules.accepted_run, {}, &Point::run);
    int place = static_cast<int>(std::min(accepted, points(s).end() - 1) - points(s).begin());
    for (const Shift& shift : shifts_[s]) {
      if (shift.size > 0 && shift.earliest <= place && place < shift.first) place = shift.first;
    }
    return place;
  }

  // How far the machine has moved a series from a point to the last.
  double moved_by_machine(int s, int place) const {
    double sum = 0;
    for (const Shift& shift : shifts_[s]) {
      const double share = (shift.last - place) / (shift.last - shift.first + 1.0);
      if (is_excused(shift.cause)) sum += shift.size * std::clamp(share, 0.0, 1.0);
    }
    return sum;
  }

  // `as_today` gives each level as today's machine would have run it.
  Base base_of(int s, bool as_today) const {
    const FittedSeries& fit = found_.fits[s];
    const int from = accepted_place(s);
    // A level that is too new to be in the trend is known only by its runs.
    const bool departs =
        from + 3 > std::ssize(fit.values) && fit.values[from] - fit.trend.at(from) > 4 * fit.noise_at(from);
    if (departs || from > fit.trend.segments.back().last) return {from, fit.values[from]};
    Base base{from, HUGE_VAL};
    for (const Segment& segment : fit.trend.segments) {
      if (segment.last < from) continue;
      for (const int place : {std::max(segment.first, from), segment.last}) {
        const double value = segment.at(place) + (as_today ? moved_by_machine(s, place) : 0);
        if (value <= base.value) base = {place, value, segment.variance()};
      }
    }
    return base;
  }

  // The threshold, or more where an added time would pass that by its noise alone.
  double tolerated_over(int s, const Base& base) const {
    const Point& last = points(s).back();
    if (!last.in_context) return tolerated_;
    if (!found_.rules.by_limit) return std::max(tolerated_, context_noise_over(std::exp(base.value)));
    const double change_us = std::exp(last.time) - std::exp(points(s)[base.place].time);
    return is_context_noise(change_us) ? HUGE_VAL : tolerated_;
  }

  // How far the series now is above a base, or 0 if that is not beyond the threshold.
  double excess_over(int s, const Base& base, bool departed) const {
    const FittedSeries& fit = found_.fits[s];
    const Segment& level = fit.trend.segments.back();
    const double last = fit.values.back() - base.value;
    const double tolerated = tolerated_over(s, base);
    if (departed) return last > tolerated ? last : 0;
    const double held = level.end() - base.value;
    const double margin = 2 * fit.trend.slow_noise * std::sqrt(level.variance() + base.variance);
    const bool recovered = last <= tolerated && last < held - 4 * fit.whole_noise;
    return held - margin > tolerated && !recovered && base.place <= level.last ? held : 0;
  }

  // Before a series has shown its noise, a run must vouch for itself.
  bool is_too_noisy(int s, bool beyond) const {
    const std::vector<Point>& all = points(s);
    if (std::ssize(all) >= kRunsThatShowNoise || allows(Obstacle::noisy)) return false;
    const bool base_is_rough =
        std::all_of(all.begin(), all.end() - 1, [](const Point& point) { return point.too_few_samples; });
    const Base base = base_of(s, false);
    const double last = found_.fits[s].values.back() - base.value;
    const double tolerated = tolerated_over(s, base);
    const double margin = 2 * std::max(found_.fits[s].whole_noise, all.back().error());
    return all.back().too_few_samples || base_is_rough ||
           (beyond ? margin > last : margin > tolerated && last + margin > tolerated);
  }

  void judge(int s, bool departed) {
    ++found_.compared;
    const Base base = base_of(s, false);
    const double size = excess_over(s, base, departed);
    if (is_too_noisy(s, size > 0)) {
      noisy_.push_back(s);
      return;
    }
    if (size == 0) return;
    std::erase(awaited_, s);
    const bool by_code = excess_over(s, base_of(s, true), departed) > 0;
    Excess excess{s, std::min(base.place, static_cast<int>(points(s).size()) - 2), size};
    bool explained = false;
    for (Shift& shift : shifts_[s]) {
      shift.open = shift.size > 0 && (!shift.confirmed || (shift.last > base.place && !is_undone(shift)));
      explained = explained || shift.open;
      if (!by_code && shift.size > 0 && is_excused(shift.cause)) excess.cause = shift.cause;
    }
    if (!explained) {  // Its moves are each too small for a report.
      const int first = excess.base_place + 1;
      Shift drift{s, ShiftKind::drift, first, static_cast<int>(points(s).size()) - 1, size, first, first};
      drift.cause =
          code_change(history_.runs[points(s)[excess.base_place].run], history_.runs[points(s).back().run]);
      drift.open = true;
      shifts_[s].push_back(drift);
    }
    (excess.cause == Cause::code ? found_.regressions : excused_).push_back(excess);
  }

  // Whether the series came at least halfway back at some later time.
  bool is_undone(const Shift& shift) const {
    const Trend& trend = found_.fits[shift.series].trend;
    const double halfway = trend.at(shift.last) - shift.size / 2;
    return std::ranges::any_of(trend.segments, [&](const Segment& segment) {
      return segment.first > shift.last && std::min(segment.start, segment.end()) < halfway;
    });
  }

  std::string some_series(const std::vector<int>& series) const {
    return fmt::format("{} series, {}{},", series.size(), series.size() == 1 ? "" : "such as ",
                       shortened(history_.series[series[0]].id));
  }

  void obstruct_by_machine() {
    constexpr auto kChanges =
        name_list("", "", "the card changed", "the driver changed", "the toolkit changed",
                  "the limit kernel slowed too", "the card was shared or throttled");
    for (std::size_t cause = 0; cause < kChanges.size(); ++cause) {
      std::vector<int> series;
      for (const Excess& excess : excused_) {
        if (excess.cause == static_cast<Cause>(cause)) series.push_back(excess.series);
      }
      if (series.empty()) continue;
      found_.obstacles.push_back(
          fmt::format("{} slowed when {} (--accept {} takes the new level, and --allow {} judges it)",
                      some_series(series), kChanges.at(cause), run_name(history_.runs.back()),
                      static_cast<Cause>(cause) >= Cause::limit ? "noisy" : "device"));
    }
  }

  void conclude() {
    const int last_run = static_cast<int>(history_.runs.size()) - 1;
    obstruct_by_machine();
    if (!history_.runs.back().header.complete && !allows(Obstacle::incomplete))
      found_.obstacles.emplace_back("the last run is incomplete (--allow incomplete)");
    if (!noisy_.empty())
      found_.obstacles.push_back(some_series(noisy_) + (noisy_.size() == 1 ? " has" : " have") +
                                 " too few samples or runs for the noise (--allow noisy)");
    bool compared_last = false;
    for (int s = 0; s < std::ssize(shifts_); ++s)
      compared_last = compared_last || (is_judged(s) && points(s).back().run == last_run);
    if (!compared_last) {
      const bool anew = !found_.events.empty() && found_.events[0].run == last_run;
      found_.obstacles.push_back(
          "nothing was compared: " +
          (anew ? found_.events[0].text : "no row has a time in both the last run and an earlier one"));
    }
    if (!awaited_.empty()) {
      found_.notices.push_back(
          some_series(awaited_) + (awaited_.size() == 1 ? " is" : " are") +
          " slow in the last run, but no more than lone runs often are here; the next run will tell");
    }
    std::ranges::sort(found_.regressions, {},
                      [](const Excess& excess) { return std::pair(-excess.size, excess.series); });
    found_.verdict = !found_.regressions.empty() || !found_.failures.empty() ? CompareVerdict::regression
                     : found_.obstacles.empty()                              ? CompareVerdict::pass
                                                                             : CompareVerdict::cannot_judge;
  }

  const History& history_;
  double tolerated_;
  Findings found_;
  ShiftsOfSeries shifts_;
  std::vector<Excess> excused_;
  std::vector<int> awaited_;
  std::vector<int> noisy_;
};

}  // namespace

bool is_current(const History& history, int run) {
  const Results& header = history.runs[run].header;
  const Results& last = history.runs.back().header;
  const bool sister_shard = header.shard && last.shard && header.shard->sweep == last.shard->sweep &&
                            header.ci_commit == last.ci_commit;
  return run + 1 == std::ssize(history.runs) || sister_shard;
}

Findings examine(const History& history, const HistoryRules& rules) {
  return Examiner(history, rules).examine();
}

}  // namespace gpubench

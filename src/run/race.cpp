#include "run/race.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "measure/recording.h"
#include "ops/catalogue.h"

namespace gpubench {
namespace {

// A provider's batch or the limit's. Its index is that of its samples.
struct Lane : Recording {
  Entry* entry = nullptr;  // null for a limit
};

class Race {
 public:
  explicit Race(const Track& track)
      : track_(track),
        device_(track.workspace.device()),
        traffic_(op_of(track.workspace.problem()).traffic(track.workspace.problem())),
        recorder_{device_, track.settings, track.plan, traffic_, track.workspace.memory()} {}

  void run(std::vector<Entry>& entries) {
    track_.checker.prepare_timing();
    // All bind before any records, so that no graph's freed temporary becomes a bound tensor.
    for (Entry& entry : entries)
      entry.attempt(Step::timing, [&] { track_.checker.bind_slots(entry.launcher); });
    for (Entry& entry : entries) entry.attempt(Step::timing, [&] { add_provider(entry); });
    if (lanes_.empty()) return;
    for (const Entry& entry : entries) {
      if (entry.running()) add_limit(entry.launcher.dependent_launch);
    }
    samples_ = track_.sampler.sample(subjects(), baseline_lane().value_or(0));
    const std::optional<DeviceState> state = device_.state();

    track_.checker.note_timing_done();
    for (const Lane& lane : lanes_) {
      if (lane.entry == nullptr) continue;
      lane.entry->attempt(Step::checking, [&] {
        lane.entry->record(track_.checker.check_batch(lane.entry->launcher, *lane.batch,
                                                      std::min(lane.launches, track_.plan.slots)));
      });
    }
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
      if (lanes_[lane].entry != nullptr && lanes_[lane].entry->running()) report(lane, state);
    }
  }

 private:
  void add_provider(Entry& entry) {
    const auto launch = [this, &entry](int slot) {
      entry.launcher.launch(track_.workspace.tensors(slot), device_.stream());
    };
    lanes_.push_back({recorder_.record_fitting(launch), &entry});
  }

  void add_limit(bool dependent_launch) {
    if (!limit_lanes_.emplace(dependent_launch, lanes_.size()).second) return;
    const auto launch = [this](int slot, LimitShape shape) {
      device_.move_bytes(track_.workspace.output_memory(slot), track_.workspace.input_memory(slot), traffic_,
                         shape);
    };
    lanes_.push_back({recorder_.record_limit(launch, dependent_launch)});
  }

  std::vector<Subject> subjects() const {
    std::vector<Subject> subjects;
    subjects.reserve(lanes_.size());
    for (const Lane& lane : lanes_) {
      const auto sample = [this, &lane] {
        const auto range = device_.profiler_range(lane.entry != nullptr ? lane.entry->row.provider : "limit");
        if (lane.entry == nullptr) return std::optional(lane.batch->time_us());
        std::optional<double> time;
        lane.entry->attempt(Step::timing, [&] { time = lane.batch->time_us(); });
        return time;
      };
      subjects.push_back({sample, lane.launches});
    }
    return subjects;
  }

  std::optional<std::size_t> baseline_lane() const {
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
      const Entry* entry = lanes_[lane].entry;
      if (entry != nullptr && entry->running() && entry->row.provider == track_.settings.baseline)
        return lane;
    }
    return std::nullopt;
  }

  // The least time that the tensor cores need for the case.
  double products_us(const Row& row) const {
    const double tflops = row.flops > 0 ? device_.matrix_tflops(row.problem.dtype) : 0;
    return tflops > 0 ? static_cast<double>(row.flops) / (1e6 * tflops) : 0;
  }

  void report(std::size_t lane, const std::optional<DeviceState>& state) const {
    Entry& entry = *lanes_[lane].entry;
    Row& row = entry.row;
    const std::vector<double>& own = samples_.of_subject[lane];
    const double limit_us = std::max(
        median_of(samples_.of_subject[limit_lanes_.at(entry.launcher.dependent_launch)]), products_us(row));
    row.timing = {estimate_latency(own), own, lanes_[lane].launches, samples_.stop, limit_us};
    if (const auto baseline = baseline_lane()) {
      row.speedup = *baseline == lane ? Speedup{} : estimate_speedup(samples_.of_subject[*baseline], own);
    }
    row.device_state = state;
    std::ranges::move(timing_warnings(row, *lanes_[lane].batch, device_.info(), track_.settings),
                      std::back_inserter(row.warnings));
  }

  const Track& track_;
  Device& device_;
  Traffic traffic_;
  Recorder recorder_;
  std::vector<Lane> lanes_;
  std::map<bool, std::size_t> limit_lanes_;  // by whether the launch is dependent
  Samples samples_;
};

}  // namespace

void race(const Track& track, std::vector<Entry>& entries) { Race(track).run(entries); }

std::vector<std::string> timing_warnings(const Row& row, const Batch& batch, const DeviceInfo& device,
                                         const Settings& settings) {
  // A kernel can beat the limit by a percent or two, and by more where launching is most of the time.
  constexpr double kSuspectPctOfLimit = 125;
  constexpr double kNoisyWidth = 0.05;
  std::vector<std::string> warnings = batch.warnings();
  if (!row.timing || device.id.kind == DeviceKind::host) return warnings;
  if (settings.cache == CacheMode::cold && device.peak_gbps > 0 && row.gbps() > device.peak_gbps) {
    warnings.push_back(fmt::format(
        "it implies more than the memory's peak of {:.0f} GB/s, so it skips work or keeps data in a cache",
        device.peak_gbps));
  } else if (settings.cache == CacheMode::cold && row.pct_of_limit() > kSuspectPctOfLimit) {
    warnings.emplace_back(
        "it is well beyond the limit, so it skips work, keeps data in a cache, or overlaps its launches");
  }
  if (row.device_state && !row.device_state->throttle_reasons.empty()) {
    warnings.push_back(fmt::format(
        "the card was throttled ({}); trust the speedup more than the time, or rerun on a cooler card",
        join(row.device_state->throttle_reasons, ", ")));
  }
  if (row.device_state && row.device_state->other_processes > 0)
    warnings.emplace_back("another process was on the card; rerun with the card to yourself");
  const Latency& latency = row.timing->latency_us;
  if (row.timing->stop == StopReason::budget &&
      latency.ci_high - latency.ci_low > kNoisyWidth * latency.median) {
    warnings.emplace_back("its time was still uncertain by over 5% when the budget ended; raise --budget");
  }
  return warnings;
}

}  // namespace gpubench

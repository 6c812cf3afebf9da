#include "run/timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "measure/probes.h"
#include "measure/recorder.h"

namespace gpubench {
namespace {

// A batch whose failure costs its row alone. The limit's has no row.
class RowBatch : public Batch {
 public:
  RowBatch(std::unique_ptr<Batch> batch, PendingRow* row, Device& device)
      : Batch(batch->launches()), batch_(std::move(batch)), row_(row), device_(device) {}

  double time_us() override {
    const auto range = device_.profiler_range(row_ != nullptr ? row_->provider : "limit");
    if (row_ == nullptr) return batch_->time_us();
    double time = 0;
    row_->attempt(Step::timing, [&] { time = batch_->time_us(); });
    return time;
  }

  bool failed() const override { return row_ != nullptr && !row_->running(); }

  Batch& recorded() const { return *batch_; }
  PendingRow* row() const { return row_; }

 private:
  std::unique_ptr<Batch> batch_;
  PendingRow* row_;
  Device& device_;
};

// No launch may see what another left in a tensor that it changes, or the values would run off to infinity.
// Cold, each launch has a slot of its own. Warm, they share one, which is restored before each.
Recorder recorder_for(CaseMemory& memory, Checker& checker, const Settings& settings, BatchPlan plan,
                      bool any_in_place) {
  Device& device = memory.device();
  Recorder recorder{device, settings, plan, memory.problem().traffic, memory.bytes()};
  if (any_in_place && settings.cache == CacheMode::warm) {
    recorder.contexts.push_back(
        {.before = [&checker](int /*slot*/) { checker.refill(); }, .subtracted = true});
  } else if (memory.problem().works_in_place() && settings.cache == CacheMode::warm) {
    memory.keep_first_slot();
    recorder.contexts.push_back(
        {.before = [&memory](int /*slot*/) { memory.restore_first_slot(); }, .subtracted = true});
  } else if (any_in_place || memory.problem().works_in_place()) {
    recorder.reset = [&checker, &device] {
      checker.refill();
      device.synchronize();
    };
  }
  if (settings.spacer)
    recorder.contexts.push_back({[&device](int /*slot*/) { device.launch_empty_kernel(); }});
  return recorder;
}

class CaseTiming {
 public:
  CaseTiming(CaseMemory& memory, Checker& checker, const Settings& settings, BatchPlan plan,
             bool any_in_place)
      : memory_(memory),
        checker_(checker),
        settings_(settings),
        device_(memory.device()),
        recorder_(recorder_for(memory, checker, settings, plan, any_in_place)) {}

  void run(std::vector<PendingRow>& rows, Sampler& sampler) {
    // All bind before any records, so that no graph's freed temporary becomes a bound tensor.
    for (PendingRow& row : rows) row.attempt(Step::timing, [&] { checker_.bind_slots(row.launcher); });
    for (PendingRow& row : rows) row.attempt(Step::timing, [&] { add_provider(row); });
    const std::size_t providers = batches_.size();
    if (providers == 0) return;
    for (const PendingRow& row : rows) {
      if (row.running()) add_limit(row.launcher.dependent_launch);
    }
    std::vector<Batch*> sampled;
    for (RowBatch& batch : batches_) sampled.push_back(&batch);
    samples_ = sampler.sample(sampled, baseline_batch().value_or(0));
    const std::optional<DeviceState> state = device_.state();

    checker_.note_timing_done();
    for (std::size_t at = 0; at < providers; ++at) {
      PendingRow& row = *batches_[at].row();
      row.attempt(Step::checking,
                  [&] { row.record(checker_.check_batch(row.launcher, batches_[at].recorded())); });
    }
    for (PendingRow& row : rows) row.attempt(Step::timing, [&] { run_probes(row); });
    for (std::size_t at = 0; at < providers; ++at) {
      PendingRow& row = *batches_[at].row();
      row.attempt(Step::checking, [&] {
        row.record(checker_.check_no_gain(batches_[at].recorded(), median_of(samples_.of_batch[at])));
      });
    }
    for (std::size_t at = 0; at < providers; ++at) {
      if (!batches_[at].failed()) report(at, state);
    }
  }

 private:
  void add_provider(PendingRow& row) {
    const auto launch = [this, &row](int slot) {
      row.launcher.launch(memory_.tensors(slot), device_.stream());
    };
    batches_.emplace_back(recorder_.record_fitting(launch), &row, device_);
  }

  void add_limit(bool dependent_launch) {
    if (!limit_batches_.emplace(dependent_launch, batches_.size()).second) return;
    const auto launch = [this](int slot, LimitShape shape) {
      device_.move_bytes(memory_.output_memory(slot), memory_.input_memory(slot), recorder_.traffic, shape);
    };
    batches_.emplace_back(recorder_.record_limit(launch, dependent_launch), nullptr, device_);
  }

  void run_probes(PendingRow& row) const {
    for (const Probe& probe : all_probes()) {
      if (std::ranges::count(settings_.probes, probe.name) == 0) continue;
      row.measurements.merge(
          probe.measure(device_, [&] { row.launcher.launch(memory_.tensors(0), device_.stream()); }));
    }
  }

  std::optional<std::size_t> baseline_batch() const {
    for (std::size_t at = 0; at < batches_.size(); ++at) {
      const PendingRow* row = batches_[at].row();
      if (row != nullptr && row->running() && row->provider == settings_.baseline) return at;
    }
    return std::nullopt;
  }

  // The least time that the tensor cores need for the case. Their rate is not measured for 8-bit types.
  double products_us() const {
    const Problem& problem = memory_.problem();
    const bool narrow = std::ranges::any_of(problem.inputs, [](const TensorSpec& input) {
      return size_of(input.dtype) == 1 && input.dtype != DType::boolean;
    });
    const double tflops = problem.flops > 0 && !narrow ? device_.matrix_tflops(problem.dtype) : 0;
    return tflops > 0 ? static_cast<double>(problem.flops) / (1e6 * tflops) : 0;
  }

  void report(std::size_t at, const std::optional<DeviceState>& state) const {
    PendingRow& row = *batches_[at].row();
    const std::vector<double>& own = samples_.of_batch[at];
    const double limit_us = std::max(
        median_of(samples_.of_batch[limit_batches_.at(row.launcher.dependent_launch)]), products_us());
    row.timing = {estimate_latency(own), own, batches_[at].launches(), samples_.stop, limit_us};
    if (const auto baseline = baseline_batch())
      row.speedup = *baseline == at ? Speedup{} : estimate_speedup(samples_.of_batch[*baseline], own);
    row.device_state = state;
    std::ranges::move(timing_warnings(row, batches_[at].recorded(), device_.info(), settings_),
                      std::back_inserter(row.warnings));
  }

  CaseMemory& memory_;
  Checker& checker_;
  const Settings& settings_;
  Device& device_;
  Recorder recorder_;
  std::deque<RowBatch> batches_;               // the providers', then the limits'
  std::map<bool, std::size_t> limit_batches_;  // by whether the launch is dependent
  Samples samples_;
};

}  // namespace

void time_rows(std::vector<PendingRow>& rows, CaseMemory& memory, Checker& checker, Sampler& sampler,
               const Settings& settings, BatchPlan plan) {
  checker.fill(memory.slot_count());
  CaseTiming(memory, checker, settings, plan, any_works_in_place(rows)).run(rows, sampler);
}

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

#include "run/timing/timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "core/measurement.h"
#include "results/result.h"
#include "run/explain/explain.h"
#include "run/timing/in_context.h"
#include "run/timing/sampler.h"

namespace gpubench {
namespace {

// No launch may see what another left in a tensor that it changes, or the values would run off to infinity.
// Cold, each launch has a slot of its own. Warm, they share one, which is restored before each.
Recorder recorder_for(CaseMemory& memory, Checker& checker, const Settings& settings, BatchPlan plan,
                      bool any_in_place) {
  Device& device = memory.device();
  Recorder recorder{device, settings, plan, memory.problem().traffic, memory.bytes()};
  if (any_in_place && settings.cache == CacheMode::warm) {
    recorder.preludes.push_back(
        {.enqueue = [&checker](int /*slot*/) { checker.refill(); }, .subtracted = true});
  } else if (memory.problem().works_in_place() && settings.cache == CacheMode::warm) {
    memory.keep_first_slot();
    recorder.preludes.push_back(
        {.enqueue = [&memory](int /*slot*/) { memory.restore_first_slot(); }, .subtracted = true});
  } else if (any_in_place || memory.problem().works_in_place()) {
    recorder.reset = [&checker, &device] {
      checker.refill();
      device.synchronize();
    };
  }
  if (settings.spacer)
    recorder.preludes.push_back({[&device](int /*slot*/) { device.launch_empty_kernel(1, 1); }});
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
    sampled.reserve(batches_.size());
    for (RowBatch& batch : batches_) sampled.push_back(&batch);
    samples_ = sampler.sample(sampled, index_of_provider(batches_, settings_.baseline).value_or(0));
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
    for (std::size_t at = 0; at < providers && settings_.explain; ++at) {
      PendingRow& row = *batches_[at].row();
      row.attempt(Step::timing, [&] {
        checker_.refill();
        explain_row(row, batches_[at].recorded(), recorder_, memory_);
      });
    }
  }

 private:
  void add_provider(PendingRow& row) {
    const auto launch = [this, &row](int slot) {
      row.launcher.launch(memory_.tensors(slot), device_.stream());
    };
    batches_.emplace_back(recorder_of(row.launcher).record_fitting(launch), &row, device_);
  }

  // Launcher::restore runs after the inputs are restored, since the state that it restores may lie in one.
  Recorder recorder_of(const Launcher& launcher) const {
    Recorder own = recorder_;
    if (!launcher.uses_up_state()) return own;
    const auto restore = [this, &launcher](int slot) {
      launcher.restore(memory_.tensors(slot), device_.stream());
    };
    if (settings_.cache == CacheMode::warm) {
      own.preludes.insert(own.preludes.end() - (settings_.spacer ? 1 : 0),
                          {.enqueue = restore, .subtracted = true});
      return own;
    }
    own.plan.launches = own.plan.slots;
    own.reset = [this, restore] {
      if (recorder_.reset) recorder_.reset();
      for (int slot = 0; slot < memory_.slot_count(); ++slot) restore(slot);
      device_.synchronize();
    };
    return own;
  }

  void add_limit(bool dependent_launch) {
    if (!limit_batches_.emplace(dependent_launch, batches_.size()).second) return;
    const auto launch = [this](int slot, LimitVariant variant) {
      device_.move_bytes(memory_.output_memory(slot), memory_.input_memory(slot), recorder_.traffic, variant);
    };
    batches_.emplace_back(recorder_.record_limit(launch, dependent_launch), nullptr, device_);
  }

  void run_probes(PendingRow& row) const {
    for (const Probe& probe : all_probes()) {
      const bool is_implied = settings_.explain && may_repeat_unrestored(row.problem);
      if (!is_implied && std::ranges::count(settings_.probes, probe.name) == 0) continue;
      row.measurements.merge(
          probe.measure(device_, [&] { row.launcher.launch(memory_.tensors(0), device_.stream()); }));
    }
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
    if (const auto baseline = index_of_provider(batches_, settings_.baseline))
      row.speedup = *baseline == at ? Speedup{} : estimate_speedup(samples_.of_batch[*baseline], own);
    row.device_state = state;
    if (settings_.context != ContextKind::none) return;  // time_in_context() replaces these times.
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
  if (settings.context != ContextKind::none) time_in_context(rows, memory, sampler, settings);
}

std::vector<std::string> timing_warnings(const Row& row, const Batch& batch, const DeviceInfo& device,
                                         const Settings& settings) {
  // A kernel can beat the limit by a percent or two, and by more where launching is most of the time.
  constexpr double kImplausiblePctOfLimit = 125;
  constexpr double kNoisyWidth = 0.05;
  std::vector<std::string> warnings = batch.warnings();
  if (!row.timing || device.id.kind == DeviceKind::host) return warnings;
  const std::optional<ContextTiming>& context = row.timing->in_context;
  const bool moves_every_byte = settings.cache == CacheMode::cold && !context;
  if (moves_every_byte && device.peak_gbps > 0 && row.gbps() > device.peak_gbps) {
    warnings.push_back(fmt::format(
        "it implies more than the memory's peak of {:.0f} GB/s, so it skips work or keeps data in a cache",
        device.peak_gbps));
  } else if (moves_every_byte && row.pct_of_limit() > kImplausiblePctOfLimit) {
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
  const double noise_us = std::max(kNoisyWidth * latency.median, context ? kContextNoiseUs : 0);
  if (context && (context->control_us.ci_low > noise_us || context->control_us.ci_high < -noise_us)) {
    warnings.push_back(
        fmt::format("no kernel at all seemed to add {:.2f} µs, so its time may be off by as much",
                    context->control_us.median));
  }
  if (row.timing->stop == StopReason::budget && latency.ci_high - latency.ci_low > noise_us) {
    warnings.emplace_back("its time was still uncertain by over 5% when the budget ended; raise --budget");
  }
  return warnings;
}

}  // namespace gpubench

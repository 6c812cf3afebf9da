#include "run/timing/in_context.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <deque>

#include "core/estimate.h"
#include "core/op.h"
#include "run/timing/sampler.h"
#include "run/timing/timing.h"

namespace gpubench {
namespace {

constexpr double kMlpBatchUs = 800;
constexpr double kMostLayers = 32;
constexpr double kUsualTflops = 600;

std::int64_t rows_of(const TensorLayout& tensor) { return tensor.elements() / tensor.columns(); }

bool is_float_matrix(const TensorLayout& tensor) {
  const bool multiplies =
      tensor.dtype == DType::bf16 || tensor.dtype == DType::fp16 || tensor.dtype == DType::fp32;
  return multiplies && tensor.shape.size() >= 2 && tensor.elements() > 0 && tensor.strides.back() == 1 &&
         tensor.row_stride() >= tensor.columns() &&
         std::max(rows_of(tensor), tensor.row_stride()) <= INT32_MAX &&
         tensor.span() == (rows_of(tensor) - 1) * tensor.row_stride() + tensor.columns();
}

// Its first output, or else the first tensor that it changes in place.
const TensorSpec* result_of(const Problem& problem) {
  if (!problem.outputs.empty()) return &problem.outputs.front();
  const auto changed = std::ranges::find(problem.inputs, Role::in_place, &TensorSpec::role);
  return changed == problem.inputs.end() ? nullptr : &*changed;
}

bool comes_from_product(const TensorLayout& input, const TensorLayout& result) {
  return is_float_matrix(input) && input.dtype == result.dtype && rows_of(input) == rows_of(result) &&
         input.columns() >= result.columns();
}

using SamplesOfBatch = std::vector<std::vector<double>>;

// The batches are the products alone, the same again as a control, the limit's, and then the providers'.
constexpr std::size_t kBare = 0;
constexpr std::size_t kControl = 1;

constexpr int kGraphInstances = 5;

// Samples at one position were taken in one round, so drift cancels in their difference.
std::vector<double> added_by(const SamplesOfBatch& samples, std::size_t batch) {
  std::vector<double> added = samples[batch];
  for (std::size_t round = 0; round < added.size(); ++round) added[round] -= samples[kBare][round];
  return added;
}

// Noise can make a round's difference negative, which no time or ratio can be.
std::vector<double> as_times(std::vector<double> added) {
  for (double& time : added) time = std::max(time, kOneTickUs);
  return added;
}

bool differences_are_precise(const SamplesOfBatch& samples) {
  constexpr double kTightUs = 0.1;  // full widths
  constexpr double kTightFraction = 0.02;
  for (std::size_t batch = kControl + 1; batch < samples.size(); ++batch) {
    if (samples[batch].empty()) continue;
    const Latency added = estimate_latency(added_by(samples, batch));
    if (added.ci_high - added.ci_low > std::max(kTightUs, kTightFraction * added.median)) return false;
  }
  return true;
}

class ContextTimer {
 public:
  ContextTimer(CaseMemory& memory, const Settings& settings)
      : memory_(memory),
        settings_(settings),
        device_(memory.device()),
        mlp_(device_, memory.problem(), memory.whole_inputs(), settings) {}

  void run(std::vector<PendingRow>& rows, Sampler& sampler) {
    // cuBLAS loads and chooses its kernels at their first use, which no graph can capture.
    mlp_.up(0);
    mlp_.down(0, mlp_.stand_in());
    mlp_.down(0, own_result());
    device_.synchronize();
    for (std::size_t at = kBare; at <= kControl; ++at) add_batch(nullptr, [this] { return mlp_.stand_in(); });
    for (const LimitVariant variant : device_.limit_variants(false)) {
      add_batch(nullptr, [this, variant] {
        device_.move_bytes(memory_.output_memory(0), memory_.input_memory(0), memory_.problem().traffic,
                           variant);
        return own_result();
      });
    }
    first_provider_ = batches_.size();
    for (PendingRow& row : rows)
      row.attempt(Step::timing, [&] { add_batch(&row, [this, &row] { return launch(row.launcher); }); });
    std::vector<Batch*> sampled;
    sampled.reserve(batches_.size());
    for (RowBatch& batch : batches_) sampled.push_back(&batch);
    samples_ = sampler.sample_until(sampled, differences_are_precise);
    const std::optional<DeviceState> state = device_.state();
    for (std::size_t at = first_provider_; at < batches_.size(); ++at) {
      PendingRow& row = *batches_[at].row();
      row.attempt(Step::checking, [&] { row.record(check(row.launcher, batches_[at].recorded())); });
    }
    for (std::size_t at = first_provider_; at < batches_.size(); ++at) {
      if (!batches_[at].failed()) report(at, state);
    }
  }

 private:
  TensorView own_result() const {
    const std::vector<TensorSpec>& inputs = memory_.problem().inputs;
    if (!memory_.problem().outputs.empty()) return memory_.tensors(0).outputs.front();
    return memory_
        .whole_inputs()[std::ranges::find(inputs, Role::in_place, &TensorSpec::role) - inputs.begin()];
  }

  TensorView launch(const Launcher& launcher) const {
    launcher.launch(memory_.tensors(0), device_.stream());
    const bool allocates = launcher.first_result && !memory_.problem().outputs.empty();
    return allocates ? launcher.first_result(memory_.tensors(0)) : own_result();
  }

  // `between` enqueues what stands between the products, and gives the tensor that the second one reads.
  void add_batch(PendingRow* row, const std::function<TensorView()>& between) {
    const auto layer = [this, between](int number) {
      mlp_.up(number);
      mlp_.down(number, between());
    };
    const Traffic weights{mlp_.weight_bytes(), 0};
    const BatchSpec spec{layer,   mlp_.layers(),   settings_.timer, CacheMode::cold,
                         weights, memory_.bytes(), kGraphInstances};
    batches_.emplace_back(device_.record(spec), row, device_);
  }

  // The oracle does not know these inputs, so the provider is held to what it gives for them on an idle
  // device.
  CheckResult check(const Launcher& launcher, Batch& batch) const {
    const auto collect = [&] {
      device_.synchronize();
      if (launcher.collect) launcher.collect(device_.stream());
    };
    const auto differences_when_idle = [&] {
      memory_.keep_first_slot();
      mlp_.up(mlp_.layers() - 1);
      device_.synchronize();
      launch(launcher);
      collect();
      // Another order of a sum moves a result a little, and a stale input a lot.
      const Difference difference = memory_.difference_from_kept();
      return difference.max_rel < 0.01 ? 0 : difference.elements;
    };
    batch.time_us();
    collect();
    const std::int64_t differences = differences_when_idle();
    // Sums by atomics, for one, differ from launch to launch.
    if (differences == 0 || differences_when_idle() > 0 || differences_when_idle() > 0) return {};
    return {.fault = fmt::format("right alone, but {} {} when it follows a matrix product; it may read "
                                 "its input before that is written",
                                 counted(differences, "element"), differences == 1 ? "differs" : "differ"),
            .failure = FailureKind::stream};
  }

  void report(std::size_t at, const std::optional<DeviceState>& state) const {
    const auto times_of = [&](std::size_t batch) { return as_times(added_by(samples_.of_batch, batch)); };
    PendingRow& row = *batches_[at].row();
    double limit_us = INFINITY;
    for (std::size_t limit = kControl + 1; limit < first_provider_; ++limit)
      limit_us = std::min(limit_us, median_of(times_of(limit)));
    const ContextTiming context{median_of(samples_.of_batch[kBare]),
                                estimate_latency(added_by(samples_.of_batch, kControl)),
                                row.timing->latency_us.median};
    const std::vector<double> own = times_of(at);
    row.timing = {estimate_latency(own), own, mlp_.layers(), samples_.stop, limit_us, context};
    row.speedup.reset();
    if (const auto baseline = index_of_provider(batches_, settings_.baseline))
      row.speedup = *baseline == at ? Speedup{} : estimate_speedup(times_of(*baseline), own);
    row.device_state = state;
    if (const double added_us = median_of(added_by(samples_.of_batch, at)); added_us <= 0) {
      row.warnings.push_back(
          fmt::format("the layer was {:.2f} µs quicker with it than without, so it has the least time that a "
                      "row can have, and its speedup means nothing",
                      -added_us));
    }
    std::ranges::move(timing_warnings(row, batches_[at].recorded(), device_.info(), settings_),
                      std::back_inserter(row.warnings));
  }

  CaseMemory& memory_;
  const Settings& settings_;
  Device& device_;
  Mlp mlp_;
  std::deque<RowBatch> batches_;
  std::size_t first_provider_ = 0;
  Samples samples_;
};

}  // namespace

std::optional<std::string> why_not_in_mlp(const Problem& problem) {
  const TensorSpec* result = result_of(problem);
  if (problem.mode != Mode::fwd) return "--context mlp is for a forward pass";
  if (problem.family != "python" && problem.flops > 0 && problem.params.contains(kHidden))
    return "--context mlp brings a first product, and this op has its own";
  if (result == nullptr || !is_float_matrix(*result))
    return "--context mlp needs an op whose result is a matrix of bf16, fp16 or fp32";
  if (result->partly_specified)
    return "--context mlp needs an op that writes every row, as one with experts does not";
  if (std::ranges::none_of(problem.inputs,
                           [&](const TensorSpec& input) { return comes_from_product(input, *result); }))
    return "--context mlp needs an input with the result's rows and dtype, and at least its width";
  return std::nullopt;
}

Mlp::Mlp(Device& device, const Problem& problem, const std::vector<TensorView>& inputs,
         const Settings& settings)
    : device_(device),
      hidden_(settings.hidden),
      scale_(problem.values.distribution == Distribution::zeros ? 0
                                                                : static_cast<float>(problem.values.scale)) {
  const TensorSpec& result = *result_of(problem);
  const std::int64_t rows = rows_of(result);
  std::int64_t columns = result.columns();
  for (const TensorView& input : inputs) {
    if (!comes_from_product(input, result)) continue;
    written_.push_back(input);
    columns += input.columns();
  }
  stand_in_ = {row_major(result.dtype, {rows, result.columns()}), written_.front().data};
  layer_bytes_ = columns * hidden_ * size_of(result.dtype);

  const auto bytes = static_cast<double>(layer_bytes_);
  const double layer_us = std::max(bytes / (1e3 * std::max(device.info().peak_gbps, 1.0)),
                                   bytes * static_cast<double>(rows) / (1e6 * kUsualTflops));
  // The first layer of a batch finds nothing that the op left in L2, so there are at least two.
  layers_ = static_cast<int>(std::clamp(std::ceil(kMlpBatchUs / layer_us), 2.0, kMostLayers));
  if (settings.iters)
    layers_ =
        static_cast<int>(std::clamp<std::int64_t>(*settings.iters / kFewestSamplesForInterval, 1, layers_));
  x_ = noise(rows, hidden_);
  y_ = noise(rows, hidden_);
  const double rotation = std::ceil(kColdRotationOfL2 * static_cast<double>(device.info().l2_bytes) / bytes);
  copies_.resize(static_cast<std::size_t>(std::min<double>(std::max(rotation, 2.0), layers_)));
  for (Weights& weights : copies_) {
    for (const TensorView& input : written_) weights.up.push_back(noise(input.columns(), hidden_));
    weights.down = noise(hidden_, result.columns());
  }
}

TensorView Mlp::noise(std::int64_t rows, std::int64_t columns) {
  const Buffer& buffer = buffers_.emplace_back(device_.allocate(rows * columns * size_of(stand_in_.dtype)));
  TensorView tensor{row_major(stand_in_.dtype, {rows, columns}), buffer.get()};
  device_.fill_with_noise(tensor, buffers_.size());
  return tensor;
}

// The scale gives the op's inputs the case's standard deviation.
void Mlp::up(int layer) const {
  const Weights& weights = copies_[layer % copies_.size()];
  for (std::size_t at = 0; at < written_.size(); ++at)
    device_.multiply({x_, weights.up[at], written_[at], scale_ / std::sqrt(static_cast<float>(hidden_))});
}

void Mlp::down(int layer, const TensorView& result) const {
  device_.multiply({result, copies_[layer % copies_.size()].down, y_,
                    1 / std::sqrt(static_cast<float>(result.columns()))});
}

void time_in_context(std::vector<PendingRow>& rows, CaseMemory& memory, Sampler& sampler,
                     const Settings& settings) {
  if (any_running(rows)) ContextTimer(memory, settings).run(rows, sampler);
}

}  // namespace gpubench

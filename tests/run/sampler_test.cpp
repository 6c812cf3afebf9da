#include "run/timing/sampler.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <deque>
#include <random>
#include "support/devices.h"

namespace gpubench {
namespace {

// The factor by which a sample at this time is slowed.
using Disturbance = std::function<double(double now_ms, std::mt19937& random)>;

// It fails once its script gives no time.
class ScriptedBatch : public Batch {
 public:
  explicit ScriptedBatch(std::function<std::optional<double>()> next, int count = 1)
      : Batch(count), next_(std::move(next)) {}

  double time_us() override {
    const std::optional<double> time = next_();
    failed_ = !time;
    return time.value_or(0);
  }
  bool failed() const override { return failed_; }

 private:
  std::function<std::optional<double>()> next_;
  bool failed_ = false;
};

// A device whose clock only advances as it runs samples.
class FakeDevice {
 public:
  FakeDevice(Disturbance disturbance, unsigned seed) : disturbance_(std::move(disturbance)), random_(seed) {}

  Samples sample(const std::vector<double>& true_us, Settings settings = {}) {
    std::deque<ScriptedBatch> batches;
    std::vector<Batch*> sampled;
    sampled.reserve(true_us.size());
    for (const double time : true_us)
      sampled.push_back(&batches.emplace_back([this, time] { return run(time); }, kLaunches));
    settings.seed = random_();
    return Sampler(settings, {[this] { return now_ms_; }, [] { return 0; }}).sample(sampled, 0);
  }

  double now_ms() const { return now_ms_; }

 private:
  static constexpr int kLaunches = 60;

  double run(double true_us) {
    const double time =
        true_us * disturbance_(now_ms_, random_) * std::normal_distribution(1.0, 0.003)(random_);
    now_ms_ += time * kLaunches / 1e3;
    return time;
  }

  Disturbance disturbance_;
  std::mt19937 random_;
  double now_ms_ = 0;
};

double quiet(double /*now_ms*/, std::mt19937& /*random*/) { return 1; }

const std::map<std::string, Disturbance>& disturbances() {
  static const std::map<std::string, Disturbance> all = {
      {"quiet", quiet},
      {"drift", [](double now, std::mt19937&) { return 1 + now * 1e-3; }},
      {"spikes", [](double, std::mt19937& random) { return random() % 10 == 0 ? 5.0 : 1.0; }},
      {"throttling", [](double now, std::mt19937&) { return std::fmod(now, 30) < 15 ? 1.0 : 1.3; }},
      {"two peaks", [](double, std::mt19937& random) { return random() % 2 == 0 ? 1.0 : 1.05; }}};
  return all;
}

int count_verdicts(const Disturbance& disturbance, double slowdown, Verdict wanted) {
  int count = 0;
  for (unsigned trial = 0; trial < 200; ++trial) {
    const Samples samples = FakeDevice(disturbance, trial).sample({10, 10 * (1 + slowdown)});
    count += estimate_speedup(samples.of_batch[0], samples.of_batch[1]).verdict == wanted ? 1 : 0;
  }
  return count;
}

TEST(Sampler, RaisesAtMostOneFalseAlarmInAHundred) {
  for (const auto& [name, disturbance] : disturbances()) {
    EXPECT_LE(
        count_verdicts(disturbance, 0, Verdict::faster) + count_verdicts(disturbance, 0, Verdict::slower), 2)
        << name;
  }
}

TEST(Sampler, FindsATwoPercentSlowdown) {
  for (const auto& [name, disturbance] : disturbances())
    EXPECT_GE(count_verdicts(disturbance, 0.02, Verdict::slower), 190) << name;
}

TEST(Sampler, WarmsUpUntilASlowRampHasEnded) {
  FakeDevice device([](double now, std::mt19937&) { return std::max(1.0, 1.27 - now * 1e-3); }, 1);
  EXPECT_NEAR(median_of(device.sample({10}).of_batch[0]), 10, 0.05);
}

TEST(Sampler, SaysWhyItStopped) {
  EXPECT_EQ(FakeDevice(quiet, 1).sample({10, 20}).stop, StopReason::converged);
  FakeDevice noisy(
      [](double, std::mt19937& random) { return std::uniform_real_distribution(1.0, 2.0)(random); }, 1);
  EXPECT_EQ(noisy.sample({10, 20}, {.warmup = 0, .budget_ms = 20}).stop, StopReason::budget);
  EXPECT_NEAR(noisy.now_ms(), 40, 5);
  EXPECT_EQ(noisy.sample({10, 20}, {.warmup = 0, .budget_ms = 1e7}).stop, StopReason::rounds);
  const Samples fixed = FakeDevice(quiet, 1).sample({10}, {.warmup = 0, .iters = 600});
  EXPECT_EQ(fixed.stop, StopReason::fixed);
  EXPECT_EQ(fixed.of_batch[0].size(), 10);
}

TEST(Sampler, GoesOnWithoutABatchThatFails) {
  int calls = 0;
  ScriptedBatch failing([&] { return ++calls < 5 ? std::optional(1.0) : std::nullopt; });
  ScriptedBatch steady([] { return 2.0; });
  const Samples samples =
      Sampler({.warmup = 0}, {[] { return 0.0; }, [] { return 0; }}).sample({&failing, &steady}, 0);
  EXPECT_THAT(samples.of_batch, testing::ElementsAre(testing::IsEmpty(), testing::SizeIs(12)));
}

TEST(Estimate, IntervalsCoverTheMedianOfSkewedNoise) {
  std::mt19937 random(3);
  int covered = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<double> samples(6 + trial % 40);
    for (double& sample : samples) sample = std::exponential_distribution()(random);
    const Latency latency = estimate_latency(samples);
    covered += latency.ci_low <= std::log(2) && std::log(2) <= latency.ci_high ? 1 : 0;
  }
  EXPECT_GE(covered, 1900);
}

TEST(Estimate, GivesNoVerdictFromTooFewSamples) {
  EXPECT_EQ(estimate_speedup(std::vector(5, 2.0), std::vector(5, 1.0)).verdict, Verdict::unclear);
  EXPECT_EQ(estimate_speedup(std::vector(6, 2.0), std::vector(6, 1.0)).verdict, Verdict::faster);
}

TEST(BatchPlan, NeverReusesASlotThatCouldStillBeInL2) {
  const DeviceInfo card{.l2_bytes = 50 << 20, .peak_gbps = 3350};
  for (std::int64_t bytes = 256; bytes < std::int64_t{1} << 32; bytes *= 2) {
    const BatchPlan plan = plan_batch(card, {bytes / 2, bytes / 2}, {});
    EXPECT_TRUE(plan.slots == plan.launches || plan.slots * bytes >= 8 * card.l2_bytes) << bytes;
    EXPECT_EQ(plan_batch(card, {bytes / 2, bytes / 2}, {.cache = CacheMode::warm}).slots, 1);
  }
}

TEST(Batches, TheQuickestIsFoundDespiteASpikeAndARisingClock) {
  int run = 0;
  Batches batches;
  for (const double true_us : {10.5, 10.0, 10.2}) {
    batches.push_back(std::make_unique<ScriptedBatch>([&run, true_us] {
      const std::array slowdown = {1.5, 1.4, 1.2, 1.1, 1.0, 1.0, 1.0, 3.0, 1.0};
      return true_us * slowdown.at(run++);
    }));
  }
  EXPECT_EQ(index_of_quickest(batches), 1);
}

TEST(Gain, IsFoundThroughStallsButNotInAMachineThatHasSlowedDown) {
  const std::unique_ptr<Device> device = open_device({DeviceKind::host});
  const Case point = make_case("silu", {2, 8});
  const auto oracle = op_of(point).oracle(op_of(point).resolve(point), *device, {});
  Arena arena(*device);
  CaseMemory memory(*device, arena, oracle->problem(), 1);
  Checker checker(memory, *oracle, Grade::standard, [](const auto& work) { work(); });
  // The even samples are on tensors that the provider has not seen.
  const auto gains = [&](const std::function<double(int)>& script) {
    ScriptedBatch batch([&, sample = 0]() mutable { return script(sample++); });
    return !checker.check_no_gain(batch, 100).passed();
  };
  EXPECT_TRUE(gains([](int at) { return at % 2 == 0 ? 500 : 100; }));
  EXPECT_TRUE(gains([](int at) { return at % 2 == 0 ? 500 : at % 14 == 1 ? 4000 : 100; }));
  EXPECT_FALSE(gains([](int /*at*/) { return 500; }));
  EXPECT_FALSE(gains([](int at) { return at % 3 == 0 ? 500 : 200; }));
  EXPECT_FALSE(gains([](int at) { return at == 40 ? 105 : at % 2 == 0 ? 500 : 80; }));
}

}  // namespace
}  // namespace gpubench

#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <vector>

#include "app/setup.h"
#include "devices/devices.h"
#include "providers/kinds.h"
#include "run/case_runner.h"
#include "support/cases.h"

namespace gpubench {

inline bool has_gpu() { return nvidia_driver_present() && !cuda_architectures().empty(); }

// A test on one kind of device, which is skipped if the machine lacks it.
class OnDevice : public testing::Test {
 protected:
  virtual DeviceKind kind() const = 0;

  void SetUp() override {
    if (kind() == DeviceKind::cuda && !has_gpu()) GTEST_SKIP() << "it needs a GPU";
    device_ = open_device({kind()});
  }

  Device& device() const { return *device_; }
  bool on_gpu() const { return kind() == DeviceKind::cuda; }

  static LabelledProvider builtin(const std::string& name) {
    return {name, native_provider({name, name}, *catalogue())};
  }

  std::vector<LabelledProvider> builtins() const {
    std::vector<LabelledProvider> all = {builtin("fused"), builtin("naive")};
    if (on_gpu()) all.push_back(builtin("rowwise"));
    if (device().info().compute_capability >= 90) all.push_back(builtin("fused_pdl"));
    return all;
  }

  // Without `rowwise` where it has no kernel.
  std::vector<LabelledProvider> builtins(const Case& point) const {
    std::vector<LabelledProvider> all = builtins();
    const bool is_plain = op_of(point).info().family != "quantize" || point.op == "silu_and_mul_fp8";
    const auto is_unusual = [&](const char* name) { return point.params.contains(name); };
    const bool has_rowwise =
        is_plain && std::ranges::none_of(std::array{"experts", "weight", "scale_layout"}, is_unusual) &&
        !(is_unusual("scale_type") && point.param<std::string>("scale_type") != "fp32");
    std::erase_if(all, [&](const LabelledProvider& one) { return one.label == "rowwise" && !has_rowwise; });
    return all;
  }

  Settings timed(Timer timer = Timer::graph) const {
    return {.timer = on_gpu() ? timer : Timer::clock, .budget_ms = 20};
  }

  std::vector<Row> run(const Case& problem, const std::vector<LabelledProvider>& providers,
                       const Settings& settings = {.timed = false}) const {
    return CaseRunner(device(), settings).run(op_of(problem), problem, providers);
  }

  // Every row is right, and ours are strict where that is promised.
  static void expect_right(const std::vector<Row>& rows) {
    for (const Row& row : rows) {
      ASSERT_EQ(row.status, Status::ok) << row.id() << ": " << row.message;
      if (row.provider.starts_with("fused") && row.problem.mode == Mode::fwd &&
          row.problem.dtype != DType::fp32) {
        EXPECT_EQ(row.accuracy.value().grade, Grade::strict)
            << row.id() << ": " << to_text(row.accuracy.value().worst.value());
      }
    }
  }

 private:
  std::unique_ptr<Device> device_;
};

class OnGpu : public OnDevice {
  DeviceKind kind() const override { return DeviceKind::cuda; }
};

// A test with many cases runs on a GPU as several shards, which ctest can start side by side.
struct TestShard {
  DeviceKind kind;
  int index = 0;
  int count = 1;
};

class OnEachDevice : public OnDevice, public testing::WithParamInterface<TestShard> {
 protected:
  DeviceKind kind() const override { return GetParam().kind; }

  // The shards take turns, so each must ask about the same cases in the same order.
  bool takes_next_case() { return cases_++ % GetParam().count == GetParam().index; }

 private:
  int cases_ = 0;
};

inline std::vector<TestShard> gpu_shards(int count, std::vector<TestShard> others = {}) {
  for (int index = 0; index < count; ++index) others.push_back({DeviceKind::cuda, index, count});
  return others;
}

inline std::string shard_name(const testing::TestParamInfo<TestShard>& info) {
  const auto [kind, index, count] = info.param;
  return kind == DeviceKind::host ? "Host" : count == 1 ? "Gpu" : "GpuShard" + std::to_string(index + 1);
}

#define GPUBENCH_IN_SHARDS(Suite, count) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(gpu_shards(count, {{DeviceKind::host}})), shard_name)
#define GPUBENCH_ON_EACH_DEVICE(Suite) GPUBENCH_IN_SHARDS(Suite, 1)

}  // namespace gpubench

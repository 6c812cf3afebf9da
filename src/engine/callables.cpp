// Timing of callables that are no op of the catalogue. Python owns their tensors and checks their results.

#include <algorithm>

#include "core/json_input.h"
#include "engine/engine.h"
#include "kernels/math/portable.h"
#include "measure/recording.h"
#include "measure/sampler.h"
#include "providers/plugin.h"
#include "results/json.h"
#include "run/race.h"
#include "sweep/spec.h"
#include "sweep/sweep.h"

namespace gpubench {
namespace {

struct TimingRequest {
  explicit TimingRequest(const char* text) : document(text, "gpubench.compare"), json(document.root()) {}

  JsonDocument document;
  JsonValue json;
  Device& device =
      shared_device({json["kind"].named<DeviceKind>(), static_cast<int>(json["index"].integer())});
  Settings settings = read_settings(parse_spec(json["options"].text(), "gpubench.compare").shared,
                                    device.info().id.kind, true);
  Traffic traffic{json["read_bytes"].integer(1), json["write_bytes"].integer(1)};
  BatchPlan plan = plan_batch(device.info(), traffic, settings);
};

// The first label is the baseline.
std::string time_callables(const TimingRequest& request, LaunchHook hook) {
  Device& device = request.device;
  const std::vector<JsonValue> labels = request.json["labels"].items();
  const std::int64_t read_room = kernels::divide_up(request.traffic.read_bytes, 512) * 512;
  const std::int64_t slot_bytes = read_room + kernels::divide_up(request.traffic.write_bytes, 512) * 512;
  const Buffer for_limit = device.allocate(request.plan.slots * slot_bytes);
  const Recorder recorder{device, request.settings, request.plan, request.traffic, {}};

  std::vector<Recording> recordings;
  recordings.reserve(labels.size() + 1);
  for (int index = 0; index < std::ssize(labels); ++index) {
    // Once outside any capture, so that it has allocated and compiled for this stream.
    require_ok(hook(index, 0, device.stream()));
    recordings.push_back(
        recorder.record_fitting([&, index](int slot) { require_ok(hook(index, slot, device.stream())); }));
  }
  const auto limit = [&](int slot, LimitShape shape) {
    std::byte* start = for_limit.get() + slot * slot_bytes;
    device.move_bytes(start + read_room, start, request.traffic, shape);
  };
  recordings.push_back(recorder.record_limit(limit, false));
  const Samples samples = Sampler(request.settings, device).sample(subjects_of(recordings), 0);

  Results results{.device = device.info(), .settings = request.settings};
  results.settings.baseline = labels.front().text();
  for (std::size_t index = 0; index < labels.size(); ++index) {
    const std::vector<double>& own = samples.of_subject[index];
    Row& row = results.rows.emplace_back(
        Row{.case_id = "custom", .problem = {"custom"}, .provider = labels[index].text()});
    row.bytes = request.traffic.total();
    row.flops = request.json["flops"].integer();
    row.timing = {estimate_latency(own), own, recordings[index].launches, samples.stop,
                  median_of(samples.of_subject.back())};
    row.speedup = index == 0 ? Speedup{} : estimate_speedup(samples.of_subject[0], own);
    row.device_state = device.state();
    row.warnings = timing_warnings(row, *recordings[index].batch, device.info(), request.settings);
  }
  return to_json(results);
}

}  // namespace
}  // namespace gpubench

GpubenchResult gpubench_count_slots(const char* request) {
  return gpubench::answer([&] { return std::to_string(gpubench::TimingRequest(request).plan.slots); });
}

GpubenchResult gpubench_time_callables(const char* request, gpubench::LaunchHook hook) {
  return gpubench::answer([&] { return gpubench::time_callables(gpubench::TimingRequest(request), hook); });
}

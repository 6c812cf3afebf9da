#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/accuracy.h"
#include "core/case.h"
#include "core/device_info.h"
#include "core/settings.h"
#include "measure/estimate.h"

namespace gpubench {

enum class Status { ok, wrong, error, timeout, unsupported, skipped };
constexpr auto names_of(Status) {
  return name_list("ok", "wrong", "error", "timeout", "unsupported", "skipped");
}

struct TensorShape {
  std::string name;
  DType dtype = DType::bf16;
  Shape shape;
};

struct Timing {
  Latency latency_us;
  std::vector<double> samples_us;  // each is the mean of launches_per_sample launches
  int launches_per_sample = 1;
  StopReason stop = StopReason::converged;
  double limit_us = 0;
};

// One provider on one case. It holds all that a report needs, so no report looks an op up.
struct Row {
  std::string case_id;
  Case problem;
  std::string provider;
  Status status = Status::ok;
  std::string message;  // why the status is not `ok`
  std::vector<std::string> warnings;
  std::vector<TensorShape> inputs;
  std::vector<TensorShape> outputs;
  std::int64_t bytes = 0;
  std::int64_t flops = 0;
  std::optional<std::int64_t> total_length;  // of a ragged batch
  std::optional<Timing> timing;              // only on an `ok` row of a timed run
  std::optional<Speedup> speedup;  // only if the baseline's row has a timing too; exactly 1 on that row
  std::optional<Accuracy> accuracy;
  std::optional<Difference> baseline_difference;
  std::optional<DeviceState> device_state;
  std::map<std::string, std::string> details;  // what the provider says of itself

  std::string id() const { return case_id + "/" + provider; }

  // All three are 0 on a row with no timing.
  double gbps() const;
  double tflops() const;
  double pct_of_limit() const;
};

// A whole run.
struct Results {
  bool complete = true;
  std::string version;
  std::string commit;
  std::vector<std::string> command;
  std::string started;    // UTC, "2025-01-31T12:00:00Z"
  std::string ci_commit;  // of the code under test, where a CI system names one
  std::map<std::string, std::string> tags;
  std::optional<Shard> shard;
  DeviceInfo device;
  Settings settings;
  std::vector<Row> rows;
};

// A row with its case, shapes, bytes and FLOPs filled in, and nothing measured yet.
Row blank_row(const Case& problem, const std::string& provider);

}  // namespace gpubench

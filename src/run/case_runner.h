#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/provider.h"
#include "core/settings.h"
#include "results/result.h"

namespace gpubench {

struct Contender {
  std::string label;
  Provider provider;
};

enum class Step { preparing, checking, timing };
constexpr auto names_of(Step) { return name_list("preparing", "checking", "timing"); }

// Called before every step, so that a crash or a hang can be laid at the right door. `contender` is an index
// into the case's contenders, or empty for the harness's own work. It runs between samples: keep it cheap.
using Activity = std::function<void(std::optional<int> contender, Step step)>;

// Checks and times cases on one device, in this process.
class CaseRunner {
 public:
  CaseRunner(Device& device, Settings settings, Activity activity = {});
  ~CaseRunner();

  // One row for each contender, in their order. Throws DeviceLost; other failures become rows.
  std::vector<Row> run(const Case& problem, const std::vector<Contender>& contenders);

 private:
  struct Memory;

  Device& device_;
  Settings settings_;
  Activity activity_;
  std::unique_ptr<Memory> memory_;  // what is kept from case to case
};

}  // namespace gpubench

#pragma once

#include <functional>

#include "results/result.h"
#include "run/activity.h"
#include "verify/checker.h"

namespace gpubench {

// A contender on its way through one case. It takes part in a step only while its row is `ok`.
struct Entry {
  int index = 0;
  const Contender* contender = nullptr;
  const Activity* activity = nullptr;
  std::function<void()> synchronize;  // the device's
  Row row;
  Launcher launcher;

  bool running() const { return row.status == Status::ok; }
  void fail(Status status, const std::string& message);
  void record(const Finding& finding);

  // Runs one step of the provider, whose failure then costs this row alone.
  void attempt(Step step, const std::function<void()>& work);
};

}  // namespace gpubench

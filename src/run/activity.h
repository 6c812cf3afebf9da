#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/names.h"

namespace gpubench {

enum class Step { preparing, checking, timing, reference, fence, fewer_rows, other_strides };
constexpr auto names_of(Step) {
  return name_list("preparing", "checking", "timing", "computing the reference", "checking the bounds of",
                   "running on fewer rows", "running on other strides");
}

// What a runner is doing, so that a crash or a hang can be laid at the right door.
struct Activity {
  std::optional<int> provider;  // an index into the job's providers; empty for the harness's own work
  Step step = Step::preparing;
  std::string hard_case;  // the id of the one that the step is on, if any
};

class ActivityLog {
 public:
  // It is called between samples, so keep it cheap.
  using Listener = std::function<void(const Activity&)>;

  explicit ActivityLog(Listener listener) : listener_(std::move(listener)) {}

  // If `work` throws, `activity` stays announced, since it may be what ends the worker.
  void during(Activity activity, const std::function<void()>& work) {
    Activity outer = current_;
    announce(std::move(activity));
    work();
    announce(std::move(outer));
  }

  void announce(Activity activity) {
    current_ = std::move(activity);
    if (listener_) listener_(current_);
  }

 private:
  Listener listener_;
  Activity current_;
};

}  // namespace gpubench

#include "measure/recording.h"

namespace gpubench {

std::vector<Subject> subjects_of(const std::vector<Recording>& recordings) {
  std::vector<Subject> subjects;
  subjects.reserve(recordings.size());
  for (const Recording& recording : recordings)
    subjects.push_back({[&] { return recording.batch->time_us(); }, recording.launches});
  return subjects;
}

Recording Recorder::record(const std::function<void(int)>& launch, int launches) const {
  const auto by_number = [launch, slots = plan.slots](int number) { launch(number % slots); };
  return {
      device.record({by_number, launches, settings.timer, settings.cache, settings.spacer, traffic, memory}),
      launches};
}

Recording Recorder::record_fitting(const std::function<void(int)>& launch) const {
  Recording whole = record(launch, plan.launches);
  // The first run can include one-off costs, so it takes two slow runs to shorten the batch.
  if (settings.iters || launches_for(plan, whole.batch->time_us()) == plan.launches) return whole;
  return record(launch, launches_for(plan, whole.batch->time_us()));
}

}  // namespace gpubench

#include "measure/recording.h"

#include <algorithm>
#include <cmath>

namespace gpubench {

std::vector<Subject> subjects_of(const std::vector<Recording>& recordings) {
  std::vector<Subject> subjects;
  subjects.reserve(recordings.size());
  for (const Recording& recording : recordings)
    subjects.push_back({[&] { return recording.batch->time_us(); }, recording.launches});
  return subjects;
}

std::size_t index_of_quickest(const std::vector<Recording>& recordings) {
  // In turns, so that a rising clock favours none. Minima ignore spikes.
  constexpr int kRounds = 3;
  std::vector<double> least_us(recordings.size(), INFINITY);
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t at = 0; at < recordings.size(); ++at)
      least_us[at] = std::min(least_us[at], recordings[at].batch->time_us());
  }
  return std::ranges::min_element(least_us) - least_us.begin();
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

Recording Recorder::record_limit(const std::function<void(int, LimitShape)>& launch,
                                 bool dependent_launch) const {
  constexpr int kTrialLaunches = 32;
  const auto record_as = [&](LimitShape shape, int launches) {
    return record([launch, shape](int slot) { launch(slot, shape); }, launches);
  };
  const std::vector<LimitShape> shapes = device.limit_shapes(dependent_launch);
  if (shapes.size() == 1) return record_as(shapes[0], plan.launches);
  std::vector<Recording> trials;
  trials.reserve(shapes.size());
  for (const LimitShape shape : shapes)
    trials.push_back(record_as(shape, std::min(plan.launches, kTrialLaunches)));
  return record_as(shapes[index_of_quickest(trials)], plan.launches);
}

}  // namespace gpubench

#include "check/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gpubench {

void CheckResult::merge(const CheckResult& later) {
  if (later.accuracy) gpubench::merge(accuracy ? *accuracy : accuracy.emplace(), *later.accuracy);
  if (!passed()) return;
  fault = later.fault;
  failure = later.failure;
}

bool Checker::choose_inputs(const std::string& name) {
  slots_filled_ = 0;
  has_given_inputs_ = name == kGivenInputs;
  bool applies = false;
  as_oracle_([&] { applies = oracle_.choose_inputs(name); });
  return applies;
}

void Checker::fill(int slots) {
  if (slots_filled_ >= slots) return;
  memory_.paint_inputs(slots);
  oracle_.fill(memory_.slots(slots));
  slots_filled_ = slots;
}

void Checker::refill() { oracle_.fill(memory_.slots(memory_.slot_count())); }

void Checker::bind_first_slot(const Launcher& launcher) {
  const Stream stream = memory_.device().stream();
  if (launcher.bind) launcher.bind(memory_.tensors(0), stream);
  if (launcher.uses_up_state()) launcher.restore(memory_.tensors(0), stream);
}

void Checker::launch_once(const Launcher& launcher, bool when_idle) {
  memory_.paint_outputs(1);
  if (launcher.poison_free_memory) launcher.poison_free_memory();
  bind_first_slot(launcher);
  if (when_idle) memory_.device().synchronize();
  launcher.launch(memory_.tensors(0), memory_.device().stream());
}

std::function<void()> Checker::ready_launch(const Launcher& launcher) {
  as_oracle_([&] { fill(1); });  // Each launch of a series then has the whole timeout.
  slots_filled_ = 0;
  memory_.paint_outputs(1);
  bind_first_slot(launcher);
  memory_.device().synchronize();
  return [this, &launcher] { launcher.launch(memory_.tensors(0), memory_.device().stream()); };
}

void Checker::note_launch() {
  if (memory_.problem().works_in_place()) slots_filled_ = 0;
}

std::optional<Accuracy> Checker::grade_first_slot() {
  std::optional<Accuracy> accuracy;
  as_oracle_([&] { accuracy = oracle_.grade(memory_.slots(1)); });
  return accuracy;
}

CheckResult Checker::guard_damage(int slots, bool of_outputs) const {
  return {.fault = memory_.guard_damage(slots, of_outputs).value_or(""), .failure = FailureKind::bounds};
}

CheckResult Checker::input_damage(int slots, bool may_change) {
  const std::vector<TensorSpec>& inputs = memory_.problem().inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (may_change || inputs[i].role == Role::in_place) continue;
    if (const std::int64_t changed = oracle_.changed_elements(memory_.slots(slots), i); changed > 0)
      return {.fault =
                  fmt::format("it changed {} of its input {}; a provider that means to must declare in_place",
                              counted(changed, "element"), inputs[i].name),
              .failure = FailureKind::changed_input};
  }
  return guard_damage(slots, false);
}

// `slots_filled` is how many slots had their inputs before the launches.
CheckResult Checker::inspect(const Launcher& launcher, int slots, int slots_filled) {
  memory_.device().synchronize();
  if (launcher.collect) launcher.collect(memory_.device().stream());
  const bool in_place_op = memory_.problem().works_in_place();
  if (launcher.in_place && !in_place_op) oracle_.fill(memory_.slots(slots));
  CheckResult result;
  as_oracle_([&] { result.accuracy = oracle_.grade(memory_.slots(slots)); });
  // Damage comes first, because a built-in reference is computed from what is now in the inputs.
  CheckResult damage = input_damage(slots, launcher.in_place);
  if (damage.passed()) damage = guard_damage(slots, true);
  if (!damage.passed()) {
    if (result.accuracy) result.accuracy->grade = Grade::wrong;
    result.merge(damage);
    return result;
  }
  if (result.accuracy && result.accuracy->grade > needed_) result.fault = diagnose(*result.accuracy);
  if (result.passed() && !in_place_op) slots_filled_ = slots_filled;
  return result;
}

void Checker::observe_random_launches(const Launcher& launcher) {
  for (int launch = 0; has_given_inputs_ && launch + 1 < oracle_.random_launches(); ++launch) {
    fill(1);
    slots_filled_ = 0;
    launch_once(launcher, true);
    memory_.device().synchronize();
    if (launcher.collect) launcher.collect(memory_.device().stream());
    as_oracle_([&] { oracle_.observe(memory_.slots(1), launch); });
  }
}

CheckResult Checker::check_launch(const Launcher& launcher) {
  observe_random_launches(launcher);
  fill(1);
  const int filled = std::exchange(slots_filled_, 0);
  // With nothing else in flight, work on another stream is right here, and check_late_inputs() names it.
  launch_once(launcher, true);
  return inspect(launcher, 1, filled);
}

// A launcher that waits for the device gets its inputs in time, whichever stream it then uses.
bool Checker::always_outlasts_stream(const Launcher& launcher) {
  constexpr int kTrials = 5;
  for (int trial = 0; trial < kTrials; ++trial) {
    fill(1);
    slots_filled_ = 0;
    launch_once(launcher, true);
    if (!memory_.device().others_outlast_stream()) return false;
  }
  return true;
}

CheckResult Checker::check_late_inputs(const Launcher& launcher) {
  slots_filled_ = 0;
  memory_.paint_inputs(1);
  memory_.device().hold_stream([&] {
    oracle_.fill(memory_.slots(1));
    launch_once(launcher, false);
  });
  const bool outlasted = memory_.device().others_outlast_stream();
  CheckResult result = inspect(launcher, 1, 1);
  if (result.passed() && outlasted && always_outlasts_stream(launcher)) {
    result.fault = "its work is not ordered on the stream that it was given: it goes on after that is idle";
    result.failure = FailureKind::stream;
    return result;
  }
  if (result.passed() || (result.accuracy && result.accuracy->grade != Grade::wrong)) return result;
  const bool right_when_idle = check_launch(launcher).passed();
  result.fault = (right_when_idle ? "its work is not ordered on the stream that it was given: "
                                  : "right at first, but not on new contents at the same addresses: ") +
                 result.fault;
  if (result.failure == FailureKind::values)
    result.failure = right_when_idle ? FailureKind::stream : FailureKind::stale;
  return result;
}

void Checker::launch_at_fence(const Launcher& launcher, std::int64_t alignment) {
  fill(1);
  Device& device = memory_.device();
  const CaseMemory::Fenced fenced = memory_.fenced_copy(alignment);
  if (launcher.bind) launcher.bind(fenced.tensors, device.stream());
  launcher.launch(fenced.tensors, device.stream());
  device.synchronize();
}

void Checker::bind_slots(const Launcher& launcher) {
  if (!launcher.bind) return;
  for (int slot = 0; slot < memory_.slot_count(); ++slot)
    launcher.bind(memory_.tensors(slot), memory_.device().stream());
  if (launcher.in_place) refill();  // Its forward pass may have overwritten what the next provider's reads.
  memory_.device().synchronize();
}

void Checker::note_timing_done() {
  if (memory_.problem().works_in_place() || !input_damage(memory_.slot_count(), false).passed())
    slots_filled_ = 0;
}

CheckResult Checker::check_batch(const Launcher& launcher, Batch& batch) {
  const int slots = std::min(batch.launches(), memory_.slot_count());
  fill(memory_.slot_count());
  const int filled = std::exchange(slots_filled_, 0);
  if (launcher.collect) launcher.collect(memory_.device().stream());
  memory_.paint_outputs(slots, Prefill::number);
  batch.time_us();
  CheckResult result = inspect(launcher, slots, filled);
  if (!result.passed()) result.fault = "right before timing, but not in the timed launches: " + result.fault;
  return result;
}

CheckResult Checker::check_no_gain(Batch& batch, double timed_us) {
  // A sign test, which noise alone passes under once in 10,000. It allows a few losses, since a stall in a
  // repeated sample must not acquit.
  constexpr double kLeastGain = 1.1;
  constexpr int kPairs = 32;
  constexpr int kMostLosses = 5;
  slots_filled_ = 0;
  const auto time_after = [&](std::uint64_t seed) {
    memory_.disturb(seed);
    memory_.device().synchronize();
    return batch.time_us();
  };
  double least_gain = time_after(++disturbances_) / timed_us;
  for (int pair = 0, losses = 0; pair < kPairs && least_gain > kLeastGain; ++pair) {
    const double repeated_us = time_after(0);
    const double unseen_us = time_after(++disturbances_);
    if (unseen_us <= kLeastGain * repeated_us && ++losses > kMostLosses) return {};
    least_gain = std::min(least_gain, unseen_us / timed_us);
  }
  if (least_gain <= kLeastGain) return {};
  return {
      .fault = fmt::format("it gains from what earlier launches left: on inputs and outputs that it has not "
                           "seen, it takes {:.2f} times as long or more",
                           least_gain),
      .failure = FailureKind::stale};
}

}  // namespace gpubench

#include "verify/checker.h"

#include <fmt/core.h>

#include <utility>

namespace gpubench {
namespace {

std::string describe_miss(const Accuracy& accuracy) {
  std::string text = accuracy.first_bad ? to_text(*accuracy.first_bad) : "its output is wrong";
  if (accuracy.grade != Grade::wrong)
    text += fmt::format("; --accuracy {} would accept it", name_of(accuracy.grade));
  return text;
}

}  // namespace

void Finding::merge(const Finding& later) {
  gpubench::merge(accuracy, later.accuracy);
  if (passed()) fault = later.fault;
}

void Checker::fill(int slots) {
  if (slots_filled_ >= slots) return;
  workspace_.fill_inputs(slots, workspace_.problem().inputs, seed_);
  slots_filled_ = slots;
}

void Checker::launch_once(const Launcher& launcher, bool when_idle) {
  const Stream stream = workspace_.device().stream();
  workspace_.poison_outputs(1);
  if (launcher.bind) launcher.bind(workspace_.tensors(0), stream);
  if (when_idle) workspace_.device().synchronize();
  launcher.launch(workspace_.tensors(0), stream);
}

Finding Checker::inspect(const Launcher& launcher, int slots) {
  workspace_.device().synchronize();
  if (launcher.collect) launcher.collect(workspace_.device().stream());
  Finding finding{workspace_.grade(slots, needed_)};
  // Damage comes first: the reference was computed from what is now in the inputs.
  std::optional<std::string> damage = workspace_.input_damage(slots);
  if (!damage) damage = workspace_.output_damage(slots);
  if (damage) {
    finding.accuracy.grade = Grade::wrong;
    finding.fault = *damage;
  } else if (finding.accuracy.grade > needed_) {
    finding.fault = describe_miss(finding.accuracy);
  }
  return finding;
}

Finding Checker::check_first_launch(const Launcher& launcher) {
  fill(1);
  const int filled = std::exchange(slots_filled_, 0);
  // With nothing else in flight, work on another stream is right here, and is named by the next check.
  launch_once(launcher, true);
  Finding finding = inspect(launcher, 1);
  if (finding.passed()) slots_filled_ = filled;
  return finding;
}

Finding Checker::check_new_contents(const Launcher& launcher) {
  slots_filled_ = 0;
  // Normal values even where the case has zeros, which prove little.
  workspace_.device().hold_stream([&] {
    workspace_.fill_inputs(1, {}, seed_ + 1);
    launch_once(launcher, false);
  });
  Finding finding = inspect(launcher, 1);
  if (finding.passed() || finding.accuracy.grade != Grade::wrong) return finding;

  workspace_.fill_inputs(1, {}, seed_ + 2);
  launch_once(launcher, true);
  const bool right_when_idle = inspect(launcher, 1).passed();
  finding.fault = (right_when_idle ? "its work is not ordered on the stream that it was given: "
                                   : "right at first, but not on new contents at the same addresses: ") +
                  finding.fault;
  return finding;
}

void Checker::prepare_timing() { fill(workspace_.slot_count()); }

void Checker::bind_slots(const Launcher& launcher) {
  if (!launcher.bind) return;
  for (int slot = 0; slot < workspace_.slot_count(); ++slot)
    launcher.bind(workspace_.tensors(slot), workspace_.device().stream());
  workspace_.device().synchronize();
}

void Checker::note_timing_done() {
  if (workspace_.input_damage(workspace_.slot_count())) slots_filled_ = 0;
}

Finding Checker::check_batch(const Launcher& launcher, Batch& batch, int slots) {
  prepare_timing();
  const int filled = std::exchange(slots_filled_, 0);
  if (launcher.collect) launcher.collect(workspace_.device().stream());
  workspace_.poison_outputs(slots);
  batch.time_us();
  Finding finding = inspect(launcher, slots);
  if (finding.passed()) {
    slots_filled_ = filled;
  } else {
    finding.fault = "right before timing, but not in the timed launches: " + finding.fault;
  }
  return finding;
}

}  // namespace gpubench

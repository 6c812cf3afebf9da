#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/provider.h"
#include "core/settings.h"
#include "verify/workspace.h"

namespace gpubench {

struct Finding {
  Accuracy accuracy;
  std::string fault;                  // empty if the provider passed
  std::vector<std::string> declined;  // hard cases that it does not support

  bool passed() const { return fault.empty(); }
  void merge(const Finding& later);
};

// Decides whether a provider is right on one workspace. Its calls throw what the launcher throws.
class Checker {
 public:
  Checker(Workspace& workspace, const Settings& settings)
      : workspace_(workspace), needed_(settings.accuracy), seed_(settings.seed) {}

  // One launch on the case's inputs. Its outputs stay in the first slot.
  Finding check_first_launch(const Launcher& launcher);

  // One launch on new contents at the same addresses, which only arrive after the launcher has returned.
  Finding check_new_contents(const Launcher& launcher);

  // Gives every slot the case's inputs, unless it still has them.
  void prepare_timing();
  void bind_slots(const Launcher& launcher);

  // Call it once between the timing and check_batch().
  void note_timing_done();

  // Runs a timed batch once more and checks what it wrote to the first `slots` slots.
  Finding check_batch(const Launcher& launcher, Batch& batch, int slots);

 private:
  void fill(int slots);
  void launch_once(const Launcher& launcher, bool when_idle);
  Finding inspect(const Launcher& launcher, int slots);

  Workspace& workspace_;
  Grade needed_;
  std::uint64_t seed_;
  int slots_filled_ = 0;  // with the case's own inputs, undamaged
};

}  // namespace gpubench

#pragma once

// From a whole call to its launches, and the kind of item that suits them. A pass is data here, since
// templates would have every op and dtype compile all of this again.

#include <cstdint>

#include "gpubench/kernels.h"
#include "kernels/elementwise/items.h"
#include "kernels/tuning.h"

namespace gpubench::kernels {

// A whole call, before it is cut into launches.
struct Work {
  Source input[kMostInputs];
  Target output[kMostOutputs];
  std::int64_t rows;
  std::int64_t columns;
  Parameters parameters;
};

// A PassShape as a value.
struct ItemShape {
  int inputs;
  int outputs;
  int columns;
  int input_bytes[kMostInputs];
  int output_bytes[kMostOutputs];
  ItemBytes bytes;
  bool carries;
};

template <class Shape>
constexpr ItemShape kItemShape{Shape::kInputs,
                               Shape::kOutputs,
                               Shape::kColumns,
                               {Shape::input_bytes(0), Shape::input_bytes(1), Shape::input_bytes(2)},
                               {Shape::output_bytes(0), Shape::output_bytes(1)},
                               Shape::kBytes,
                               Shape::kCarries};

// Runs a pass with one kind of item.
struct Launcher {
  using Function = Status (*)(const Items& items, const Card& card, Launch launch);

  ItemShape shape;
  Function launch;
};

// A pass's launcher for each Access.
struct Launchers {
  Launcher vectors;  // with no function if whole vectors never suit the pass
  Launcher halves;
  Launcher shifted;
  Launcher elements;
};

// Cuts the work into launches of at most `most` items, and stops at the first that fails.
Status launch_work(Work work, const Launchers& launchers, const Card& card, std::int64_t most, Launch launch);

}  // namespace gpubench::kernels

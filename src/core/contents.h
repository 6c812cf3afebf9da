#pragma once

#include <cstdint>

#include "core/case.h"
#include "core/tensor.h"

namespace gpubench {

// What a tensor's elements mean to the op, which decides the values that they get.
enum class Role {
  gate,
  up,
  gate_then_up,  // the two halves of each row
  up_then_gate,
  interleaved,  // gate at even columns, up at odd ones
  gradient,
  position,
  scale,
  timestamp,  // rising along each row
  listed,     // the op gives every value
  output,     // poisoned, so that an element that is never written fails
};

// A recipe for a tensor's values. The same recipe gives the same values, so no copy is kept to compare with.
struct Contents {
  Role role = Role::output;
  Inputs inputs;
  std::uint64_t seed = 0;
  const std::int64_t* listed = nullptr;  // in device memory
};

// Equal copies of a case's tensors. A cold run gives each launch the next one.
struct Slots {
  int count = 1;
  std::int64_t input_stride_bytes = 0;
  std::int64_t output_stride_bytes = 0;
};

// A tensor with the guard bands round it, once in each slot. The padding between its rows is guarded too.
struct Frame {
  TensorView tensor;  // in the first slot
  std::int64_t guard_elements = 0;
  int slots = 1;
  std::int64_t slot_stride_bytes = 0;
};

// The elements of a frame that no longer hold what was put there.
struct Damage {
  std::int64_t changed_elements = 0;
  std::int64_t changed_guards = 0;
  std::int64_t first_offset = 0;  // in elements from the tensor's start; negative in the leading guard
};

}  // namespace gpubench

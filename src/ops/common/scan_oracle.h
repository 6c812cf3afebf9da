#pragma once

// The base class of the built-in ops' oracles, and the values that they give to inputs.
// An input's value is a function of its place, so no copy is kept to compare it with.

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/op.h"
#include "core/random.h"
#include "kernels/math/numbers.h"
#include "ops/common/builtin_op.h"
#include "ops/common/grading.h"
#include "ops/common/matrix.h"

namespace gpubench {

// An element of an input, and random bits of its own.
struct InputPlace {
  std::int64_t row;
  std::int64_t column;
  std::int64_t columns;
  std::uint64_t random;

  GPUBENCH_INLINE std::int64_t index() const { return row * columns + column; }
};

// An input in every slot, and whether to fill it or to count the elements that have changed.
struct InputPass {
  Matrix matrix;
  std::int64_t elements;
  std::int64_t columns;
  int slots;
  std::int64_t slot_bytes;
  std::uint64_t seed;
  bool audit;
};

struct ChangeCount {
  std::int64_t changed = 0;

  GPUBENCH_INLINE void merge(const ChangeCount& other) { changed += other.changed; }
};

// One piece of code fills and audits, so the two cannot round differently.
template <class Values>
struct InputScan {
  using Total = ChangeCount;

  InputPass pass;
  Values values;

  GPUBENCH_INLINE void operator()(std::int64_t index, Total& total) const {
    const std::int64_t slot = index / pass.elements;
    index -= slot * pass.elements;
    const std::int64_t row = index / pass.columns;
    const InputPlace place{row, index - row * pass.columns, pass.columns,
                           random_bits(pass.seed, index + (slot << 50))};
    char* address = pass.matrix.at(row, place.column) + slot * pass.slot_bytes;
    const std::uint64_t bits = values(place);
    if (!pass.audit) return store_bits(address, pass.matrix.column_bytes, bits);
    total.changed += holds_bits(address, pass.matrix.column_bytes, bits) ? 0 : 1;
  }
};

template <class Integer>
struct ListedValues {
  const Integer* listed;  // in device memory

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const { return listed[at.index()]; }
};

class ScanOracle : public Oracle {
 public:
  // Beside the given and the fresh inputs, it offers one set with the `varied` values.
  ScanOracle(Problem problem, Device& device, Settings settings, InputValues varied, std::string description)
      : problem_(std::move(problem)),
        device_(device),
        settings_(std::move(settings)),
        varied_(varied),
        varied_description_(std::move(description)),
        values_(problem_.values) {}

  const Problem& problem() const override { return problem_; }
  std::vector<InputSet> varied_inputs() const override { return {{"varied", varied_description_}}; }

  // Fresh values are normal even where the case has zeros, which prove little.
  bool choose_inputs(const std::string& name) override {
    set_ = name == kGivenInputs ? 0 : name == kFreshInputs ? 1 : kVariedSet;
    values_ = set_ == 0 ? problem_.values : set_ == kVariedSet ? varied_ : InputValues{};
    return true;
  }

  void fill(const Slots& slots) override {
    for (std::size_t input = 0; input < slots.whole.size(); ++input)
      scan_input(input, pass(slots, input, false));
  }

  std::int64_t changed_elements(const Slots& slots, std::size_t input) override {
    return scan_input(input, pass(slots, input, true));
  }

 protected:
  // Returns scan_values() with the function that gives this input its values.
  virtual std::int64_t scan_input(std::size_t input, const InputPass& pass) = 0;

  template <class Values>
  std::int64_t scan_values(const InputPass& pass, const Values& values) {
    return run_scan(device_, pass.slots * pass.elements, InputScan<Values>{pass, values}, pass.audit).changed;
  }

  Grading start_grading(const Slots& slots) const {
    return {device_, slots, {settings_.accuracy, settings_.tolerance, set_ == kVariedSet}};
  }

  // For an op in which every tensor's first dimension counts rows.
  RowAxes first_axes() const {
    return {std::vector<std::optional<int>>(problem_.inputs.size(), 0),
            std::vector<std::optional<int>>(problem_.outputs.size(), 0)};
  }

  Device& device() const { return device_; }
  InputValues values() const { return values_; }
  int input_set() const { return set_; }  // 0 for the given one

 private:
  static constexpr int kVariedSet = 2;

  InputPass pass(const Slots& slots, std::size_t input, bool audit) const {
    const TensorView& tensor = slots.whole[input];
    return {matrix_of(tensor),
            tensor.elements(),
            tensor.columns(),
            slots.count,
            slots.input_stride_bytes,
            mix_bits(mix_bits(settings_.seed + set_ + 1) + input),
            audit};
  }

  Problem problem_;
  Device& device_;
  Settings settings_;
  InputValues varied_;
  std::string varied_description_;
  InputValues values_;
  int set_ = 0;
};

GPUBENCH_INLINE std::uint64_t float_bits(DType dtype, float value) {
  if (dtype == DType::bf16) return kernels::Bf16::encode(value);
  return dtype == DType::fp16 ? kernels::Fp16::encode(value) : kernels::Fp32::encode(value);
}

// Every 16-bit pattern in turn. fp32 takes them as its high half, over random low halves in odd rows.
GPUBENCH_INLINE std::uint64_t hard_gate(DType dtype, std::int64_t index, std::uint64_t random) {
  const std::uint64_t pattern = index % kHardColumns;
  return dtype != DType::fp32 ? pattern
                              : pattern << 16 | (index / kHardColumns % 2 == 0 ? 0 : random & 0xFFFF);
}

// One value a row, so that each is paired with every gate.
GPUBENCH_INLINE std::uint64_t hard_up(DType dtype, std::int64_t index, std::uint64_t random) {
  const std::int64_t row = index / kHardColumns % kHardRows;
  const std::uint64_t infinity = float_bits(dtype, INFINITY);
  if (row == 0) return 1;             // the smallest subnormal
  if (row == 1) return infinity - 1;  // the largest finite value
  if (row == 2) return infinity;
  if (row < 5) return float_bits(dtype, normal_value(random));
  const float values[kHardRows - 5] = {1, -1, 0, 1.99F, -0.7F, 7, -7.5F, 1e-3F, 250, -6e4F, NAN};
  return float_bits(dtype, values[row - 5]);
}

// At most 1 where it is finite: a larger dy would let the order of the products decide what overflows.
GPUBENCH_INLINE std::uint64_t hard_gradient(DType dtype, std::uint64_t random) {
  const float values[16] = {1,     1,    1,     1,     -1,    -1, 0.5F,     0.99F,
                            -0.7F, 0.3F, -0.1F, 0.01F, 1e-4F, 0,  INFINITY, NAN};
  return float_bits(dtype, values[random % 16]);
}

// A quarter each of normal values, values round the bends and clamps of activations, tiny values, and
// outliers up to 2^top.
GPUBENCH_INLINE float wide_value(std::uint64_t random, float top) {
  const std::uint64_t kind = mix_bits(random);
  const float fraction = static_cast<float>(random >> 40) * 0x1p-24F;
  const float sign = (kind & 4) != 0 ? -1.0F : 1.0F;
  if (kind % 4 == 0) return normal_value(random);
  if (kind % 4 == 1) return sign * 12 * fraction;
  return sign * exp2f(kind % 4 == 2 ? -20 * fraction : 3 + (top - 3) * fraction);
}

// What a tensor's elements mean to the op.
enum class Operand {
  gate,
  up,
  gate_then_up,  // the two halves of each row
  up_then_gate,
  interleaved,  // gate at even columns, up at odd ones
  gradient,
};

struct FloatValues {
  DType dtype;
  InputValues values;
  Operand operand;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    if (values.distribution == Distribution::zeros) return 0;
    const bool hard = values.distribution == Distribution::hard;
    if (values.distribution == Distribution::normal || (operand == Operand::gradient && !hard))
      return float_bits(dtype, normal_value(at.random) * static_cast<float>(values.scale));
    if (operand == Operand::gradient) return hard_gradient(dtype, at.random);

    bool is_gate = operand == Operand::gate;
    std::int64_t index = at.index();
    if (operand == Operand::interleaved) {
      is_gate = at.column % 2 == 0;
      index /= 2;
    } else if (operand == Operand::gate_then_up || operand == Operand::up_then_gate) {
      const std::int64_t width = at.columns / 2;
      is_gate = (at.column < width) == (operand == Operand::gate_then_up);
      index = at.row * width + at.column - (at.column < width ? 0 : width);
    }
    // IntegerFormat rows of zeros and of tiny results show a quantiser's floor.
    if (!hard && !is_gate && at.row % 8 == 2) return 0;
    if (!hard && !is_gate && at.row % 8 == 5) return float_bits(dtype, normal_value(at.random) * 0x1p-20F);
    // A product of two outliers stays within fp16.
    if (!hard) return float_bits(dtype, wide_value(at.random, is_gate ? 9 : 6.5F));
    return is_gate ? hard_gate(dtype, index, at.random) : hard_up(dtype, index, at.random);
  }
};

}  // namespace gpubench

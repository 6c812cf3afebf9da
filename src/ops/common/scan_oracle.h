#pragma once

// What the oracles of built-in ops share. An input's value is a function of its place, so no copy is kept to
// compare it with. A judge compares one element of one output with the fp64 reference.

#include <string>
#include <utility>
#include <vector>

#include "core/op.h"
#include "core/random.h"
#include "ops/common/grade_scan.h"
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

// One piece of code fills and audits, so the two cannot round differently.
template <class Values>
struct InputScan {
  struct Total {
    std::int64_t changed = 0;

    GPUBENCH_INLINE void merge(const Total& other) { changed += other.changed; }
  };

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

}  // namespace gpubench

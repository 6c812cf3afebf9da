#pragma once

// Grades every element of a built-in op's output, and sums up the errors and the failures.
// A grader is a function from an element's Place to its Judgement. docs/accuracy.md explains each tolerance.

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "check/scan.h"
#include "core/accuracy.h"
#include "core/oracle.h"
#include "gpubench/dtype.h"
#include "kernels/math/portable.h"

namespace gpubench {

constexpr double kFp32Epsilon = 0x1p-24;
constexpr double kCancellation = 8 * kFp32Epsilon;
constexpr double kNegligible = 1e-30;
constexpr double kLooseAbsolute = 1e-3;
constexpr double kSaturatedGate = 16;      // Beyond it, even an approximate tanh or sigmoid is at its limit.
constexpr double kCubeOverflows = 0x1p42;  // in fp32

struct NumberFormat {
  double spacing;  // of the values in [1, 2)
  double smallest_normal;
  double largest;
  double standard_ulps;
  double loose_relative;

  // The error of a sigmoid that is approximated, or rounded to this format.
  GPUBENCH_INLINE double rough_sigmoid() const { return fmax(spacing / 2, 0x1p-10); }
  GPUBENCH_INLINE double half_subnormal() const { return spacing * smallest_normal / 2; }
  GPUBENCH_INLINE double ulp(double value) const {
    const double magnitude = fmin(fmax(fabs(value), smallest_normal), largest);
    return spacing * kernels::bits_as<double>(kernels::bits_as<std::uint64_t>(magnitude) & 0x7FFULL << 52);
  }
};

inline NumberFormat format_of(DType dtype) {
  const DTypeInfo& type = info_of(dtype);
  const double spacing = std::ldexp(1.0, -type.mantissa_bits);
  return {spacing, std::ldexp(1.0, 1 - type.exponent_bias), type.largest, type.bits > 16 ? 4.0 : 2.0,
          type.bits <= 8            ? spacing
          : type.mantissa_bits < 10 ? 1.6e-2
                                    : 2e-3};
}

constexpr int kGradedInputs = 3;

struct Judgement {
  Grade grade = Grade::strict;
  double ulp = 0;
  double abs = 0;
  double rel = 0;
  double expected = 0;
  double got = 0;
  double inputs[kGradedInputs] = {};
};

// An infinite result stands for every value beyond the largest. A misplaced NaN is infinitely wrong.
GPUBENCH_INLINE double distance(const NumberFormat& format, double expected, double got) {
  if (std::isnan(expected) || std::isnan(got)) return std::isnan(expected) && std::isnan(got) ? 0 : INFINITY;
  if (std::isinf(got)) return fmax(format.largest - (got > 0 ? expected : -expected), 0.0);
  return fabs(got - expected);
}

// The errors of `got`, with the grade still to be given.
GPUBENCH_INLINE Judgement measure_error(const NumberFormat& format, double expected, double got,
                                        double negligible) {
  Judgement judgement{.expected = expected, .got = got};
  const double error = distance(format, expected, got);
  if (error <= negligible) return judgement;
  judgement.abs = error;
  judgement.ulp = error / format.ulp(expected);
  judgement.rel = error / fmin(fmax(fabs(expected), format.smallest_normal), format.largest);
  return judgement;
}

// Gathers `Failures` in a scan.
struct FailureTally {
  template <class Value>
  struct Span {
    Value lowest;
    Value highest;

    GPUBENCH_INLINE void merge(const Span& other) {
      if (other.lowest < lowest) lowest = other.lowest;
      if (other.highest > highest) highest = other.highest;
    }
  };
  struct Input {
    Span<float> value{INFINITY, -INFINITY};
    Span<float> size{INFINITY, -INFINITY};
  };

  std::int64_t count = 0;
  std::int64_t first = kNoIndex;
  std::int64_t ordinary = kNoIndex;  // the failure with the least extreme inputs
  float extremity = INFINITY;        // how far the inputs of `ordinary` are from 1 in magnitude
  // The low bits that are set in some failure's column, and those that are clear in some.
  std::uint16_t column_ones = 0;
  std::uint16_t column_zeros = 0;
  Span<std::int64_t> rows{kNoIndex, -1};
  Span<std::int64_t> columns{kNoIndex, -1};
  Input inputs[kGradedInputs];

  GPUBENCH_INLINE void add(std::int64_t index, std::int64_t row, std::int64_t column,
                           const Judgement& judgement) {
    FailureTally one{1,
                     index,
                     index,
                     0,
                     static_cast<std::uint16_t>(column),
                     static_cast<std::uint16_t>(~column),
                     {row, row},
                     {column, column}};
    for (int i = 0; i < kGradedInputs; ++i) {
      const auto value = static_cast<float>(judgement.inputs[i]);
      one.inputs[i] = {{value, value}, {fabsf(value), fabsf(value)}};
      one.extremity += value == 0 ? 16 : std::isfinite(value) ? fabsf(log2f(fabsf(value))) : 1000;
    }
    merge(one);
  }

  GPUBENCH_INLINE void merge(const FailureTally& other) {
    count += other.count;
    first = earlier(first, other.first);
    if (other.extremity < extremity || (other.extremity == extremity && other.ordinary < ordinary)) {
      extremity = other.extremity;
      ordinary = other.ordinary;
    }
    column_ones |= other.column_ones;
    column_zeros |= other.column_zeros;
    rows.merge(other.rows);
    columns.merge(other.columns);
    for (int i = 0; i < kGradedInputs; ++i) {
      inputs[i].value.merge(other.inputs[i].value);
      inputs[i].size.merge(other.inputs[i].size);
    }
  }

  std::int64_t column_period() const {
    const int varying = (column_ones & column_zeros) | 1 << 16;
    return varying & -varying;
  }
};

// An element, and the distances in bytes from the first slot to its own.
struct Place {
  std::int64_t row;
  std::int64_t column;
  std::int64_t input_slot;
  std::int64_t output_slot;
  std::int64_t slot = 0;
};

// The elements of one output, counted through all slots.
struct OutputIndex {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t input_stride_bytes;
  std::int64_t output_stride_bytes;

  GPUBENCH_INLINE Place place(std::int64_t index) const {
    const std::int64_t line = index / columns;
    const std::int64_t slot = line / rows;
    return {line - slot * rows, index - line * columns, slot * input_stride_bytes, slot * output_stride_bytes,
            slot};
  }
};

// What an element must meet.
struct Requirement {
  Requirement(Grade grade, const std::optional<Tolerance>& own, bool standard_passes)
      : needed(grade),
        tolerance(own.value_or(Tolerance{})),
        has_tolerance(own.has_value()),
        or_standard(standard_passes) {}

  Grade needed;
  Tolerance tolerance;
  bool has_tolerance;
  bool or_standard;  // A user's tolerance was chosen for the given inputs, and may not suit others.

  GPUBENCH_INLINE Grade grade_of(const Judgement& j) const {
    if (!has_tolerance || (or_standard && j.grade <= Grade::standard)) return j.grade;
    if (j.abs > 0 &&
        !(j.abs <= tolerance.absolute + tolerance.relative * fabs(j.expected) && j.abs < INFINITY))
      return Grade::wrong;
    return j.grade < Grade::standard ? j.grade : Grade::standard;
  }
};

struct Errors {
  double max_ulp = 0;
  double max_abs = 0;
  double max_rel = 0;
  std::int64_t worst = kNoIndex;
  Grade grade = Grade::strict;
  bool any_nonzero = false;

  GPUBENCH_INLINE void merge(const Errors& other) {
    if (other.max_ulp > max_ulp || (other.max_ulp == max_ulp && other.worst < worst)) {
      max_ulp = other.max_ulp;
      worst = other.worst;
    }
    max_abs = fmax(max_abs, other.max_abs);
    max_rel = fmax(max_rel, other.max_rel);
    grade = other.grade > grade ? other.grade : grade;
    any_nonzero = any_nonzero || other.any_nonzero;
  }
};

struct Tally : Errors {
  FailureTally failures;

  GPUBENCH_INLINE void merge(const Tally& other) {
    Errors::merge(other);
    failures.merge(other.failures);
  }
};

template <class Grader>
struct GradeScan {
  using Total = Tally;

  Grader grader;
  OutputIndex output;
  Requirement requirement;
  std::int64_t first = 0;
  Judgement* inspected = nullptr;  // if set, it receives the whole judgement of the one element scanned

  GPUBENCH_INLINE void operator()(std::int64_t index, Tally& tally) const {
    index += first;
    const Place place = output.place(index);
    const Judgement j = grader(place);
    if (inspected != nullptr) *inspected = j;
    const Grade grade = requirement.grade_of(j);
    tally.Errors::merge({j.ulp, j.abs, j.rel, index, grade, j.got != 0});
    if (grade > requirement.needed) tally.failures.add(index, place.row, place.column, j);
  }
};

// For a reference that is held for only some rows at a time. The rows are counted through all slots.
struct Windows {
  std::int64_t slot_rows = 1;
  std::int64_t window_rows = 0;
  std::function<void(std::int64_t window)> load;  // empty if the graders need none
};

// Adds up the accuracy of a problem's outputs.
struct Grading {
  // The name of each of a judgement's inputs; an empty one is not shown.
  using InputNames = std::vector<std::string>;

  Device& device;
  Slots slots;
  Requirement requirement;
  Accuracy accuracy;
  Windows windows;

  template <class Grader>
  void add(const Grader& grader, const std::string& tensor, const Shape& shape, const InputNames& inputs) {
    const std::int64_t elements = TensorLayout{.shape = shape}.elements();
    const OutputIndex output{elements / shape.back(), shape.back(), slots.input_stride_bytes,
                             slots.output_stride_bytes};
    const auto scan = [&](std::int64_t first, std::int64_t count, Judgement* inspected) {
      const std::int64_t window =
          windows.load ? elements / windows.slot_rows * windows.window_rows : kNoIndex;
      Tally tally;
      for (std::int64_t part = 0; count > 0; first += part, count -= part) {
        if (windows.load) windows.load(first / window);
        part = std::min(count, window - first % window);
        tally.merge(run_scan(device, part, GradeScan<Grader>{grader, output, requirement, first, inspected},
                             inspected == nullptr));
      }
      return tally;
    };
    add_output(scan, output, slots.count * elements, tensor, shape, inputs);
  }

 private:
  void add_output(const std::function<Tally(std::int64_t first, std::int64_t count, Judgement*)>& scan,
                  OutputIndex output, std::int64_t count, const std::string& tensor, const Shape& shape,
                  const InputNames& inputs) {
    Tally tally = scan(0, count, nullptr);
    // An absolute tolerance would pass a provider that writes zeros for small inputs.
    if (!tally.any_nonzero && tally.grade == Grade::loose) {
      tally.grade = Grade::wrong;
      if (tally.failures.count == 0) tally.failures.first = tally.worst;
    }
    const auto element_at = [&](std::int64_t index) -> std::optional<Element> {
      if (index == kNoIndex) return std::nullopt;
      Judgement on_host;
      const std::span<std::byte> shared = device.scan_totals();
      Judgement* judgement = shared.empty() ? &on_host : reinterpret_cast<Judgement*>(shared.data());
      scan(index, 1, judgement);
      device.synchronize();
      Element element{tensor, index_in(shape, output.place(index)), {}, judgement->expected, judgement->got};
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!inputs[i].empty()) element.inputs.emplace_back(inputs[i], judgement->inputs[i]);
      }
      return element;
    };
    const FailureTally& bad = tally.failures;
    Accuracy more{tally.grade,           tally.max_ulp, tally.max_abs, tally.max_rel, element_at(tally.worst),
                  element_at(bad.first), bad.count};
    if (const std::optional<Element> ordinary = element_at(bad.ordinary)) {
      more.failures = {*ordinary,
                       bad.count,
                       count,
                       output.rows,
                       output.columns,
                       {bad.rows.lowest, bad.rows.highest},
                       {bad.columns.lowest, bad.columns.highest},
                       bad.column_period()};
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const auto& [value, size] = bad.inputs[i];
        if (!inputs[i].empty())
          more.failures->inputs.push_back({{value.lowest, value.highest}, {size.lowest, size.highest}});
      }
    }
    merge(accuracy, more);
  }

  static Shape index_in(const Shape& shape, Place place) {
    Shape index(shape.size(), place.column);
    for (std::size_t i = shape.size() - 1; i-- > 0; place.row /= shape[i]) index[i] = place.row % shape[i];
    return index;
  }
};

}  // namespace gpubench

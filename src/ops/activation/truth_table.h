#pragma once

// Holds what a user's function gives for a case's elements, on the device, where the graders look it up.

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/activation/family.h"
#include "ops/common/scan_oracle.h"

namespace gpubench::activation {

// How far a provider's gate and `up` may be from the reference's, where they are sums that it computes
// itself. The formula is then probed at the corners of a box round them, for each of the two sizes of error.
struct OperandError {
  double spread = 0;        // of the sums; 0 if the operands are given
  double relative[2] = {};  // in fp32, and once they are rounded to the dtype

  GPUBENCH_INLINE int probes() const { return spread > 0 ? 9 : 1; }

  // Probe 0 is the middle. The gate is operand 0.
  GPUBENCH_INLINE double moved(double value, int operand, int probe) const {
    if (probe == 0) return value;
    return value +
           ((probe >> operand & 1) != 0 ? 1 : -1) * relative[(probe - 1) / 4] * (fabs(value) + spread);
  }
};

// Copies the operands of some elements, and counts those that differ from the copy that was there.
struct GatherScan {
  using Total = ChangeCount;

  Operands o;
  OperandError error;
  OutputIndex elements;
  std::int64_t first;
  std::uint32_t* copies;

  GPUBENCH_INLINE void operator()(std::int64_t index, Total& total) const {
    const Place at = elements.place((first + index) / error.probes());
    const auto probe = static_cast<int>((first + index) % error.probes());
    const auto read = [&](const Matrix& matrix, std::int64_t column) {
      return matrix.data != nullptr ? static_cast<float>(matrix.value(at.row, column, at.input_slot)) : 1.0F;
    };
    const float values[] = {static_cast<float>(error.moved(read(o.gate, at.column), 0, probe)),
                            static_cast<float>(error.moved(read(o.up, at.column), 1, probe)),
                            o.dy.data != nullptr ? read(o.dy, at.column) * read(o.weight, 0) : 1.0F};
    for (int i = 0; i < 3; ++i) {
      const auto bits = kernels::bits_as<std::uint32_t>(values[i]);
      total.changed += copies[3 * index + i] != bits ? 1 : 0;
      copies[3 * index + i] = bits;
    }
  }
};

// It holds one window of rows, in pieces. A piece is computed again only if its operands have changed, so the
// providers of a case share the work.
class TruthTable {
 public:
  struct View {
    const Truth* data = nullptr;
    std::int64_t slot_rows = 0;
    std::int64_t window_rows = 0;
    std::int64_t columns = 0;
    int parts = 0;
    int probes = 1;

    GPUBENCH_INLINE const Truth& at(Place place, Part part, int probe = 0) const {
      const std::int64_t row = (place.slot * slot_rows + place.row) % window_rows;
      return data[((row * columns + place.column) * probes + probe) * parts + static_cast<int>(part)];
    }
  };

  TruthTable(Device& device, Mode mode, TruthSource source)
      : device_(device), source_(std::move(source)), parts_(mode == Mode::fwd ? 1 : 3) {}

  // The view holds whichever window `grading` has loaded last.
  View serve(Grading& grading, const Operands& o, OperandError error) {
    const std::int64_t per_row = o.columns * error.probes();
    const std::int64_t rows = grading.slots.count * o.rows;
    const std::int64_t window_rows = make_room(rows, per_row);
    const OutputIndex elements{o.rows, o.columns, grading.slots.input_stride_bytes, 0};
    const auto load = [=, this, loaded = std::int64_t{-1}](std::int64_t window) mutable {
      if (std::exchange(loaded, window) == window) return;
      const std::int64_t first_row = window * window_rows;
      fill({o, error, elements, first_row * per_row}, std::min(window_rows, rows - first_row) * per_row);
    };
    grading.windows = {o.rows, window_rows, load};
    return {reinterpret_cast<const Truth*>(truths_.get()),
            o.rows,
            window_rows,
            o.columns,
            parts_,
            error.probes()};
  }

 private:
  // Gives the rows of a window.
  std::int64_t make_room(std::int64_t rows, std::int64_t columns) {
    constexpr std::int64_t kMostBytes = std::int64_t{8} << 30;
    const std::int64_t operand_bytes = 3 * sizeof(float);
    const std::int64_t truth_bytes = parts_ * std::int64_t{sizeof(Truth)};
    if (most_rows_ == 0) {
      const std::int64_t bytes = std::min(device_.free_bytes() / 4, kMostBytes);
      most_rows_ = std::max<std::int64_t>(bytes / (operand_bytes + truth_bytes) / columns, 1);
    }
    rows = std::min(rows, most_rows_);
    const std::int64_t pieces = kernels::divide_up(rows * columns, source_.piece);
    if (pieces > std::ssize(computed_)) {
      computed_.clear();
      operands_ = truths_ = {};
      operands_ = device_.allocate(pieces * source_.piece * operand_bytes);
      truths_ = device_.allocate(pieces * source_.piece * truth_bytes);
      computed_.resize(pieces);
    }
    return rows;
  }

  void fill(GatherScan scan, std::int64_t count) {
    for (std::int64_t done = 0; done < count; done += source_.piece, scan.first += source_.piece) {
      const std::int64_t size = std::min(source_.piece, count - done);
      std::int64_t& computed = computed_[done / source_.piece];
      scan.copies = reinterpret_cast<std::uint32_t*>(operands_.get()) + 3 * done;
      if (run_scan(device_, size, scan).changed == 0 && size <= computed) continue;
      computed = 0;
      source_.compute(reinterpret_cast<float*>(scan.copies),
                      reinterpret_cast<Truth*>(truths_.get()) + done * parts_, size);
      computed = size;
    }
  }

  Device& device_;
  TruthSource source_;
  int parts_;
  std::int64_t most_rows_ = 0;
  Buffer operands_;
  Buffer truths_;
  std::vector<std::int64_t> computed_;  // the elements of each piece that have their truths
};

}  // namespace gpubench::activation

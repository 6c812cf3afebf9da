#pragma once

// Passes over every element of a tensor. A scan is called as scan(index, total) for each index, in any
// order and on any number of totals, which are then merged.

#include "core/contents.h"
#include "ops/checking/judges.h"
#include "ops/checking/values.h"

namespace gpubench {

constexpr std::int64_t kNoIndex = INT64_MAX;

GPUBENCH_INLINE std::int64_t earlier(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

GPUBENCH_INLINE std::uint64_t load_bits(const char* from, int bytes) {
  using kernels::load_piece;
  if (bytes == 2) return load_piece<std::uint16_t>(from);
  if (bytes == 4) return load_piece<std::uint32_t>(from);
  return bytes == 1 ? load_piece<std::uint8_t>(from) : load_piece<std::uint64_t>(from);
}

GPUBENCH_INLINE void store_bits(char* to, int bytes, std::uint64_t bits) {
  using kernels::store_piece;
  const auto low = static_cast<std::uint32_t>(bits);
  if (bytes == 1) store_piece<std::uint8_t>(to, low);
  if (bytes == 2) store_piece<std::uint16_t>(to, low);
  if (bytes >= 4) store_piece<std::uint32_t>(to, low);
  if (bytes == 8) store_piece<std::uint32_t>(to + 4, static_cast<std::uint32_t>(bits >> 32));
}

// Fills a frame, or audits it. One piece of code does both, so the two cannot round differently.
struct FrameScan {
  // All ones is NaN in every float format and no valid position, so reading or leaving it shows.
  static constexpr std::uint64_t kPoison = ~std::uint64_t{0};
  // Not NaN, which is what a kernel that overruns its input would write here.
  static constexpr std::uint64_t kOutputGuard = 0xA5A5A5A5A5A5A5A5ULL;

  struct Total {
    std::int64_t elements = 0;
    std::int64_t guards = 0;
    std::int64_t first = kNoIndex;

    GPUBENCH_INLINE void merge(const Total& other) {
      elements += other.elements;
      guards += other.guards;
      first = earlier(first, other.first);
    }
  };

  Matrix matrix;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t span;  // elements from the first to the last
  std::int64_t guard;
  std::int64_t slot_bytes;
  Contents contents;
  bool audit;

  GPUBENCH_INLINE std::int64_t per_slot() const { return span + 2 * guard; }

  GPUBENCH_INLINE void operator()(std::int64_t index, Total& total) const {
    const std::int64_t slot = index / per_slot();
    const std::int64_t offset = index - slot * per_slot() - guard;
    const std::int64_t row = offset >= 0 && offset < span ? offset / row_stride : -1;
    const bool inside = row >= 0 && offset - row * row_stride < columns;
    const bool output = contents.role == Role::output;
    if (audit && output && inside) return;

    std::uint64_t bits = output && !inside ? kOutputGuard : kPoison;
    if (inside && !output)
      bits = input_bits(contents, matrix.dtype, columns, slot, row, offset - row * row_stride);
    const int bytes = matrix.column_bytes;
    char* address = matrix.at(0, offset) + slot * slot_bytes;
    if (!audit) {
      store_bits(address, bytes, bits);
    } else if ((load_bits(address, bytes) ^ bits) << (64 - 8 * bytes) != 0) {
      total.merge({inside ? 1 : 0, inside ? 0 : 1, index});
    }
  }
};

struct DifferenceScan {
  struct Total : Difference {
    GPUBENCH_INLINE void merge(const Difference& other) {
      elements += other.elements;
      max_abs = fmax(max_abs, other.max_abs);
      max_rel = fmax(max_rel, other.max_rel);
    }
  };

  Matrix tensor;  // both are contiguous
  Matrix baseline;

  GPUBENCH_INLINE void operator()(std::int64_t index, Total& total) const {
    const double ours = tensor.value(0, index);
    const double theirs = baseline.value(0, index);
    if (ours == theirs || (std::isnan(ours) && std::isnan(theirs))) return;
    const double gap = std::isfinite(ours - theirs) ? fabs(ours - theirs) : INFINITY;
    total.merge({1, gap, std::isinf(gap) ? gap : gap / fmax(fabs(ours), fabs(theirs))});
  }
};

// The elements of one output, counted through all slots.
struct OutputIndex {
  std::int64_t rows;
  std::int64_t columns;
  Slots slots;

  GPUBENCH_INLINE std::int64_t count() const { return slots.count * rows * columns; }
  GPUBENCH_INLINE Place place(std::int64_t index) const {
    const std::int64_t line = index / columns;
    const std::int64_t slot = line / rows;
    return {line - slot * rows, index - line * columns, slot * slots.input_stride_bytes,
            slot * slots.output_stride_bytes};
  }
};

struct Tally {
  double max_ulp = 0;
  double max_abs = 0;
  double max_rel = 0;
  std::int64_t worst = kNoIndex;
  std::int64_t first_bad = kNoIndex;
  Grade grade = Grade::strict;
  bool any_nonzero = false;

  GPUBENCH_INLINE void merge(const Tally& other) {
    if (other.max_ulp > max_ulp || (other.max_ulp == max_ulp && other.worst < worst)) {
      max_ulp = other.max_ulp;
      worst = other.worst;
    }
    max_abs = fmax(max_abs, other.max_abs);
    max_rel = fmax(max_rel, other.max_rel);
    first_bad = earlier(first_bad, other.first_bad);
    grade = other.grade > grade ? other.grade : grade;
    any_nonzero = any_nonzero || other.any_nonzero;
  }
};

template <class Judge>
struct GradeScan {
  using Total = Tally;

  Judge judge;
  OutputIndex output;
  Grade needed;

  GPUBENCH_INLINE void operator()(std::int64_t index, Tally& tally) const {
    const Judgement j = judge(output.place(index));
    tally.merge({j.ulp, j.abs, j.rel, index, j.grade > needed ? index : kNoIndex, j.grade, j.got != 0});
  }
};

// Brings back the whole judgement of one element.
template <class Judge>
struct InspectScan {
  struct Total {
    Judgement judgement;
    bool found = false;

    GPUBENCH_INLINE void merge(const Total& other) {
      if (other.found) *this = other;
    }
  };

  Judge judge;
  Place place;

  GPUBENCH_INLINE void operator()(std::int64_t /*index*/, Total& total) const {
    total = {judge(place), true};
  }
};

}  // namespace gpubench

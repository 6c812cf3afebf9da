#pragma once

// A launch is a flat series of items, each a vector's worth of columns of one row. Flat, because a block a
// row leaves the card idle on few rows and wastes threads on narrow ones.

#include <cstdint>

#include "gpubench/parameters.h"
#include "kernels/math/indexing.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// A whole call, before it is cut into launches.
template <class Pass>
struct Work {
  Source input[Pass::kInputs];
  Target output[Pass::kOutputs];
  std::int64_t rows;
  std::int64_t columns;
  Parameters parameters;
};

// One launch.
template <class Pass>
struct Items {
  std::uint32_t count;
  Divider per_row;
  Patch<const char> input[Pass::kInputs];
  Patch<char> output[Pass::kOutputs];
  Parameters parameters;
  int columns;
  std::uint32_t clear_count;  // the first items, whose shifted loads are all clear of their inputs' ends
};

template <class Pass>
struct ItemPlace {
  std::uint32_t row;
  std::uint32_t in_row;

  GPUBENCH_INLINE void locate(const Items<Pass>& items, std::uint32_t index) {
    const Divider::Result place = items.per_row.divide(index);
    row = place.quotient;
    in_row = place.remainder;
  }
  GPUBENCH_INLINE std::uint32_t input_offset(const Items<Pass>& items, int input) const {
    return items.input[input].offset(row, in_row * Pass::input_bytes(input));
  }
  GPUBENCH_INLINE const char* input_address(const Items<Pass>& items, int input) const {
    return items.input[input].data + input_offset(items, input);
  }
  GPUBENCH_INLINE char* output_address(const Items<Pass>& items, int output) const {
    return items.output[output].data + items.output[output].offset(row, in_row * Pass::output_bytes(output));
  }
};

// An item at any address, which moves an element at a time. That is quickest while the card is not full.
template <class Pass>
struct LooseItem : ItemPlace<Pass> {
  static constexpr bool kShifted = false;
  using Piece = typename Pass::Piece;

  Vector in[Pass::kInputs];

  // The bytes from this item to the end of its row, in a matrix whose items have this many.
  GPUBENCH_INLINE int bytes_left(const Items<Pass>& items, int item_bytes) const {
    return (items.columns - static_cast<int>(this->in_row) * Pass::kColumns) * (item_bytes / Pass::kColumns);
  }

  GPUBENCH_INLINE void fetch(const Items<Pass>& items) {
    static_for<Pass::kInputs>([&](auto i) {
      constexpr int kBytes = Pass::input_bytes(i);
      in[i] = load_part<kBytes, Piece>(this->input_address(items, i), bytes_left(items, kBytes));
    });
  }

  GPUBENCH_INLINE void compute(const Items<Pass>& items, Vector* out) const {
    Pass::apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Pass>& items, const Vector* /*previous*/, const Vector* out) const {
    static_for<Pass::kOutputs>([&](auto i) {
      constexpr int kBytes = Pass::output_bytes(i);
      store_part<kBytes, Piece>(this->output_address(items, i), out[i], 0, bytes_left(items, kBytes));
    });
  }
};

// An item at any address. It stores the end of the previous item with the start of its own, so each row has
// one more item, whose own results are not used.
template <class Pass>
struct ShiftedItem : ItemPlace<Pass> {
  static constexpr bool kShifted = true;
  using Piece = typename Pass::Piece;

  ShiftedLoad<16, Piece> first;
  ShiftedLoad<Pass::input_bytes(Pass::kInputs - 1), Piece>
      others[Pass::kInputs];  // from 1; `first` may be wider

  template <class Use>
  GPUBENCH_INLINE void for_each_load(const Use& use) {
    use(first, 0);
    GPUBENCH_UNROLL
    for (int i = 1; i < Pass::kInputs; ++i) use(others[i], i);
  }

  // Only for an item below clear_count.
  GPUBENCH_INLINE void fetch(const Items<Pass>& items) {
    for_each_load([&](auto& load, int i) { load.fetch(this->input_address(items, i)); });
  }

  GPUBENCH_INLINE void fetch_pieces(const Items<Pass>& items) {
    for_each_load(
        [&](auto& load, int i) { load.fetch_pieces(items.input[i], this->input_offset(items, i)); });
  }

  GPUBENCH_INLINE void compute(const Items<Pass>& items, Vector* out) {
    Vector in[Pass::kInputs];
    for_each_load([&](auto& load, int i) { in[i] = load.value(); });
    Pass::apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Pass>& items, const Vector* previous, const Vector* out) const {
    const int left = items.columns - static_cast<int>(this->in_row) * Pass::kColumns;
    static_for<Pass::kOutputs>([&](auto i) {
      constexpr int kBytes = Pass::output_bytes(i);
      store_shifted<kBytes, Piece>(this->output_address(items, i), previous[i], out[i], this->in_row == 0,
                                   left * (kBytes / Pass::kColumns));
    });
  }
};

}  // namespace gpubench::kernels

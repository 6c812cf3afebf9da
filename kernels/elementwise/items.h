#pragma once

// A launch is a flat series of items, each a vector's worth of columns of one row. Flat, because a block a
// row leaves the card idle on few rows and wastes threads on narrow ones.

#include <cstdint>

#include "gpubench/parameters.h"
#include "kernels/math/indexing.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// One launch.
template <class Shape>
struct Items {
  std::uint32_t count;
  Divider per_row;
  Patch<const char> input[Shape::kInputs];
  Patch<char> output[Shape::kOutputs];
  Parameters parameters;
  int columns;
  std::uint32_t clear_count;  // the first items, whose shifted loads are all clear of their inputs' ends
};

// Room for the matrices of any pass.
struct AnyShape {
  static constexpr int kInputs = 3;
  static constexpr int kOutputs = 2;
};

template <class Shape>
Items<Shape> trimmed(const Items<AnyShape>& any) {
  Items<Shape> items{any.count, any.per_row, {}, {}, any.parameters, any.columns, any.clear_count};
  for (int i = 0; i < Shape::kInputs; ++i) items.input[i] = any.input[i];
  for (int i = 0; i < Shape::kOutputs; ++i) items.output[i] = any.output[i];
  return items;
}

template <class Shape>
struct ItemPlace {
  std::uint32_t row;
  std::uint32_t in_row;

  GPUBENCH_INLINE void locate(const Items<Shape>& items, std::uint32_t index) {
    const Divider::Result place = items.per_row.divide(index);
    row = place.quotient;
    in_row = place.remainder;
  }
  GPUBENCH_INLINE std::uint32_t input_offset(const Items<Shape>& items, int input) const {
    return items.input[input].offset(row, in_row * Shape::input_bytes(input));
  }
  GPUBENCH_INLINE const char* input_address(const Items<Shape>& items, int input) const {
    return items.input[input].data + input_offset(items, input);
  }
  GPUBENCH_INLINE char* output_address(const Items<Shape>& items, int output) const {
    return items.output[output].data + items.output[output].offset(row, in_row * Shape::output_bytes(output));
  }
};

// An item at any address, which moves an element at a time. That is quickest while the card is not full.
template <class Shape>
struct LooseItem : ItemPlace<Shape> {
  static constexpr bool kShifted = false;
  using Piece = typename Shape::Piece;

  Vector in[Shape::kInputs];

  // The bytes from this item to the end of its row, in a matrix whose items have this many.
  GPUBENCH_INLINE int bytes_left(const Items<Shape>& items, int item_bytes) const {
    return (items.columns - static_cast<int>(this->in_row) * Shape::kColumns) *
           (item_bytes / Shape::kColumns);
  }

  GPUBENCH_INLINE void fetch(const Items<Shape>& items) {
    static_for<Shape::kInputs>([&](auto i) {
      constexpr int kBytes = Shape::input_bytes(i);
      in[i] = load_part<kBytes, Piece>(this->input_address(items, i), bytes_left(items, kBytes));
    });
  }

  template <class Pass>
  GPUBENCH_INLINE void compute(Pass pass, const Items<Shape>& items, Vector* out) const {
    pass.apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Shape>& items, const Vector* /*previous*/, const Vector* out) const {
    static_for<Shape::kOutputs>([&](auto i) {
      constexpr int kBytes = Shape::output_bytes(i);
      store_part<kBytes, Piece>(this->output_address(items, i), out[i], 0, bytes_left(items, kBytes));
    });
  }
};

// An item at any address. It stores the end of the previous item with the start of its own, so each row has
// one more item, whose own results are not used.
template <class Shape>
struct ShiftedItem : ItemPlace<Shape> {
  static constexpr bool kShifted = true;
  using Piece = typename Shape::Piece;

  ShiftedLoad<16, Piece> first;
  ShiftedLoad<Shape::input_bytes(Shape::kInputs - 1), Piece>
      others[Shape::kInputs];  // from 1; `first` may be wider

  template <class Use>
  GPUBENCH_INLINE void for_each_load(const Use& use) {
    use(first, 0);
    GPUBENCH_UNROLL
    for (int i = 1; i < Shape::kInputs; ++i) use(others[i], i);
  }

  // Only for an item below clear_count.
  GPUBENCH_INLINE void fetch(const Items<Shape>& items) {
    for_each_load([&](auto& load, int i) { load.fetch(this->input_address(items, i)); });
  }

  GPUBENCH_INLINE void fetch_pieces(const Items<Shape>& items) {
    for_each_load(
        [&](auto& load, int i) { load.fetch_pieces(items.input[i], this->input_offset(items, i)); });
  }

  template <class Pass>
  GPUBENCH_INLINE void compute(Pass pass, const Items<Shape>& items, Vector* out) {
    Vector in[Shape::kInputs];
    for_each_load([&](auto& load, int i) { in[i] = load.value(); });
    pass.apply(in, out, items.parameters);
  }

  GPUBENCH_INLINE void store(const Items<Shape>& items, const Vector* previous, const Vector* out) const {
    const int left = items.columns - static_cast<int>(this->in_row) * Shape::kColumns;
    static_for<Shape::kOutputs>([&](auto i) {
      constexpr int kBytes = Shape::output_bytes(i);
      store_shifted<kBytes, Piece>(this->output_address(items, i), previous[i], out[i], this->in_row == 0,
                                   left * (kBytes / Shape::kColumns));
    });
  }
};

}  // namespace gpubench::kernels

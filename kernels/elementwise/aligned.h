#pragma once

// A launch whose rows all start and end on its items, which nearly every call is. With items of one column,
// every call is.

#include "kernels/elementwise/items.h"
#include "kernels/tuning.h"

namespace gpubench::kernels {

constexpr std::uint32_t kCacheLineBytes = 128;

// A kernel waits about 40 ns for each 64-byte line of its arguments, of which the first has 48 bytes free. So
// all that the loads need comes first, and fits there.
template <class Shape>
struct AlignedItems {
  const char* input[Shape::kInputs];
  std::uint32_t count;
  Quotient row_of;
  // From the end of a row's items to the next row. With these, an address needs no remainder.
  std::uint32_t input_gap[Shape::kInputs];
  std::uint32_t output_gap[Shape::kOutputs];
  char* output[Shape::kOutputs];
  Parameters parameters;
  bool keep_output = false;
  bool discard_input = false;

  explicit AlignedItems(const Items& items)
      : count(items.rows * items.per_row), row_of(items.per_row), parameters(items.parameters) {
    for (int i = 0; i < Shape::kInputs; ++i) {
      input[i] = items.input[i].data;
      input_gap[i] = items.input[i].row_bytes - items.per_row * Shape::input_bytes(i);
    }
    for (int i = 0; i < Shape::kOutputs; ++i) {
      output[i] = items.output[i].data;
      output_gap[i] = items.output[i].row_bytes - items.per_row * Shape::output_bytes(i);
    }
  }

  // Whether every cache line that holds an input's item is read whole, and by one warp. Only such a line may
  // be discarded: any other has bytes that are not ours, or that another warp has yet to read.
  bool reads_whole_lines(std::uint32_t items_per_row) const {
    bool whole = true;
    for (int i = 0; i < Shape::kInputs; ++i) {
      whole = whole && kWarp * Shape::input_bytes(i) % kCacheLineBytes == 0 &&
              misalignment<kCacheLineBytes>(input[i]) == 0 &&
              items_per_row * Shape::input_bytes(i) % kCacheLineBytes == 0 &&
              (count == items_per_row || input_gap[i] % kCacheLineBytes == 0);
    }
    return whole;
  }

  // Apart from the loads, so that a dependent launch can work them out before its wait.
  struct Sources {
    const char* address[Shape::kInputs];

    GPUBENCH_INLINE void fetch(Vector* in) const {
      static_for<Shape::kInputs>(
          [&](auto i) { in[i] = load_loosely<Shape::input_bytes(i), Shape::kAlignment>(address[i]); });
    }
  };

  GPUBENCH_INLINE Sources sources(std::uint32_t index) const {
    Sources from;
    GPUBENCH_UNROLL
    for (int i = 0; i < Shape::kInputs; ++i)
      from.address[i] = input[i] + (row_of(index) * input_gap[i] + index * Shape::input_bytes(i));
    return from;
  }

  GPUBENCH_INLINE char* output_address(std::uint32_t index, int i) const {
    return output[i] + (row_of(index) * output_gap[i] + index * Shape::output_bytes(i));
  }

  GPUBENCH_INLINE void store(std::uint32_t index, const Vector* out) const {
    static_for<Shape::kOutputs>([&](auto i) {
      constexpr int kBytes = Shape::output_bytes(i);
      if constexpr (kBytes <= Shape::kAlignment) {
        store_aligned<kBytes>(output_address(index, i), out[i]);
      } else {
        store_part<kBytes, typename Shape::Piece>(output_address(index, i), out[i], 0, kBytes);
      }
    });
  }
};

}  // namespace gpubench::kernels

#pragma once

// How an elementwise kernel finds, loads and stores its packs, each a vector's worth of columns of one row.
// A launch numbers its packs through all rows, because a block for each row would leave the card idle on few
// rows and waste threads on narrow ones.

#include <cstdint>

#include "gpubench/activation.h"
#include "gpubench/parameters.h"
#include "kernels/elementwise/tuning.h"
#include "kernels/math/vectors.h"

namespace gpubench::kernels {

// Room for the matrices of any pass.
constexpr int kMostInputs = 3;
constexpr int kMostOutputs = 2;

// One launch. Each kind of kernel takes what it needs from this.
struct Packs {
  std::uint32_t rows;
  std::uint32_t per_row;
  int columns;
  TileView<const char> input[kMostInputs];
  TileView<char> output[kMostOutputs];
  Parameters parameters;
  Activation op;
};

constexpr std::uint32_t kCacheLineBytes = 128;

// A launch whose rows all start and end on packs. Nearly every call's do, and with packs of one column all
// do. A kernel waits for each 64-byte line of its parameters, of which the first has 48 bytes free. So all
// that the loads need comes first, and fits there.
template <class Shape>
struct AlignedPacks {
  const char* input[Shape::kInputs];
  std::uint32_t count;
  Quotient row_of;
  // From the end of a row's packs to the next row. With these, an address needs no remainder.
  std::uint32_t input_gap[Shape::kInputs];
  std::uint32_t output_gap[Shape::kOutputs];
  char* output[Shape::kOutputs];
  Parameters parameters;
  bool keep_output = false;
  bool discard_input = false;

  explicit AlignedPacks(const Packs& packs)
      : count(packs.rows * packs.per_row), row_of(packs.per_row), parameters(packs.parameters) {
    for (int i = 0; i < Shape::kInputs; ++i) {
      input[i] = packs.input[i].data;
      input_gap[i] = packs.input[i].row_bytes - packs.per_row * Shape::input_bytes(i);
    }
    for (int i = 0; i < Shape::kOutputs; ++i) {
      output[i] = packs.output[i].data;
      output_gap[i] = packs.output[i].row_bytes - packs.per_row * Shape::output_bytes(i);
    }
  }

  // Whether every cache line that holds an input's pack is read whole, and by one warp. Only such a line may
  // be discarded: any other has bytes that are not ours, or that another warp has yet to read.
  bool reads_whole_lines(std::uint32_t packs_per_row) const {
    bool whole = true;
    for (int i = 0; i < Shape::kInputs; ++i) {
      whole = whole && kWarp * Shape::input_bytes(i) % kCacheLineBytes == 0 &&
              misalignment<kCacheLineBytes>(input[i]) == 0 &&
              packs_per_row * Shape::input_bytes(i) % kCacheLineBytes == 0 &&
              (count == packs_per_row || input_gap[i] % kCacheLineBytes == 0);
    }
    return whole;
  }

  // A dependent launch works out these addresses before its wait, and loads after it.
  struct Sources {
    const char* address[Shape::kInputs];

    GPUBENCH_INLINE void fetch(Vector* in) const {
      static_for<Shape::kInputs>(
          [&](auto i) { in[i] = load_half_aligned<Shape::input_bytes(i), Shape::kAlignment>(address[i]); });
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

// A launch whose rows start at any address. A row's packs are cut where the vectors of its first output are,
// so those are stored whole, and the inputs are shifted into place. A second output has an alignment of its
// own: it is *carried*, which means that each pack stores the end of the one before it with the start of its
// own. As in AlignedPacks, what the loads need comes first.
template <class Shape>
struct ShiftedPacks {
  using Piece = typename Shape::Piece;
  // An interleaved output's vectors may start between a gate and its up, where no pack can.
  static constexpr int kFirstCarried = Shape::kOutputs - (Shape::kCarries ? 1 : 0);
  static constexpr int kPerThread = shifted_packs_per_thread(Shape::kBytes);
  static constexpr std::uint32_t kPerBlock = kShiftedThreads * kPerThread;

  const char* input[Shape::kInputs];
  Divider per_row;
  std::uint32_t input_row_bytes[Shape::kInputs];
  std::uint32_t first_output;  // the low bits of the first output's address
  std::uint32_t output_row_bytes[Shape::kOutputs];
  // The blocks at either end, whose words could lie outside the inputs, load pieces. They are slower, so they
  // come first in the grid. Plain blocks are the others, unless the launch is dependent.
  std::uint32_t first_plain_block;
  std::uint32_t edge_blocks;
  std::uint32_t blocks;
  bool carries = Shape::kCarries;  // false if both outputs have the same alignment in every row
  std::uint32_t rows;
  int columns;
  std::uint32_t last_piece[Shape::kInputs];
  char* output[Shape::kOutputs];
  Parameters parameters;

  explicit ShiftedPacks(const Packs& packs)
      : first_output(misalignment<16>(packs.output[0].data)),
        rows(packs.rows),
        columns(packs.columns),
        parameters(packs.parameters) {
    bool long_rows = true;
    for (int i = 0; i < Shape::kInputs; ++i) {
      input[i] = packs.input[i].data;
      input_row_bytes[i] = packs.input[i].row_bytes;
      last_piece[i] = packs.input[i].span - sizeof(Piece);
      long_rows = long_rows && (rows == 1 || input_row_bytes[i] >= kOverhangBytes);
    }
    for (int i = 0; i < Shape::kOutputs; ++i) {
      output[i] = packs.output[i].data;
      output_row_bytes[i] = packs.output[i].row_bytes;
    }
    if constexpr (Shape::kOutputs == 2) {
      carries = misalignment<16>(output[1]) != first_output ||
                (rows > 1 && (output_row_bytes[1] - output_row_bytes[0]) % 16 != 0);
    }
    const int most_lead = std::max(lead(0), rows == 1 || lead(1) == lead(0) ? 0 : Shape::kColumns - 1);
    per_row = Divider(divide_up(columns + most_lead, Shape::kColumns) + (carries ? 1 : 0));
    const std::int64_t near_end =
        long_rows ? kOverhangBytes / Shape::kPlainBytes + 2 : kOverhangBytes * per_row.divisor();
    blocks = divide_up(count(), kPerBlock);
    first_plain_block = edge_blocks =
        blocks - std::max<std::int64_t>((count() - near_end) / kPerBlock - 1, 0);
  }

  GPUBENCH_INLINE std::uint32_t first_pack_of(std::uint32_t block) const {
    return (block + 1 >= edge_blocks ? block + 1 - edge_blocks : blocks - 1 - block) * kPerBlock;
  }

  std::int64_t count() const { return std::int64_t{rows} * per_row.divisor(); }

  struct Place {
    std::uint32_t row;
    int column;  // negative if the pack starts before its row
  };

  GPUBENCH_INLINE Place place_of(std::uint32_t index) const {
    const Divider::Result at = per_row.divide(index);
    return {at.quotient, static_cast<int>(at.remainder * Shape::kColumns) - lead(at.quotient)};
  }

  GPUBENCH_INLINE std::uint32_t input_offset(Place at, int i) const {
    return at.row * input_row_bytes[i] + at.column * (Shape::input_bytes(i) / Shape::kColumns);
  }

  // Fetching is apart from shifting, so that all of a thread's loads are in flight at once.
  struct Loads {
    ShiftedLoad<Piece> of_input[Shape::kInputs];

    GPUBENCH_INLINE void values(Vector* in) const {
      static_for<Shape::kInputs>([&](auto i) { in[i] = of_input[i].value(); });
    }
  };

  // For a block that is not at an edge.
  GPUBENCH_INLINE void fetch(Place at, Loads& loads) const {
    static_for<Shape::kInputs>([&](auto i) {
      loads.of_input[i].template fetch<Shape::input_bytes(i)>(input[i] + input_offset(at, i));
    });
  }

  GPUBENCH_INLINE void fetch_pieces(Place at, Loads& loads) const {
    static_for<Shape::kInputs>([&](auto i) {
      loads.of_input[i].template fetch_pieces<Shape::input_bytes(i)>(input[i], input_offset(at, i),
                                                                     last_piece[i]);
    });
  }

  // `previous` holds the results of the pack before this one. A block's first pack has none, and its last
  // must store its own end.
  GPUBENCH_INLINE void store(Place at, const Vector* previous, const Vector* out, bool starts_block,
                             bool ends_block) const {
    if (at.row >= rows) return;
    static_for<Shape::kOutputs>([&](auto i) {
      constexpr int kBytes = Shape::output_bytes(i);
      const int begin = -at.column * (kBytes / Shape::kColumns);
      const int end = (columns - at.column) * (kBytes / Shape::kColumns);
      char* to = output[i] + (std::int64_t{at.row * output_row_bytes[i]} - begin);
      if (i < kFirstCarried || !carries) {
        store_between<kBytes, Piece>(to, out[i], begin, end);
      } else {
        const int own = static_cast<int>((kBytes - misalignment<kBytes>(to)) % kBytes);
        const int carried = kBytes - own;
        store_between<kBytes, Piece>(to - carried, window<kBytes, Piece>(previous[i], out[i], own),
                                     carried + (starts_block ? std::max(begin, 0) : begin), carried + end);
        if (ends_block) store_part<kBytes, Piece>(to, out[i], std::max(begin, own), end);
      }
    });
  }

 private:
  // A row's last pack starts less than two vectors past its end, and loads a word more than its own.
  static constexpr std::uint32_t kOverhangBytes = 64;

  // The columns by which a row's first pack starts before it.
  GPUBENCH_INLINE int lead(std::uint32_t row) const {
    if constexpr (kFirstCarried == 0) return 0;
    return static_cast<int>((first_output + row * output_row_bytes[0]) % Shape::kPlainBytes /
                            (Shape::kPlainBytes / Shape::kColumns));
  }
};

}  // namespace gpubench::kernels

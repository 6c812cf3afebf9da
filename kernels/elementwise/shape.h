#pragma once

// The bytes that an item moves. All of the index logic depends on these alone, so passes that differ only in
// their arithmetic share it, and it is compiled once for all of them.

#include <cstdint>
#include <type_traits>

#include "kernels/tuning.h"

namespace gpubench::kernels {

// How the operands reach a pass: one matrix, two matrices, or one with gate and up in alternate columns.
enum class Feed { unary, apart, interleaved };

template <int kElementBytes, Feed kFeed, bool kBackward, int kVector>
struct PassShape {
  using Piece = std::conditional_t<kElementBytes == 2, std::uint16_t, std::uint32_t>;
  static constexpr int kOperands = kFeed == Feed::apart ? 2 : 1;
  static constexpr int kInputs = kOperands + (kBackward ? 1 : 0);
  static constexpr int kOutputs = kBackward ? kOperands : 1;

  // The interleaved matrix moves a whole vector an item and the others half of one, so every access stays
  // coalesced.
  static constexpr int kPlainBytes = kFeed == Feed::interleaved ? kVector / 2 : kVector;
  static constexpr int kColumns = kPlainBytes / kElementBytes;
  static GPUBENCH_INLINE constexpr int input_bytes(int input) { return input == 0 ? kVector : kPlainBytes; }
  static GPUBENCH_INLINE constexpr int output_bytes(int /*output*/) {
    return kBackward ? kVector : kPlainBytes;
  }

  // Whether it has an output whose alignment an item cannot follow; see shifted.h.
  static constexpr bool kCarries = kBackward && kFeed != Feed::unary;

  static constexpr ItemBytes kBytes{kVector + (kInputs - 1) * kPlainBytes,
                                    kOutputs*(kBackward ? kVector : kPlainBytes)};

  // An item of one column suits any address, so even a pair of a gate and its up moves an element at a time.
  static constexpr int kLeastVector = kElementBytes * (kFeed == Feed::interleaved ? 2 : 1);
  static constexpr int kAlignment = kColumns == 1 ? kElementBytes : kVector;
};

}  // namespace gpubench::kernels

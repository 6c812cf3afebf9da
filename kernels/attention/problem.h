#pragma once

// An attention call, checked and in the form that its kernels take.

#include <cstdint>

#include "gpubench/attention.h"
#include "kernels/attention/time_buckets.h"
#include "kernels/math/portable.h"

namespace gpubench::kernels::attention {

template <class Byte>
struct Rows {
  Byte* data;
  std::uint32_t row_bytes;
  std::int64_t head_bytes;

  GPUBENCH_INLINE Byte* at(std::int64_t row, int head) const {
    return data + row * row_bytes + head * head_bytes;
  }
};

// The three passes are one loop. Each holds a tile of rows and streams past it the tiles that they meet:
//
//   pass   held     streamed   sums
//   out    q        k, v       out = Σ weight·v
//   dq     q, dy    k, v       dq = Σ dscore·k
//   dkv    k, v     q, dy      dk = Σ dscore·q, and dv = Σ weight·dy
//
// Computing the scores twice in the backward costs less than adding up dq through memory would.
enum class Pass { out, dq, dkv };

GPUBENCH_INLINE constexpr bool sums_dscores(Pass pass) { return pass != Pass::out; }
GPUBENCH_INLINE constexpr bool sums_weights(Pass pass) { return pass != Pass::dq; }
GPUBENCH_INLINE constexpr bool holds_queries(Pass pass) { return pass != Pass::dkv; }

struct PassTensors {
  Rows<const char> held[2];
  Rows<const char> streamed[2];
  Rows<char> sum[2];  // over the streamed tensor of the same index
};

struct Problem {
  RaggedBatch batch;
  float alpha;
  float inverse_alpha;
  float inverse_length;
  PassTensors of_queries;
  PassTensors of_keys;
  AttentionBias bias;
  BiasGradients dbias;
  int cached_times = 0;  // weights that a block keeps in shared memory
  CloseStamps close_stamps;

  GPUBENCH_INLINE const PassTensors& tensors(Pass pass) const {
    return holds_queries(pass) ? of_queries : of_keys;
  }
  GPUBENCH_INLINE bool has_bias() const { return bias.position != nullptr || bias.time != nullptr; }
  GPUBENCH_INLINE bool is_empty() const { return batch.total_length == 0 || batch.heads == 0; }
  GPUBENCH_INLINE std::int64_t position_weights() const { return 2 * batch.max_length - 1; }
  GPUBENCH_INLINE std::int64_t time_weights() const { return bias.buckets + 1; }
};

// They fill `problem` if the arguments are right.
Status forward_problem(RaggedBatch batch, Qkv<const void> x, AttentionBias bias, Heads<void> out,
                       Problem& problem);
Status backward_problem(RaggedBatch batch, Qkv<const void> x, AttentionBias bias, Heads<const void> dy,
                        Qkv<void> dx, BiasGradients dbias, Problem& problem);

// How many time weights a block would keep in shared memory, given the room.
int wanted_times(const Problem& problem);

// The cache is filled 16 bytes at a time.
constexpr int time_cache_bytes(int weights) { return (weights + 3) / 4 * 16; }

// Sets `cached_times` and `close_stamps`, for a block with so much shared memory to spare.
void plan_time_cache(Problem& problem, int spare_bytes);

}  // namespace gpubench::kernels::attention

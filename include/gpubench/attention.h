#pragma once

// HSTU's causal attention over sequences of unequal length, on the tensor cores of sm_80 and later:
//
//   out_i = Σ_{j ≤ i} silu(alpha · q_i·k_j + bias_ij) / max_length · v_j
//
// Like the calls of kernels.h, these only enqueue kernels. They need no workspace, and all but the bias's
// gradients come out the same on every run. Every pointer is device memory.

#include <cstdint>

#include "gpubench/kernels.h"

namespace gpubench::kernels {

constexpr std::int64_t kMostTimeBuckets = 8192;

struct RaggedBatch {
  DType dtype = DType::bf16;  // or fp16
  std::int64_t sequences = 0;
  std::int64_t total_length = 0;
  std::int64_t max_length = 0;  // no sequence is longer
  std::int64_t heads = 0;
  std::int64_t head_dim = 128;            // or 64
  const std::int64_t* offsets = nullptr;  // sequences + 1 of them, rising from 0 to total_length
  float alpha = 0;                        // from 1e-6 to 1e3; 0 stands for 1/√head_dim
};

// A [total_length, heads, head_dim] tensor. Its address and strides must be multiples of 16 bytes.
template <class Data>
struct Heads {
  Data* data = nullptr;
  std::int64_t row_stride = 0;  // in elements
  std::int64_t head_stride = 0;
};

template <class Data>
struct Qkv {
  Heads<Data> q, k, v;
};

// A null table adds nothing.
struct AttentionBias {
  const float* position = nullptr;  // 2·max_length − 1 weights; bias_ij has number j − i + max_length − 1

  // buckets + 1 weights; bias_ij has number min(⌊√(max(timestamps[i + 1] − timestamps[j], 0) / 60)⌋, buckets)
  const float* time = nullptr;
  const std::int64_t* timestamps = nullptr;  // [sequences, max_length + 1]
  std::int64_t buckets = 0;
};

// Shaped like the tables, and overwritten. A null one is not computed.
struct BiasGradients {
  float* position = nullptr;
  float* time = nullptr;
};

Status attention_forward(RaggedBatch batch, Qkv<const void> x, AttentionBias bias, Heads<void> out,
                         Launch launch = {});

Status attention_backward(RaggedBatch batch, Qkv<const void> x, AttentionBias bias, Heads<const void> dy,
                          Qkv<void> dx, BiasGradients dbias, Launch launch = {});

}  // namespace gpubench::kernels

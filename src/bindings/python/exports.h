#pragma once

// The C functions that the Python package calls. python/gpubench/_abi.py is the other side, and the two
// always come from one build.

#include <cstdint>
#include <functional>
#include <string>

#include "gpubench/attention.h"
#include "interpreter/callbacks.h"

namespace gpubench {

// The JSON that `work` returns, or the status and message of its exception.
Reply reply_to(const std::function<std::string()>& work);

// One call of the kernel library. Unused matrices are null.
struct KernelCall {
  struct Matrix {
    void* data;
    std::int64_t row_stride;
  };
  const char* op;
  const char* dtype;
  std::int64_t rows, width, group;
  Matrix x, up, dy, out, dup, fixed_scale, scales;
  void* stream;
  kernels::Parameters parameters;
  std::int32_t on_gpu, dependent;
};

struct AttentionCall {
  const char* op;
  const char* dtype;
  std::int64_t sequences, total_length, max_length, heads, head_dim, buckets;
  kernels::Qkv<const void> x;
  kernels::Heads<const void> dy;
  kernels::Heads<void> out;
  kernels::Qkv<void> dx;
  const std::int64_t *offsets, *timestamps;
  const float *position, *time;
  kernels::BiasGradients dbias;
  CUstream_st* stream;
  std::int32_t backward, on_gpu;
  float alpha;
};

}  // namespace gpubench

// NOLINTBEGIN(clang-diagnostic-return-type-c-linkage): default values do not change how a Reply is returned.
#pragma GCC visibility push(default)
extern "C" {
gpubench::Reply gpubench_serve(int socket, int activity, const gpubench::Callbacks* python);
gpubench::Reply gpubench_run(const char* spec, const char* op_source, const gpubench::Callbacks* python);
gpubench::Reply gpubench_dtypes();
gpubench::Reply gpubench_describe_op(const char* name);

gpubench::Reply gpubench_activation(const gpubench::KernelCall* call);
gpubench::Reply gpubench_quantize(const gpubench::KernelCall* call);
gpubench::Reply gpubench_clamp(const gpubench::KernelCall* call);
gpubench::Reply gpubench_attention(const gpubench::AttentionCall* call);
}
#pragma GCC visibility pop
// NOLINTEND(clang-diagnostic-return-type-c-linkage)

#pragma once

// gpubench's fused kernels, for an engine to call on its own memory and stream. Link gpubench::kernels.
//
// Every call only enqueues kernels on the current device: it allocates nothing, waits for nothing, and may
// be captured in a graph. Any width, row stride and element-aligned address is accepted. With no rows or no
// columns a call succeeds and launches nothing. Outputs must not overlap inputs or each other.
// The padding between input rows may be read, and so may the aligned 16 bytes in which an input starts.

#include <cstdint>

#include "gpubench/activation.h"
#include "gpubench/dtype.h"
#include "gpubench/parameters.h"

struct CUstream_st;

namespace gpubench::kernels {

enum class Status {
  ok,
  unknown_op,
  unsupported_dtype,
  bad_shape,
  bad_stride,
  bad_pointer,
  bad_parameter,
  launch_failed,  // cudaGetLastError() has the cause; before CUDA 12.8, only for a prebuilt kernel
  unsupported_head_dim,
  misaligned,
  not_gated,
  bad_experts,
  compile_failed,  // of a user's formula or of linear_forward(); compile_error() has the cause
  unsupported_size,
  needs_hopper,
};

const char* describe(Status status);

// Why this thread's last call could not compile its kernel, or "" if it could. See Launch::specialize.
const char* compile_error();

// A matrix whose rows are contiguous, and start `row_stride` elements apart.
struct Input {
  const void* data = nullptr;
  std::int64_t row_stride = 0;
};

struct Output {
  void* data = nullptr;
  std::int64_t row_stride = 0;
};

// An op's operands, or their gradients. A gated op takes either one [rows, 2·width] matrix, packed as the op
// defines, or the gate and then `up`, each [rows, width]. A unary op takes one [rows, width] matrix.
template <class Matrix>
struct Operands {
  Matrix first;
  Matrix up = {};
};

// The forward output is [rows, width].
struct Extent {
  DType dtype = DType::bf16;
  std::int64_t rows = 0;
  std::int64_t width = 0;
};

struct Launch {
  CUstream_st* stream = nullptr;  // a cudaStream_t

  // Programmatic dependent launch, which is ignored before sm_90. It is always safe. It gains after a kernel
  // that triggers early, as these do. After one that does not, such as cuBLAS's, it can cost a little.
  bool dependent = false;

  // The next two are hints for a call between two matrix products, whose weights push everything else out of
  // L2. forward() and backward() take them where the rows are aligned to 8 bytes; other calls ignore them.

  // Asks L2 to evict the output last. An output that every layer writes at the same address then never goes
  // to memory, at the price of that much of L2.
  bool keep_output = false;

  // Lets L2 drop the inputs once they are read, and so never write them to memory. Their contents are
  // undefined after the call, and they must not overlap each other.
  bool discard_input = false;

  // Lets a routed or quantised call use a kernel that is compiled for its op, dtype, format and layout. The
  // first such call then allocates host memory, and waits for NVRTC or for the cache on disk. If there is no
  // NVRTC, the call uses the library's own kernels, as it does without this.
  bool specialize = false;
};

Parameters default_parameters(Activation op);

// For bf16, fp16 and fp32.
Status forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
               Launch launch = {});

// `dx` is packed if `x` is.
Status backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                Operands<Output> dx, Launch launch = {});

// Where the scales of an fp8 output come from. Set one pointer; both are device memory.
struct Scaling {
  const float* fixed = nullptr;  // one scale for the whole tensor

  // Receives [rows, ceil(width / group)] scales: max(amax / 448, 1 / (448·512)) of each group of columns.
  // A group as wide as the row gives one scale a token. A group has at most 2^29 columns.
  float* computed = nullptr;
  std::int64_t group = 128;
};

// e4m3 of silu_and_mul / scale, from bf16 or fp16.
Status silu_and_mul_fp8(Extent extent, Operands<Input> x, Output y, Scaling scaling, Launch launch = {});

// e4m3 of x / scale, from bf16 or fp16.
Status quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch launch = {});

// max(x − 1, 0), for int32 and int64.
Status clamp_position(DType dtype, std::int64_t count, const void* x, void* y, Launch launch = {});

}  // namespace gpubench::kernels

#pragma once

// The C functions that the Python package calls through ctypes; python/gpubench/_engine.py mirrors them.
// They are private: the two always come from one build.

#include <cstdint>
#include <functional>
#include <string>

#include "core/device.h"
#include "gpubench/attention.h"
#include "gpubench/plugin.h"

namespace gpubench {

enum class Verb : std::int32_t { prepare, launch, bind, collect, details, release, poll };

// A ctypes callback cannot return a struct, so it fills one.
template <class... Arguments>
struct Hook {
  void (*function)(Arguments..., GpubenchResult*);

  GpubenchResult operator()(Arguments... arguments) const {
    GpubenchResult result{GPUBENCH_FAILED, "Python gave no answer"};
    function(arguments..., &result);
    return result;
  }
};

// Asks Python to do something for the prepared case with this number. The text is the provider's source.
using PythonHook = Hook<Verb, std::int64_t, const char*, const GpubenchCall*>;

// Enqueues one launch of a callable on a slot and a stream.
using LaunchHook = Hook<std::int32_t, std::int32_t, void*>;

enum EngineStatus : std::int32_t { kEngineOk, kEngineBadInput, kEngineFailed };

// The text that `work` returns, or its error. Either stays valid until this thread's next call.
GpubenchResult answer(const std::function<std::string()>& work);

// Opened once for the life of the process.
Device& shared_device(DeviceId id);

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
  float first, second;
  std::int32_t on_gpu, dependent;
};

struct AttentionCall {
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
};

}  // namespace gpubench

extern "C" {
GPUBENCH_EXPORT int gpubench_serve(int socket, int activity, gpubench::PythonHook hook);
GPUBENCH_EXPORT GpubenchResult gpubench_run_spec(const char* spec, gpubench::PythonHook hook);
GPUBENCH_EXPORT GpubenchResult gpubench_count_slots(const char* request);
GPUBENCH_EXPORT GpubenchResult gpubench_time_callables(const char* request, gpubench::LaunchHook hook);
GPUBENCH_EXPORT GpubenchResult gpubench_describe_op(const char* name);
GPUBENCH_EXPORT GpubenchResult gpubench_call_kernel(const gpubench::KernelCall* call);
GPUBENCH_EXPORT GpubenchResult gpubench_call_attention(const gpubench::AttentionCall* call);
}

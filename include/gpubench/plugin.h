/* The C interface of a provider that is a .cu, .cpp or .so file. `gpubench new OP` prints an example. */
#ifndef GPUBENCH_PLUGIN_H
#define GPUBENCH_PLUGIN_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this header is C too. */

#include <stddef.h>
#include <stdint.h>

/* All copies of DLPack share one include guard, so the first hides the others. ATen works only with its own.
 */
#if !defined(DLPACK_DLPACK_H_) && !defined(GPUBENCH_NO_DLPACK_HEADER)
#if __has_include(<ATen/dlpack.h>) && !defined(TORCH_STABLE_ONLY) && !defined(TORCH_TARGET_VERSION)
#include <ATen/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#elif __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_
/* As much of DLPack's ABI as a plug-in meets, so that it compiles where DLPack is not installed. It stands in
   for a copy that is included later; to have all of a copy that is not on the include path, include it first.
 */
#define DLPACK_DLPACK_H_
enum { kDLCPU = 1, kDLCUDA = 2 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4 };
typedef struct {
  int32_t device_type, device_id;
} DLDevice;
typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} DLDataType;
typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define GPUBENCH_ABI_VERSION 1
#define GPUBENCH_EXPORT __attribute__((visibility("default")))

enum { GPUBENCH_DL_E4M3 = 10 }; /* DLPack's kDLFloat8_e4m3fn, which its older headers lack */

typedef struct {
  const char* name;
  double number;
  const char* text; /* NULL if the value is the number */
} GpubenchParam;

/* All of it is valid during the call only. Later versions add fields at the end and change none. */
typedef struct {
  size_t struct_size;
  const char* op;     /* "silu_and_mul" */
  const char* mode;   /* "fwd", "bwd" or "fwd_bwd" */
  const char* layout; /* "packed" or "split" */
  /* Strides are always given and count elements; byte_offset is 0. The last stride is 1, unless a
     user's op makes an input with another. A tensor that the op changes in place is among the inputs. */
  const DLTensor* inputs;
  const DLTensor* outputs;
  const GpubenchParam* params;
  int32_t input_count, output_count, param_count;
  void* stream;         /* the cudaStream_t on which all work must be ordered; NULL on the host */
  void* workspace;      /* see gpubench_workspace_bytes */
  const int64_t* shape; /* of the case: rows, d; or n; or B, H, N, buckets */
  int32_t rank;
} GpubenchCall;

enum { GPUBENCH_OK = 0, GPUBENCH_DECLINED = 1, GPUBENCH_FAILED = 2 };

typedef struct {
  int32_t status;
  const char* message; /* why it declined or failed; it must stay valid until the next call */
} GpubenchResult;

/* Required. Enqueues the op, and neither waits nor allocates. */
GPUBENCH_EXPORT GpubenchResult gpubench_launch(const GpubenchCall* call);

/* Optional. The device memory that the case's launches need; asked once, before the first. */
GPUBENCH_EXPORT size_t gpubench_workspace_bytes(const GpubenchCall* call);

/* Optional. Non-zero if it uses dependent launch, and so is held to the dependent-launch limit. */
GPUBENCH_EXPORT int gpubench_dependent_launch(void);

/* Optional. Non-zero if it may overwrite its inputs. They are then restored for each launch. */
GPUBENCH_EXPORT int gpubench_in_place(void);

/* Including this header records its version in the library. */
/* NOLINTNEXTLINE(misc-definitions-in-headers) */
GPUBENCH_EXPORT __attribute__((weak)) int gpubench_abi_version(void) { return GPUBENCH_ABI_VERSION; }

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size) */

#endif

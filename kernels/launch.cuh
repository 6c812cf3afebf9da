#pragma once

// Launching a kernel of the library, with or without programmatic dependent launch.

#include <cuda_runtime.h>

#include <cstdint>
#include <map>
#include <type_traits>
#include <utility>

#include "gpubench/kernels.h"
#include "kernels/card.h"
#include "kernels/jit/launch.h"
#include "kernels/overlap.cuh"

namespace gpubench::kernels {

// All zeros if there is no usable device; the launch then fails with the cause.
inline Card current_card() {
  int device = 0;
  Card card;
  if (cudaGetDevice(&device) != cudaSuccess) return card;
  cudaDeviceGetAttribute(&card.sm_count, cudaDevAttrMultiProcessorCount, device);
  cudaDeviceGetAttribute(&card.threads_per_sm, cudaDevAttrMaxThreadsPerMultiProcessor, device);
  cudaDeviceGetAttribute(&card.major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&card.l2_bytes, cudaDevAttrL2CacheSize, device);
  return card;
}

// The major compute capability that the kernel's code on the current device was compiled for. A newer card
// that runs older PTX has none of Hopper's instructions, the dependent launch's wait included. It is 0 if
// there is no such code.
inline int compiled_major(const void* kernel) {
  // The driver is asked once, because it takes as long as a launch.
  thread_local std::map<std::pair<const void*, int>, int> known;
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return 0;
  int& major = known[{kernel, device}];
  if (major == 0) major = ptx_version(kernel) / 10;
  return major;
}

// The most shared memory that a block may have on the current device.
inline int most_shared_bytes() {
  int device = 0;
  int bytes = 0;
  if (cudaGetDevice(&device) == cudaSuccess)
    cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  return bytes;
}

struct Grid {
  std::uint32_t blocks;
  int threads;
  int cluster = 1;
  std::size_t shared_bytes = 0;
  std::uint32_t blocks_in_y = 1;
};

// `arguments` points to each of the kernel's, of which `overlap` is one. A kernel is null if it did not
// compile.
inline Status launch_untyped(const void* kernel, const Card& card, Grid grid, Launch launch, void** arguments,
                             Overlap& overlap) {
  if (kernel == nullptr) return Status::compile_failed;
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{
      {grid.blocks, grid.blocks_in_y}, grid.threads, grid.shared_bytes, launch.stream, attributes, 0};
  if (launch.dependent && compiled_major(kernel) >= kHopperMajor) {
    // Half a wave of blocks: a longer prefetch competes with the tail of the previous kernel.
    overlap.early_blocks =
        static_cast<std::uint32_t>(std::max<std::int64_t>(card.resident_threads() / 2 / grid.threads, 1));
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  return launch_function(config, kernel, arguments) == cudaSuccess ? Status::ok : Status::launch_failed;
}

// A result of kernel_for(), with the parameters that launch_kernel() is to give it.
template <class First, class Second>
auto as_kernel(const void* compiled) {
  return reinterpret_cast<void (*)(First, Second)>(const_cast<void*>(compiled));
}

// The kernel takes the arguments and an Overlap, in either order.
template <class First, class Second>
Status launch_kernel(void (*kernel)(First, Second), const Card& card, Grid grid, Launch launch,
                     std::conditional_t<std::is_same_v<First, Overlap>, Second, First> arguments) {
  Overlap overlap{0};
  void* in_order[] = {&arguments, &overlap};
  if constexpr (std::is_same_v<First, Overlap>) std::swap(in_order[0], in_order[1]);
  return launch_untyped(reinterpret_cast<const void*>(kernel), card, grid, launch, in_order, overlap);
}

}  // namespace gpubench::kernels

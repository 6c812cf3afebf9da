#include <cuda.h>
#include <dlfcn.h>

#include "neighbours.h"

namespace gpubench {
namespace {

__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

__global__ void late_producer(std::uint32_t* words, int count, std::uint32_t value) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (int i = 0; i < 100; ++i) __nanosleep(1000);
  for (int i = threadIdx.x; i < count; i += blockDim.x) words[i] = value;
}

}  // namespace

void launch_late_producer(std::uint32_t* words, int count, std::uint32_t value, cudaStream_t stream) {
  late_producer<<<1, 256, 0, stream>>>(words, count, value);
}

void launch_spin(int microseconds, bool through_driver, cudaStream_t stream) {
  long long cycles = 2000LL * microseconds;
  if (!through_driver) {
    spin<<<1, 1, 0, stream>>>(cycles);
    return;
  }
  static auto* launch =
      reinterpret_cast<decltype(&cuLaunchKernel)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
  cudaFunction_t function = nullptr;
  cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(spin));
  void* arguments[] = {&cycles};
  launch(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

}  // namespace gpubench

#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/runtime.h"
#include "kernels/math/portable.h"

namespace gpubench {

constexpr int kScanThreads = 256;

template <class Scan>
__global__ void __launch_bounds__(kScanThreads)
    scan_kernel(std::int64_t count, const __grid_constant__ Scan scan, typename Scan::Total* of_block) {
  using Total = typename Scan::Total;
  Total total;
  const std::int64_t step = std::int64_t{gridDim.x} * kScanThreads;
  for (std::int64_t index = std::int64_t{blockIdx.x} * kScanThreads + threadIdx.x; index < count;
       index += step)
    scan(index, total);
  if (of_block == nullptr) return;

  __shared__ alignas(Total) char storage[kScanThreads * sizeof(Total)];
  auto* totals = reinterpret_cast<Total*>(storage);
  totals[threadIdx.x] = total;
  for (unsigned half = kScanThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) totals[threadIdx.x].merge(totals[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) of_block[blockIdx.x] = totals[0];
}

// Runs scans on the GPU. Only one total a block comes back, so host memory does not grow with the tensors.
class CudaScanner {
 public:
  CudaScanner(cudaStream_t stream, int sm_count)
      : stream_(stream), most_blocks_(8 * sm_count), totals_(make_pinned(most_blocks_ * kLargestTotal)) {}

  template <class Scan>
  typename Scan::Total reduce(std::int64_t count, const Scan& scan) {
    using Total = typename Scan::Total;
    static_assert(sizeof(Total) <= kLargestTotal);
    auto* of_block = static_cast<Total*>(totals_.get());
    const int blocks = launch(count, scan, of_block);
    check(cudaStreamSynchronize(stream_), "checking a tensor");
    Total total;
    for (int block = 0; block < blocks; ++block) total.merge(of_block[block]);
    return total;
  }

  template <class Scan>
  void enqueue(std::int64_t count, const Scan& scan) {
    launch(count, scan, nullptr);
  }

 private:
  static constexpr std::size_t kLargestTotal = 128;

  template <class Scan>
  int launch(std::int64_t count, const Scan& scan, typename Scan::Total* of_block) {
    const auto blocks =
        static_cast<int>(std::clamp<std::int64_t>(kernels::divide_up(count, kScanThreads), 1, most_blocks_));
    scan_kernel<<<blocks, kScanThreads, 0, stream_>>>(count, scan, of_block);
    check(cudaGetLastError(), "launching a check");
    return blocks;
  }

  cudaStream_t stream_;
  int most_blocks_;
  PinnedMemory totals_;
};

}  // namespace gpubench

#include "cuda/limit.h"
#include "kernels/launch.cuh"
#include "kernels/math/indexing.h"
#include "kernels/math/vectors.h"

namespace gpubench {
namespace {

using kernels::divide_up;

constexpr std::int64_t kMostVectors = std::int64_t{1} << 30;  // in a launch

// In 16-byte vectors. A thread's vectors are `threads` apart, like the operands of an elementwise op.
struct Streams {
  const char* from;
  char* to;
  std::uint32_t threads;
  std::uint32_t reads;
  std::uint32_t writes;
};

// A plain launch has no code for a dependent one, which would cost a small case 2%.
template <int kReads, int kWrites, bool kDependent>
__global__ void limit_kernel(kernels::Overlap overlap, const __grid_constant__ Streams streams) {
  const std::uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const auto index = [&](int k) { return thread + k * streams.threads; };
  if constexpr (kDependent)
    overlap.begin([&] {
#pragma unroll
      for (int k = 0; k < kReads; ++k) {
        if (index(k) < streams.reads) kernels::prefetch_to_l2(streams.from + std::size_t{16} * index(k));
      }
    });
  kernels::Vector in[kReads] = {};
#pragma unroll
  for (int k = 0; k < kReads; ++k) {
    if (index(k) < streams.reads)
      in[k] = kernels::load_aligned<16>(streams.from + std::size_t{16} * index(k));
  }
  // Every word that is read reaches a store, or the assembler would drop its load.
#pragma unroll
  for (int k = kWrites; k < kReads; ++k) {
#pragma unroll
    for (int w = 0; w < 4; ++w) in[0].word[w] ^= in[k].word[w];
  }
#pragma unroll
  for (int k = 0; k < kWrites; ++k) {
    if (index(k) < streams.writes) kernels::store_aligned<16>(streams.to + std::size_t{16} * index(k), in[k]);
  }
}

struct Mix {
  int reads;
  int writes;
  void (*kernel)(kernels::Overlap, Streams);
};

// The mix that leaves the fewest loads and stores idle.
template <bool kDependent>
Mix choose_mix(std::int64_t reads, std::int64_t writes) {
  if (2 * reads > 6 * writes) return {4, 1, limit_kernel<4, 1, kDependent>};
  if (4 * reads > 7 * writes) return {2, 1, limit_kernel<2, 1, kDependent>};
  if (4 * reads > 5 * writes) return {3, 2, limit_kernel<3, 2, kDependent>};
  return {1, 1, limit_kernel<1, 1, kDependent>};
}

}  // namespace

void launch_limit(void* to, const void* from, Traffic traffic, cudaStream_t stream, bool dependent_launch) {
  const kernels::Card card = kernels::current_card();
  const std::int64_t reads = divide_up(traffic.read_bytes, 16);
  const std::int64_t writes = divide_up(traffic.write_bytes, 16);
  const Mix mix = dependent_launch ? choose_mix<true>(reads, writes) : choose_mix<false>(reads, writes);
  const std::int64_t parts = divide_up(std::max(reads, writes), kMostVectors);
  for (std::int64_t part = 0; part < parts; ++part) {
    const auto start = [&](std::int64_t vectors, std::int64_t of_part) {
      return std::min(divide_up(vectors, parts * 32) * 32 * of_part, vectors);
    };
    Streams streams{static_cast<const char*>(from) + 16 * start(reads, part),
                    static_cast<char*>(to) + 16 * start(writes, part), 0,
                    static_cast<std::uint32_t>(start(reads, part + 1) - start(reads, part)),
                    static_cast<std::uint32_t>(start(writes, part + 1) - start(writes, part))};
    const std::uint32_t needed =
        std::max(divide_up(streams.reads, mix.reads), divide_up(streams.writes, mix.writes));
    const int threads = kernels::tune_elementwise(card, needed, {16 * mix.reads, 16 * mix.writes}).threads;
    const std::uint32_t blocks = divide_up(needed, threads);
    streams.threads = blocks * threads;
    kernels::launch_kernel(mix.kernel, card, {blocks, threads}, {stream, dependent_launch}, streams);
    check(cudaGetLastError(), "launching the limit kernel");
  }
}

}  // namespace gpubench

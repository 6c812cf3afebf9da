#include "cuda/limit.h"
#include "kernels/launch.cuh"
#include "kernels/math/indexing.h"
#include "kernels/math/vectors.h"

namespace gpubench {
namespace {

using kernels::divide_up;
using kernels::kAlignedThreads;

constexpr std::int64_t kMostBytes = std::int64_t{1} << 31;  // of either side, in a launch

// A thread's vectors are `apart` bytes apart, like the operands of an elementwise op. With sizes in place of
// the ends, the assembler would fetch each pointer under its bounds check, by a slower path.
struct Streams {
  const char* from;
  const char* from_end;
  char* to;
  char* to_end;
  std::uint32_t apart;
};

// Shaped like the library's aligned kernel, and for the same reasons.
template <int kReads, int kWrites, int kBytes, LimitLaunch kLaunch>
__global__ void limit_kernel(const __grid_constant__ Streams streams, kernels::Overlap overlap) {
  const std::uint32_t first = (blockIdx.x * kAlignedThreads + threadIdx.x) * kBytes;
  const auto source = [&](int k) { return streams.from + (first + k * streams.apart); };
  const auto target = [&](int k) { return streams.to + (first + k * streams.apart); };
  // Several launches then prefetch at once.
  if constexpr (kLaunch == LimitLaunch::dependent_cold) kernels::trigger_dependents();
  if constexpr (kLaunch != LimitLaunch::plain)
    overlap.begin([&] {
#pragma unroll
      for (int k = 0; k < kReads; ++k) {
        if (source(k) < streams.from_end) kernels::prefetch_to_l2(source(k));
      }
    });
  kernels::Vector in[kReads] = {};
#pragma unroll
  for (int k = 0; k < kReads; ++k) {
    if (source(k) < streams.from_end) in[k] = kernels::load_aligned<kBytes>(source(k));
  }
  // Every word that is read reaches a store, or the assembler would drop its load.
#pragma unroll
  for (int k = kWrites; k < kReads; ++k) {
#pragma unroll
    for (int w = 0; w < kBytes / 4; ++w) in[0].word[w] ^= in[k].word[w];
  }
#pragma unroll
  for (int k = 0; k < kWrites; ++k) {
    if (target(k) < streams.to_end) kernels::store_aligned<kBytes>(target(k), in[k]);
  }
}

template <int kReads, int kWrites, int kBytes>
void launch_streams(Streams streams, const kernels::Card& card, cudaStream_t stream, LimitLaunch launch) {
  constexpr std::uint32_t kBlockBytes = kAlignedThreads * kBytes;
  const auto blocks =
      static_cast<std::uint32_t>(std::max(divide_up(streams.from_end - streams.from, kReads * kBlockBytes),
                                          divide_up(streams.to_end - streams.to, kWrites * kBlockBytes)));
  streams.apart = blocks * kBlockBytes;
  auto* kernel = launch == LimitLaunch::plain ? limit_kernel<kReads, kWrites, kBytes, LimitLaunch::plain>
                 : launch == LimitLaunch::dependent_cold
                     ? limit_kernel<kReads, kWrites, kBytes, LimitLaunch::dependent_cold>
                     : limit_kernel<kReads, kWrites, kBytes, LimitLaunch::dependent_warm>;
  kernels::launch_kernel(kernel, card, {blocks, kAlignedThreads}, {stream, launch != LimitLaunch::plain},
                         streams);
  check(cudaGetLastError(), "launching the limit kernel");
}

template <int kReads, int kWrites>
void launch_mix(Streams streams, cudaStream_t stream, LimitLaunch launch) {
  const kernels::Card card = kernels::current_card();
  const std::int64_t items =
      std::max((streams.from_end - streams.from) / kReads, (streams.to_end - streams.to) / kWrites) / 16;
  const kernels::Access access =
      kernels::choose_access(card, items, {16 * kReads, 16 * kWrites}, kernels::Alignment::vector);
  access == kernels::Access::vectors ? launch_streams<kReads, kWrites, 16>(streams, card, stream, launch)
                                     : launch_streams<kReads, kWrites, 8>(streams, card, stream, launch);
}

// The mix that leaves the fewest loads and stores idle.
auto choose_mix(std::int64_t reads, std::int64_t writes) {
  if (2 * reads > 6 * writes) return launch_mix<4, 1>;
  if (4 * reads > 7 * writes) return launch_mix<2, 1>;
  if (4 * reads > 5 * writes) return launch_mix<3, 2>;
  return launch_mix<1, 1>;
}

}  // namespace

void launch_limit(void* to, const void* from, Traffic traffic, cudaStream_t stream, LimitLaunch launch) {
  const std::int64_t reads = divide_up(traffic.read_bytes, 16) * 16;
  const std::int64_t writes = divide_up(traffic.write_bytes, 16) * 16;
  const auto* source = static_cast<const char*>(from);
  auto* target = static_cast<char*>(to);
  const std::int64_t parts = divide_up(std::max(reads, writes), kMostBytes);
  for (std::int64_t part = 0; part < parts; ++part) {
    const auto start = [&](std::int64_t bytes, std::int64_t of_part) {
      return std::min(divide_up(bytes, parts * 512) * 512 * of_part, bytes);
    };
    const Streams streams{source + start(reads, part), source + start(reads, part + 1),
                          target + start(writes, part), target + start(writes, part + 1), 0};
    choose_mix(reads, writes)(streams, stream, launch);
  }
}

}  // namespace gpubench

#pragma once

// The product with the activation in its epilogue, as a persistent kernel for Hopper.
//
// Three producer threads have the copy engine fill a ring of stages in shared memory. A stage holds slices:
// 64 numbers from each of a tile's rows of x, then of its gate weights, then of its up weights. A consumer
// warpgroup multiplies x by both sets of weights in one instruction, which leaves an element's gate and up in
// the same thread. It applies the formula to those fp32 sums, and stores y from its registers.

#include "kernels/linear/hopper.cuh"
#include "kernels/overlap.cuh"

namespace gpubench::kernels {

// A place in the ring. A producer waits until a stage is empty, and a consumer until it is full.
struct Ring {
  hopper::Address base;
  int stages;
  int stage_bytes;
  int stage = 0;
  int lap = 0;  // its parity

  __device__ hopper::Barrier full() const { return {base + 16 * stage}; }
  __device__ hopper::Barrier empty() const { return {base + 16 * stage + 8}; }
  __device__ hopper::Address data() const { return base + kBarrierBytes + stage * stage_bytes; }

  __device__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    lap ^= 1;
  }
  __device__ void skip(int count) {
#pragma unroll 1
    for (stage += count; stage >= stages; stage -= stages) lap ^= 1;
  }
};

// Four lanes each hold one word of four vectors. This gives the nth lane the nth vector.
__device__ __forceinline__ void transpose_in_quad(Vector& v) {
  for (int i = 0; i < 2; ++i) trade(v.word[2 * i], v.word[2 * i + 1], 1);
  for (int i = 0; i < 2; ++i) trade(v.word[i], v.word[i + 2], 2);
}

template <class Functor, DType kDType, bool kBias, bool kQuantized, Schedule kSchedule, int kRows,
          int kColumns, int kSlices>
struct TiledKernel {
  using Number = NumberOf<kDType>;
  static constexpr int kThreads = TileShape{kSchedule}.threads();
  static constexpr int kConsumers = TileShape{kSchedule}.consumers();
  static constexpr int kSharers = TileShape{kSchedule}.sharers();
  static constexpr int kStrips = kRows / kSharers / kWgmmaRows;  // of 64 rows, for each consumer
  static constexpr int kPacks = kColumns / 8;
  static constexpr bool kTakesTurns = kSchedule == Schedule::ping_pong;

  const TiledProduct& call;
  const Tiling& tiling = call.tiling;
  const Product& product = call.product;
  const int rank = blockIdx.x & (tiling.blocks_of_cluster() - 1);
  const int first_patch = blockIdx.x >> tiling.blocks_of_cluster() / 2;
  const int clusters = gridDim.x >> tiling.blocks_of_cluster() / 2;
  const int steps = divide_up(product.hidden, kSlices* kSliceDepth);
  const int slice_bytes = tiling.slice_bytes(kColumns);

  __device__ __forceinline__ void run(Overlap overlap) const {
    extern __shared__ __align__(1024) char shared[];
    Ring ring{static_cast<hopper::Address>(__cvta_generic_to_shared(shared)), tiling.stages,
              kSlices * slice_bytes};
    // The shuffle tells the compiler that a whole warp takes the same branch.
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    __builtin_assume(steps > 0);
    const int operand = warp - 4 * kConsumers;  // that this warp copies
    if (operand >= 0 && operand < 3 && hopper::elect_one_lane()) hopper::prefetch(call.maps[operand]);
    if (warp < 4 && hopper::elect_one_lane()) {
#pragma unroll 1
      for (Ring each{ring.base, 0, 0, warp}; each.stage < ring.stages; each.stage += 4) {
        each.full().init(1);
        each.empty().init(4 * kSharers * tiling.blocks_of_cluster());  // each warp that reads a copy
      }
    }
    hopper::publish_barriers(tiling.blocks_of_cluster() > 1);
    overlap.begin([&] { prefetch_weights(); });

    if (operand >= 0) {
      if constexpr (kConsumers == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
      if (operand < 3 && hopper::elect_one_lane()) produce(ring, operand);
    } else {
      if constexpr (kConsumers == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
      consume(ring, warp / 4);
    }
  }

  __device__ __forceinline__ TileIndex corner_of(int patch) const {
    return tiling.corner({kSchedule, kRows, kColumns}, patch, rank);
  }

  __device__ __forceinline__ void prefetch_weights() const {
    const TileIndex corner = corner_of(first_patch);
    for (int i = threadIdx.x; i < 2 * kColumns && corner.row == 0; i += kThreads) {
      const Source from = product.weights[i / kColumns];
      const int row = min(corner.column + i % kColumns, product.width - 1);
      hopper::prefetch_bytes(from.data + row * from.row_bytes, min(2 * product.hidden, 1024));
    }
  }

  // Each operand has a thread, since one could not start the copies of small tiles as fast as they arrive.
  // Blocks that share x each copy a part of it to all of them, and two that share weights copy a half each.
  __device__ __forceinline__ void produce(Ring ring, int operand) const {
    const TileIndex cluster = tiling.cluster;
    const TileIndex own = tiling.within_patch(rank);
    const bool is_x = operand == 2;
    if (!is_x && cluster.row == 2 && operand != own.row) return;
    const int whole_cluster = (1 << tiling.blocks_of_cluster()) - 1;
    const int share_x = cluster.column == 1 ? 0 : whole_cluster & (cluster.row == 1 ? ~0 : 0x55 << own.row);
    const int sharers = is_x ? share_x : cluster.row == 1 ? 0 : 3 << 2 * own.column;
    const int x_row = min(own.column * tiling.x_part, tiling.x_rows - tiling.x_part);
    const int offset = is_x ? x_row * kSliceRowBytes : tiling.x_bytes() + operand * kColumns * kSliceRowBytes;
    const int arriving = kSlices * (cluster.column * tiling.x_part + 2 * kColumns) * kSliceRowBytes;
    const std::uint64_t policy = hopper::cache_policy(!is_x && tiling.weights_read_once);

    for (int patch = first_patch; patch < tiling.patch_count(); patch += clusters) {
      const TileIndex corner = corner_of(patch);
      const int row = is_x ? corner.row + x_row : corner.column;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ring.advance()) {
        ring.empty().wait(ring.lap ^ 1);
        if (is_x) ring.full().arrive_expecting(arriving);
#pragma unroll
        for (int slice = 0; slice < kSlices; ++slice) {
          hopper::copy_box(ring.data() + slice * slice_bytes + offset, call.maps[operand], row,
                           (step * kSlices + slice) * kSliceDepth, ring.full(), sharers, policy);
        }
      }
    }
    // The block must outlive the other blocks' last arrivals at its barriers.
    if (!is_x || whole_cluster == 1) return;
#pragma unroll 1
    for (int stage = 0; stage < ring.stages; ++stage, ring.advance()) ring.empty().wait(ring.lap ^ 1);
  }

  __device__ __forceinline__ void consume(Ring ring, int consumer) const {
    const int turn = kTakesTurns ? consumer : 0;
    const int own_rows = kSharers == 2 ? consumer * kRows / 2 : 0;
    ring.skip(turn * steps);
    for (int patch = first_patch + turn * clusters; patch < tiling.patch_count();
         patch += (kTakesTurns ? 2 : 1) * clusters) {
      const TileIndex corner = corner_of(patch);
      float sums[kStrips][kColumns];
      if constexpr (kBias) start_from_bias(sums, corner.column);

      // A barrier tells only a lap's parity, so a consumer may not look at the ring before its turn.
      if (kTakesTurns && patch != first_patch) asm volatile("bar.sync %0, 256;" ::"r"(1 + turn) : "memory");
      hopper::Barrier in_use{};
#pragma unroll 1
      for (int step = 0; step < steps; ++step, ring.advance()) {
        const hopper::Address stage = __shfl_sync(~0U, ring.data(), 0);
        ring.full().wait(ring.lap);
        multiply_stage(sums, stage, own_rows, kBias || step > 0);
        hopper::await_products<1>();
        if (step > 0) release(in_use);
        in_use = ring.empty();
      }
      if (kTakesTurns && patch + clusters < tiling.patch_count())
        asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn) : "memory");
      hopper::await_products<0>();
      release(in_use);
      if constexpr (kTakesTurns) ring.skip(steps);

      const int warp_row = corner.row + own_rows + threadIdx.x / 32 % 4 * 16;
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        hopper::pin(sums[strip]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int row = warp_row + strip * kWgmmaRows + 8 * half;
          if (row >= product.rows) continue;
          if constexpr (kQuantized) {
            store_codes(sums[strip] + 2 * half, row + threadIdx.x % 32 / 4, corner.column);
          } else {
            store_numbers(sums[strip] + 2 * half, row + threadIdx.x % 32 / 4, corner.column);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void release(hopper::Barrier empty) const {
    const int lane = threadIdx.x % 32;
    if (lane < tiling.blocks_of_cluster()) empty.arrive_in(lane);
  }

  __device__ __forceinline__ void start_from_bias(float (&sums)[kStrips][kColumns], int first_column) const {
    const int own_column = first_column + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const int column = min(own_column + i / 2 % kPacks * 8 + i % 2, product.width - 1);
      const float value = product.bias_of<Number>(i / 2 / kPacks, column);
#pragma unroll
      for (auto& strip : sums) strip[i / 2 * 4 + i % 2] = strip[i / 2 * 4 + 2 + i % 2] = value;
    }
  }

  // If a stage has fewer rows of x than wgmma reads, what follows them gives rows of y that nobody stores.
  __device__ __forceinline__ void multiply_stage(float (&sums)[kStrips][kColumns], hopper::Address stage,
                                                 int own_rows, bool add) const {
    hopper::begin_products();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice, stage += slice_bytes) {
      const std::uint32_t x = hopper::describe(stage + own_rows * kSliceRowBytes);
      const std::uint32_t weights = hopper::describe(stage + tiling.x_bytes());
#pragma unroll
      for (int byte = 0; byte < kSliceRowBytes; byte += 32) {
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          hopper::multiply<Number>(sums[strip], x + (strip * kWgmmaRows * kSliceRowBytes + byte) / 16,
                                   weights + byte / 16, add || slice > 0 || byte > 0);
        }
      }
    }
    hopper::commit_products();
  }

  // A quad of lanes holds a row, and each lane has two columns of every pack of eight.
  template <class Accuracy>
  __device__ __forceinline__ void activate(const float* sums, int pack, float* y) const {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      y[i] = Functor::template value<Accuracy>(sums[4 * pack + i], sums[4 * (kPacks + pack) + i], product.p);
  }

  __device__ __forceinline__ void store_numbers(const float* sums, int row, int first_column) const {
    const int lane = threadIdx.x % 4;
    const int own_column = first_column + 8 * lane;
    char* to = product.y.data + row * product.y.row_bytes + 2 * own_column;
#pragma unroll
    for (int first = 0; first < kPacks; first += 4) {
      Vector packs{};
#pragma unroll
      for (int pack = first; pack < first + 4 && pack < kPacks; ++pack) {
        float y[2];
        activate<Number>(sums, pack, y);
        packs.word[pack - first] = Number::encode_word(y);
      }
      transpose_in_quad(packs);
      if (row < product.rows && first + lane < kPacks && own_column + 8 * first < product.width)
        store_aligned<16>(to + 16 * first, packs);
    }
  }

  // The tile is as wide as a group, so the quad has all that the row's scale depends on.
  __device__ __forceinline__ void store_codes(const float* sums, int row, int first_column) const {
    const int lane = threadIdx.x % 4;
    const int packs = (product.width - first_column) / 8;  // that exist, or more
    float y[2 * kPacks];
    float amax = 0;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      activate<ForCodes>(sums, pack, &y[2 * pack]);
      if (pack < packs) amax = fmaxf(amax, fmaxf(fabsf(y[2 * pack]), fabsf(y[2 * pack + 1])));
    }
    for (int bit = 1; bit <= 2; bit *= 2) amax = fmaxf(amax, __shfl_xor_sync(~0U, amax, bit));
    const Scale scale = product.rule.of(amax, 1);
    if (row < product.rows && lane == 0) product.scales.store(row, first_column / kColumns, scale.stored);
#pragma unroll
    for (float& value : y) value *= scale.factor;

    char* to = product.y.data + row * product.y.row_bytes + first_column + 16 * lane;
#pragma unroll
    for (int first = 0; first < kPacks; first += 8) {
      Vector pairs = encode_vector<E4m3, 16>(&y[2 * first]);  // A word has its codes of two packs.
      transpose_in_quad(pairs);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const unsigned halves = half == 0 ? 0x5410 : 0x7632;
        const Vector codes{{__byte_perm(pairs.word[0], pairs.word[1], halves),
                            __byte_perm(pairs.word[2], pairs.word[3], halves)}};
        if (row < product.rows && first + 2 * lane + half < packs)
          store_aligned<8>(to + 8 * (first + half), codes);
      }
    }
  }
};

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, 1)
    tiled_linear_kernel(const __grid_constant__ TiledProduct call, Overlap overlap) {
  Kernel{call}.run(overlap);
}

}  // namespace gpubench::kernels

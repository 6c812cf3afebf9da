// The elementwise calls on the CPU.
// They find, load and store their packs with the kernels' own code, which tests that code with no GPU. The
// arithmetic is behind a pointer, so the loops are compiled once for each shape.

#include <algorithm>

#include "kernels/elementwise/host_pass.h"
#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/packs.h"
#include "kernels/jit/jit.h"
#include "kernels/on_host.h"

namespace gpubench::kernels::on_host {
namespace {

// A row's packs follow each other in memory. Its length comes from the address of its last pack, so both ends
// of every row rest on the kernel's division.
template <class Shape>
[[gnu::noinline]] void run_aligned_packs(const Packs& any, const HostPass& pass) {
  const AlignedPacks<Shape> packs(any);
  const std::uint32_t per_row = any.per_row;
  for (std::uint32_t first = 0; first < packs.count; first += per_row) {
    HostPass::Columns row{};
    std::copy_n(packs.sources(first).address, Shape::kInputs, row.input);
    for (int i = 0; i < Shape::kOutputs; ++i) row.output[i] = packs.output_address(first, i);
    const char* last = packs.sources(first + per_row - 1).address[0];
    row.count = ((last - row.input[0]) / Shape::input_bytes(0) + 1) * Shape::kColumns;
    pass.apply(row, packs.parameters);
  }
}

// A block at a time, since its first and last packs store differently.
template <class Shape>
[[gnu::noinline]] void run_shifted_packs(const Packs& any, const HostPass& pass) {
  using Shifted = ShiftedPacks<Shape>;
  const Shifted packs(any);
  char input[kMostInputs][Shifted::kPerBlock * sizeof(Vector)];
  char output[kMostOutputs][Shifted::kPerBlock * sizeof(Vector)];
  for (std::uint32_t block = 0; block < packs.blocks; ++block) {
    const std::uint32_t first = packs.first_pack_of(block);
    const std::size_t count = std::min<std::int64_t>(Shifted::kPerBlock, packs.count() - first);
    for (std::size_t at = 0; at < count; ++at) {
      typename Shifted::Loads loads;
      const auto place = packs.place_of(first + at);
      block < packs.edge_blocks ? packs.fetch_pieces(place, loads) : packs.fetch(place, loads);
      Vector in[Shape::kInputs];
      loads.values(in);
      static_for<Shape::kInputs>([&](auto i) {
        store_aligned<Shape::input_bytes(i)>(input[i] + at * Shape::input_bytes(i), in[i]);
      });
    }
    pass.apply({{input[0], input[1], input[2]}, {output[0], output[1]}, count * Shape::kColumns},
               packs.parameters);
    Vector previous[Shape::kOutputs] = {};
    for (std::size_t at = 0; at < count; ++at) {
      Vector out[Shape::kOutputs];
      static_for<Shape::kOutputs>([&](auto i) {
        out[i] = load_aligned<Shape::output_bytes(i)>(output[i] + at * Shape::output_bytes(i));
      });
      packs.store(packs.place_of(first + at), previous, out, at == 0, at == Shifted::kPerBlock - 1);
      std::copy_n(out, Shape::kOutputs, previous);
    }
  }
}

// So small that everyday sizes use every kind of pack.
constexpr Card kCard{1, 64};

struct Run {
  template <class Pass>
  static Status aligned(const Packs& packs, const Card& /*card*/, Launch /*launch*/) {
    run_aligned_packs<typename Pass::Shape>(packs, HostPass::of<Pass>());
    return Status::ok;
  }

  template <class Pass>
  static Status shifted(const Packs& packs, const Card& /*card*/, Launch /*launch*/) {
    run_shifted_packs<typename Pass::Shape>(packs, HostPass::of<Pass>());
    return Status::ok;
  }

  Status operator()(const Work& work, const Launchers& launchers) const {
    return launch_work(work, launchers, kCard, kPacksPerLaunch, {});
  }
};

}  // namespace

Status forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
               Launch /*launch*/) {
  return dispatch_forward(op, with_host_functor(op, extent.dtype, parameters), extent, x, y, Run{});
}

Status backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                Operands<Output> dx, Launch /*launch*/) {
  return dispatch_backward(op, with_host_functor(op, extent.dtype, parameters), extent, x, dy, dx, Run{});
}

Status clamp_position(DType dtype, std::int64_t count, const void* x, void* y, Launch /*launch*/) {
  return dispatch_clamp_position(dtype, count, x, y, Run{});
}

}  // namespace gpubench::kernels::on_host

#pragma once

// A launch on the CPU. It finds, loads and stores its items with the kernels' own code, which tests that code
// with no GPU. The arithmetic is behind a pointer, so these loops are compiled once for each shape.

#include <algorithm>

#include "kernels/elementwise/aligned.h"
#include "kernels/elementwise/host_pass.h"
#include "kernels/elementwise/shifted.h"

namespace gpubench::kernels::on_host {

// A row's items follow each other in memory. Its length comes from the address of its last item, so both ends
// of every row rest on the kernel's division.
template <class Shape>
[[gnu::noinline]] void run_aligned_items(const Items& any, const HostPass& pass) {
  const AlignedItems<Shape> items(any);
  const std::uint32_t per_row = any.per_row;
  for (std::uint32_t first = 0; first < items.count; first += per_row) {
    HostPass::Columns row{};
    std::copy_n(items.sources(first).address, Shape::kInputs, row.input);
    for (int i = 0; i < Shape::kOutputs; ++i) row.output[i] = items.output_address(first, i);
    const char* last = items.sources(first + per_row - 1).address[0];
    row.count = ((last - row.input[0]) / Shape::input_bytes(0) + 1) * Shape::kColumns;
    pass.apply(row, items.parameters);
  }
}

// A block at a time, since its first and last items store differently.
template <class Shape>
[[gnu::noinline]] void run_shifted_items(const Items& any, const HostPass& pass) {
  using Shifted = ShiftedItems<Shape>;
  const Shifted items(any);
  char input[kMostInputs][Shifted::kPerBlock * sizeof(Vector)];
  char output[kMostOutputs][Shifted::kPerBlock * sizeof(Vector)];
  for (std::uint32_t block = 0; block < items.blocks; ++block) {
    const std::uint32_t first = items.first_item_of(block);
    const std::size_t count = std::min<std::int64_t>(Shifted::kPerBlock, items.count() - first);
    for (std::size_t at = 0; at < count; ++at) {
      typename Shifted::Loads loads;
      const auto place = items.place_of(first + at);
      block < items.edge_blocks ? items.fetch_pieces(place, loads) : items.fetch(place, loads);
      Vector in[Shape::kInputs];
      loads.values(in);
      static_for<Shape::kInputs>([&](auto i) {
        store_aligned<Shape::input_bytes(i)>(input[i] + at * Shape::input_bytes(i), in[i]);
      });
    }
    pass.apply({{input[0], input[1], input[2]}, {output[0], output[1]}, count * Shape::kColumns},
               items.parameters);
    Vector previous[Shape::kOutputs] = {};
    for (std::size_t at = 0; at < count; ++at) {
      Vector out[Shape::kOutputs];
      static_for<Shape::kOutputs>([&](auto i) {
        out[i] = load_aligned<Shape::output_bytes(i)>(output[i] + at * Shape::output_bytes(i));
      });
      items.store(items.place_of(first + at), previous, out, at == 0, at == Shifted::kPerBlock - 1);
      std::copy_n(out, Shape::kOutputs, previous);
    }
  }
}

}  // namespace gpubench::kernels::on_host

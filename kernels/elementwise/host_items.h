#pragma once

// A launch on the CPU. It finds, loads and stores its items with the kernels' own code, which tests that code
// with no GPU. The arithmetic is behind a pointer, so these loops are compiled once for each shape.

#include <algorithm>

#include "kernels/elementwise/aligned.h"
#include "kernels/elementwise/host_pass.h"

namespace gpubench::kernels::on_host {

// A row's items follow each other in memory. Its length comes from the address of its last item, so both ends
// of every row rest on the kernel's division.
template <class Shape>
[[gnu::noinline]] void run_aligned_items(const Items<AnyShape>& any, const HostPass& pass) {
  const AlignedItems<Shape> items(any);
  const std::uint32_t per_row = any.per_row.divisor();
  for (std::uint32_t first = 0; first < items.count; first += per_row) {
    HostPass::Columns row{};
    std::copy_n(items.sources(first).address, Shape::kInputs, row.input);
    for (int i = 0; i < Shape::kOutputs; ++i) row.output[i] = items.output_address(first, i);
    const char* last = items.sources(first + per_row - 1).address[0];
    row.count = ((last - row.input[0]) / Shape::input_bytes(0) + 1) * Shape::kColumns;
    pass.apply(row, items.parameters);
  }
}

// Stands in for the pass of a number of items, and lays their vectors side by side.
template <class Shape>
struct Gathered {
  static constexpr std::uint32_t kItems = 64;

  char input[AnyShape::kInputs][kItems * sizeof(Vector)];
  char output[AnyShape::kOutputs][kItems * sizeof(Vector)];

  struct Slot {
    Gathered* all;
    std::size_t place;

    void apply(const Vector* in, Vector* /*out*/, Parameters /*p*/) const {
      static_for<Shape::kInputs>([&](auto i) {
        store_aligned<Shape::input_bytes(i)>(all->input[i] + place * Shape::input_bytes(i), in[i]);
      });
    }
  };

  void read_results(std::size_t place, Vector* out) const {
    static_for<Shape::kOutputs>([&](auto i) {
      out[i] = load_aligned<Shape::output_bytes(i)>(output[i] + place * Shape::output_bytes(i));
    });
  }

  HostPass::Columns columns(std::size_t items) {
    return {{input[0], input[1], input[2]}, {output[0], output[1]}, items * Shape::kColumns};
  }
};

template <class Shape, class Item>
[[gnu::noinline]] void run_unaligned_items(const Items<AnyShape>& any, const HostPass& pass) {
  const Items<Shape> items = trimmed<Shape>(any);
  Gathered<Shape> gathered;
  Vector previous[Shape::kOutputs] = {};
  for (std::uint32_t first = 0; first < items.count; first += gathered.kItems) {
    const std::uint32_t count = std::min(gathered.kItems, items.count - first);
    for (std::uint32_t place = 0; place < count; ++place) {
      Item item;
      item.locate(items, first + place);
      if constexpr (Item::kShifted) {
        first + place < items.clear_count ? item.fetch(items) : item.fetch_pieces(items);
      } else {
        item.fetch(items);
      }
      item.compute(typename Gathered<Shape>::Slot{&gathered, place}, items, nullptr);
    }
    pass.apply(gathered.columns(count), items.parameters);
    for (std::uint32_t place = 0; place < count; ++place) {
      Item item;
      Vector out[Shape::kOutputs];
      item.locate(items, first + place);
      gathered.read_results(place, out);
      item.store(items, previous, out);
      std::copy_n(out, Shape::kOutputs, previous);
    }
  }
}

}  // namespace gpubench::kernels::on_host

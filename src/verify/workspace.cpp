#include "verify/workspace.h"

#include <fmt/core.h>

#include "ops/catalogue.h"
#include "ops/checking/values.h"

namespace gpubench {
namespace {

// Tensors start on multiples of it too, as they do in PyTorch's allocator.
constexpr std::int64_t kGuardBytes = 512;

TensorView view_of(const TensorSpec& spec) {
  TensorView view{.dtype = spec.dtype, .rank = static_cast<int>(spec.shape.size())};
  std::int64_t stride = 1;
  for (int i = view.rank - 1; i >= 0; --i) {
    view.sizes.at(i) = spec.shape[i];
    view.strides.at(i) = stride;
    stride *= spec.shape[i] + (i == view.rank - 1 ? spec.row_pad : 0);
  }
  return view;
}

void add_as_provided(const TensorSpec& spec, const TensorView& whole, std::vector<TensorView>& views) {
  if (spec.slices.empty()) views.push_back(whole);
  for (const Slice& slice : spec.slices) {
    views.push_back(whole.moved(slice.first_column * size_of(spec.dtype)));
    views.back().sizes.at(whole.rank - 1) = slice.columns;
  }
}

Buffer upload(Device& device, const std::vector<std::int64_t>& values) {
  if (values.empty()) return nullptr;
  const std::int64_t bytes = std::ssize(values) * size_of(DType::int64);
  Buffer buffer = device.allocate(bytes);
  device.copy(buffer.get(), values.data(), bytes);
  return buffer;
}

std::optional<std::string> describe(const Damage& damage, const std::string& name, const TensorView& tensor) {
  if (damage.changed_elements > 0) {
    return fmt::format("it changed {} elements of its input {}", damage.changed_elements, name);
  }
  if (damage.changed_guards == 0) return std::nullopt;
  const std::int64_t offset = damage.first_offset;
  const std::string where = offset < 0 ? fmt::format("{} before its start", -offset)
                            : offset >= tensor.span()
                                ? fmt::format("{} past its end", offset - tensor.span() + 1)
                                : fmt::format("in the padding of row {}", offset / tensor.row_stride());
  return fmt::format("it wrote {} elements outside {}, the first {}", damage.changed_guards, name, where);
}

}  // namespace

Placement::Placement(const Case& problem) {
  Signature signature = op_of(problem).signature(problem);
  inputs_ = place(std::move(signature.inputs), problem.offset);
  outputs_ = place(std::move(signature.outputs), problem.offset);
}

Placement::Side Placement::place(std::vector<TensorSpec> specs, std::int64_t offset) {
  Side side{.specs = std::move(specs)};
  for (const TensorSpec& spec : side.specs) {
    const TensorView& view = side.views.emplace_back(view_of(spec));
    side.offsets.push_back(side.bytes + kGuardBytes + offset * size_of(spec.dtype));
    side.bytes +=
        (2 + kernels::divide_up((offset + view.span()) * size_of(spec.dtype), kGuardBytes)) * kGuardBytes;
  }
  return side;
}

std::byte* Arena::reserve(std::int64_t bytes) {
  if (bytes > bytes_) {
    release();
    buffer_ = device_.allocate(bytes);
    bytes_ = bytes;
  }
  return buffer_.get();
}

void Arena::release() {
  buffer_.reset();
  bytes_ = 0;
}

Workspace::Workspace(Device& device, Arena& arena, const Case& problem, int slots)
    : device_(device),
      problem_(problem),
      placement_(problem),
      memory_(arena.reserve(placement_.bytes(slots)), placement_.bytes(slots)),
      slots_(slots) {
  const auto views_at = [](const Placement::Side& side, std::byte* start) {
    std::vector<TensorView> views = side.views;
    for (std::size_t i = 0; i < views.size(); ++i) views[i].data = start + side.offsets[i];
    return views;
  };
  std::byte* outputs = memory_.data() + slots * placement_.inputs_.bytes;
  whole_inputs_ = views_at(placement_.inputs_, memory_.data());
  for (int slot = 0; slot < slots; ++slot) {
    slots_[slot].outputs = views_at(placement_.outputs_, outputs + slot * placement_.outputs_.bytes);
    for (std::size_t i = 0; i < whole_inputs_.size(); ++i)
      add_as_provided(placement_.inputs_.specs[i], whole_inputs_[i].moved(slot * placement_.inputs_.bytes),
                      slots_[slot].inputs);
  }
  for (const TensorSpec& spec : placement_.inputs_.specs) listed_.push_back(upload(device, spec.values));
}

const void* Workspace::input_memory(int slot) const {
  return memory_.data() + slot * placement_.inputs_.bytes + kGuardBytes;
}

void* Workspace::output_memory(int slot) const {
  return memory_.data() + slot_count() * placement_.inputs_.bytes + slot * placement_.outputs_.bytes +
         kGuardBytes;
}

Frame Workspace::input_frame(std::size_t index, int slots) const {
  const TensorView& tensor = whole_inputs_[index];
  return {tensor, kGuardBytes / size_of(tensor.dtype), slots, placement_.inputs_.bytes};
}

Frame Workspace::output_frame(std::size_t index, int slots) const {
  const TensorView& tensor = slots_[0].outputs[index];
  return {tensor, kGuardBytes / size_of(tensor.dtype), slots, placement_.outputs_.bytes};
}

Contents Workspace::input_contents(std::size_t index) const {
  return {placement_.inputs_.specs[index].role, inputs_, mix_bits(mix_bits(seed_ + 1) + index),
          reinterpret_cast<const std::int64_t*>(listed_[index].get())};
}

void Workspace::fill_inputs(int slots, Inputs inputs, std::uint64_t seed) {
  inputs_ = inputs;
  seed_ = seed;
  for (std::size_t i = 0; i < whole_inputs_.size(); ++i)
    device_.fill(input_frame(i, slots), input_contents(i));
}

void Workspace::poison_outputs(int slots) {
  for (std::size_t i = 0; i < slots_[0].outputs.size(); ++i) device_.fill(output_frame(i, slots), {});
}

Accuracy Workspace::grade(int slots, Grade needed) const {
  return device_.grade(problem_, slots_[0], {slots, placement_.inputs_.bytes, placement_.outputs_.bytes},
                       needed);
}

std::optional<std::string> Workspace::input_damage(int slots) const {
  for (std::size_t i = 0; i < whole_inputs_.size(); ++i) {
    const Frame frame = input_frame(i, slots);
    if (auto text =
            describe(device_.audit(frame, input_contents(i)), placement_.inputs_.specs[i].name, frame.tensor))
      return text;
  }
  return std::nullopt;
}

std::optional<std::string> Workspace::output_damage(int slots) const {
  for (std::size_t i = 0; i < slots_[0].outputs.size(); ++i) {
    const Frame frame = output_frame(i, slots);
    if (auto text = describe(device_.audit(frame, {}), placement_.outputs_.specs[i].name, frame.tensor))
      return text;
  }
  return std::nullopt;
}

void Workspace::keep_as_baseline() {
  for (const TensorView& output : slots_[0].outputs) {
    device_.copy(output.moved(baseline_distance()).data, output.data, output.span() * size_of(output.dtype));
  }
}

Difference Workspace::difference_from_baseline() const {
  Difference total;
  for (const TensorView& output : slots_[0].outputs) {
    const Difference part = device_.difference(output, output.moved(baseline_distance()));
    total = {total.elements + part.elements, std::max(total.max_abs, part.max_abs),
             std::max(total.max_rel, part.max_rel)};
  }
  return total;
}

}  // namespace gpubench

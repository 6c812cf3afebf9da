#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/device.h"
#include "ops/op.h"

namespace gpubench {

// Where a case's tensors lie: all input slots, all output slots, then one spare output slot.
class Placement {
 public:
  explicit Placement(const Case& problem);

  std::int64_t bytes(int slots) const { return slots * inputs_.bytes + (slots + 1) * outputs_.bytes; }

 private:
  friend class Workspace;

  struct Side {
    std::vector<TensorSpec> specs;
    std::vector<TensorView> views;  // with no data yet
    std::vector<std::int64_t> offsets;
    std::int64_t bytes = 0;  // of a slot
  };

  static Side place(std::vector<TensorSpec> specs, std::int64_t offset);

  Side inputs_;
  Side outputs_;
};

// Device memory that is kept from case to case, since allocating costs more than a small case.
class Arena {
 public:
  explicit Arena(Device& device) : device_(device) {}

  std::int64_t available_bytes() { return device_.free_bytes() + bytes_; }
  std::int64_t held_bytes() const { return bytes_; }
  std::byte* reserve(std::int64_t bytes);  // throws OutOfMemory
  void release();

 private:
  Device& device_;
  Buffer buffer_;
  std::int64_t bytes_ = 0;
};

// A case's guarded tensors in device memory. Where a call takes `slots`, it works on that many of the first.
class Workspace {
 public:
  Workspace(Device& device, Arena& arena, const Case& problem, int slots);

  Device& device() const { return device_; }
  const Case& problem() const { return problem_; }
  int slot_count() const { return static_cast<int>(slots_.size()); }
  const Tensors& tensors(int slot) const { return slots_[slot]; }
  std::span<std::byte> memory() const { return memory_; }

  // Aligned, and with room for the case's traffic: what the limit kernel reads and writes.
  const void* input_memory(int slot) const;
  void* output_memory(int slot) const;

  void fill_inputs(int slots, Inputs inputs, std::uint64_t seed);
  void poison_outputs(int slots);
  Accuracy grade(int slots, Grade needed) const;

  // What was changed that must not be, if anything.
  std::optional<std::string> input_damage(int slots) const;
  std::optional<std::string> output_damage(int slots) const;

  // Both use the first slot.
  void keep_as_baseline();
  Difference difference_from_baseline() const;

 private:
  Frame input_frame(std::size_t index, int slots) const;
  Frame output_frame(std::size_t index, int slots) const;
  Contents input_contents(std::size_t index) const;
  std::int64_t baseline_distance() const { return slot_count() * placement_.outputs_.bytes; }

  Device& device_;
  Case problem_;
  Placement placement_;
  std::span<std::byte> memory_;
  std::vector<Tensors> slots_;
  std::vector<TensorView> whole_inputs_;  // of the first slot, before any is sliced
  std::vector<Buffer> listed_;            // the values of each input that lists them
  Inputs inputs_;
  std::uint64_t seed_ = 0;
};

}  // namespace gpubench

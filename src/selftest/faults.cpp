// Each fault wraps the `fused` provider and misuses it, so the same gallery runs on every device.

#include <unistd.h>

#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "kernels/math/numbers.h"
#include "selftest/gallery.h"

namespace gpubench {
namespace {

using Launch = std::function<void(const Tensors&, Stream)>;

// The right kernel for a case, and the device that it runs on.
struct Fused {
  const Catalogue& catalogue;
  Device& device;

  Launch operator()(const Case& point) const {
    const Op& op = *catalogue.find(point.op);
    return std::get<Launcher>(op.prepare("fused", op.resolve(point), device)).launch;
  }
};

using Fault = std::function<Launch(const Case&, Fused)>;

constexpr std::int64_t kVector = 16;

void advance(TensorView& tensor, std::int64_t bytes) {
  tensor.data = static_cast<std::byte*>(tensor.data) + bytes;
}

Fault with_case(void (*change)(Case&)) {
  return [change](Case problem, Fused fused) {
    change(problem);
    return fused(problem);
  };
}

Fault with_tensors(void (*change)(Tensors&)) {
  return [change](const Case& problem, Fused fused) -> Launch {
    return [change, right = fused(problem)](Tensors tensors, Stream stream) {
      change(tensors);
      right(tensors, stream);
    };
  };
}

// Computes the right result, and then does something else.
Fault and_then(void (*more)(const Tensors&, Device&)) {
  return [more](const Case& problem, Fused fused) -> Launch {
    return [more, &device = fused.device, right = fused(problem)](const Tensors& tensors, Stream stream) {
      right(tensors, stream);
      more(tensors, device);
    };
  };
}

// Stands in for a store of one vector.
void scribble(Device& device, TensorView target, std::int64_t offset_bytes, const Tensors& tensors) {
  advance(target, offset_bytes);
  const auto address = reinterpret_cast<std::uintptr_t>(target.data);
  if (address % kVector == 0) device.move_bytes(target.data, tensors.inputs[1].data, {kVector, kVector}, {});
}

Fault stopping_after(int calls) {
  return [calls](const Case& problem, Fused fused) -> Launch {
    return [left = calls, right = fused(problem)](const Tensors& tensors, Stream stream) mutable {
      if (left-- > 0) right(tensors, stream);
    };
  };
}

Launch one_percent_large(const Case& problem, Fused fused) {
  const std::int64_t count = problem.shape[0] * problem.shape[1];
  const std::vector<std::uint16_t> factors(count, kernels::Fp16::encode(1.01F));
  const Buffer memory = fused.device.allocate(4 * count);
  fused.device.copy(memory.get(), factors.data(), 2 * count);
  Case multiply = problem;
  multiply.op = "fatrelu_and_mul";
  multiply.params = {{"threshold", -1e30}};
  return [memory, count, right = fused(problem), scale = fused(multiply)](const Tensors& tensors,
                                                                          Stream stream) {
    TensorView factor = tensors.outputs[0];
    factor.data = memory.get();
    TensorView result = factor;
    advance(result, 2 * count);
    right({tensors.inputs, {result}}, stream);
    scale({{result, factor}, tensors.outputs}, stream);
  };
}

Launch writing_zeros(const Case& problem, Fused fused) {
  const std::vector<std::byte> zeros(problem.shape[0] * problem.shape[1] * size_of(problem.dtype));
  const std::int64_t bytes = std::ssize(zeros);
  const Buffer memory = fused.device.allocate(bytes);
  fused.device.copy(memory.get(), zeros.data(), bytes);
  return [&device = fused.device, bytes, memory](const Tensors& tensors, Stream) {
    device.move_bytes(tensors.outputs[0].data, memory.get(), {bytes, bytes}, {});
  };
}

Launch remembering(const Case& problem, Fused fused) {
  const std::int64_t bytes = problem.shape[0] * problem.shape[1] * size_of(problem.dtype);
  return [&device = fused.device, bytes, memory = fused.device.allocate(bytes), known = false,
          right = fused(problem)](const Tensors& tensors, Stream stream) mutable {
    if (std::exchange(known, true))
      return device.move_bytes(tensors.outputs[0].data, memory.get(), {bytes, bytes}, {});
    right(tensors, stream);
    device.copy(memory.get(), tensors.outputs[0].data, bytes);
  };
}

Launch keeping_first_pointers(const Case& problem, Fused fused) {
  return [first = std::optional<Tensors>(), right = fused(problem)](const Tensors& tensors,
                                                                    Stream stream) mutable {
    right(first ? *first : first.emplace(tensors), stream);
  };
}

// The host has no streams. Its nearest fault is work that is still undone when the call returns.
Fault on_another_stream(const OpenDevice& open) {
  return [open](const Case& problem, Fused fused) -> Launch {
    const Launch right = fused(problem);
    if (fused.device.info().id.kind == DeviceKind::cuda) {
      return [right, other = std::shared_ptr(open(fused.device.info().id))](const Tensors& tensors, Stream) {
        right(tensors, other->stream());
      };
    }
    return [right, pending = std::optional<Tensors>()](const Tensors& tensors, Stream stream) mutable {
      if (const std::optional<Tensors> earlier = std::exchange(pending, tensors)) right(*earlier, stream);
    };
  };
}

}  // namespace

std::vector<PlantedFault> planted_faults(const Catalogue& catalogue, const OpenDevice& open) {
  const Case usual{.op = "gelu_and_mul", .dtype = DType::fp16, .shape = {16, 1024}, .layout = Layout::split};
  Case tiny = usual;
  tiny.values.scale = 1e-2;
  std::vector<PlantedFault> faults;
  const auto plant = [&](const std::string& name, const Fault& fault, Status expected = Status::wrong) {
    faults.push_back({name, usual, expected, [fault, &catalogue](const Problem& problem, Device& on) {
                        return Launcher{fault(problem, {catalogue, on})};
                      }});
  };
  plant("writes nothing", stopping_after(0));
  plant("writes zeros for tiny inputs", writing_zeros);
  faults.back().point = tiny;
  plant("is 1% too large", one_percent_large);
  plant("uses the tanh form of GELU", with_case([](Case& problem) { problem.op = "gelu_tanh_and_mul"; }));
  plant("swaps gate and up",
        with_tensors([](Tensors& tensors) { std::swap(tensors.inputs[0], tensors.inputs[1]); }));
  plant("skips the last row", with_case([](Case& problem) { --problem.shape[0]; }));
  plant("drops the tail of odd widths",
        with_case([](Case& problem) { problem.shape[1] -= problem.shape[1] % 8; }));
  faults.back().needs_hard_cases = true;
  plant("ignores the row stride",
        with_tensors([](Tensors& tensors) { tensors.inputs[0].strides[0] = tensors.inputs[0].columns(); }));
  faults.back().needs_hard_cases = true;
  plant("assumes aligned pointers", with_tensors([](Tensors& tensors) {
          advance(tensors.inputs[0], -static_cast<std::int64_t>(
                                         reinterpret_cast<std::uintptr_t>(tensors.inputs[0].data) % kVector));
        }));
  faults.back().needs_hard_cases = true;
  plant("writes past its output", and_then([](const Tensors& tensors, Device& device) {
          scribble(device, tensors.outputs[0], 2 * tensors.outputs[0].span(), tensors);
        }));
  plant("writes before its output", and_then([](const Tensors& tensors, Device& device) {
          scribble(device, tensors.outputs[0], -kVector, tensors);
        }));
  plant("changes its input", and_then([](const Tensors& tensors, Device& device) {
          scribble(device, tensors.inputs[0], 0, tensors);
        }));
  plant("replays a remembered output", remembering);
  plant("keeps its first pointers", keeping_first_pointers);
  faults.back().point.shape = {2, 64};  // small enough for every device to rotate over several slots
  plant("goes wrong from its tenth call", stopping_after(9));
  plant("works on another stream", on_another_stream(open));
  plant("throws", and_then([](const Tensors&, Device&) { throw ProviderError("a planted exception"); }),
        Status::error);
  plant("makes an illegal access",
        with_tensors([](Tensors& tensors) { advance(tensors.outputs[0], std::int64_t{1} << 56); }),
        Status::error);
  plant("aborts", and_then([](const Tensors&, Device&) { std::abort(); }), Status::error);
  plant("hangs", and_then([](const Tensors&, Device&) { pause(); }), Status::timeout);
  return faults;
}

}  // namespace gpubench

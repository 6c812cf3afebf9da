#pragma once

// From an elementwise call's arguments to its launches, for the GPU and the host alike.

#include <cstdint>

#include "gpubench/kernels.h"
#include "kernels/arguments.h"
#include "kernels/elementwise/packs.h"
#include "kernels/elementwise/passes.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {

// A whole call, before it is cut into launches.
struct Work {
  Source input[kMostInputs];
  Target output[kMostOutputs];
  std::int64_t rows;
  std::int64_t columns;
  Parameters parameters;
  Activation op{};
};

// A PassShape as a value. With templates, every op and dtype would compile launch_work again.
struct PackShape {
  int inputs;
  int outputs;
  int columns;
  int input_bytes[kMostInputs];
  int output_bytes[kMostOutputs];
  PackBytes bytes;
  bool carries;
};

template <class Shape>
constexpr PackShape kPackShape{Shape::kInputs,
                               Shape::kOutputs,
                               Shape::kColumns,
                               {Shape::input_bytes(0), Shape::input_bytes(1), Shape::input_bytes(2)},
                               {Shape::output_bytes(0), Shape::output_bytes(1)},
                               Shape::kBytes,
                               Shape::kCarries};

// Runs a pass with one kind of pack.
struct Launcher {
  using Function = Status (*)(const Packs& packs, const Card& card, Launch launch);

  PackShape shape;
  Function launch;
};

// A pass's launcher for each Access.
struct Launchers {
  Launcher vectors;  // with no function if whole vectors never suit the pass
  Launcher halves;
  Launcher shifted;
  Launcher elements;
};

// Cuts the work into launches of at most `most` packs, and stops at the first that fails.
Status launch_work(Work work, const Launchers& launchers, const Card& card, std::int64_t most, Launch launch);

// `Run` is the GPU's launcher or the host's loop. It has a Launcher::Function for each pass, as aligned<Pass>
// and shifted<Pass>, and run(work, launchers) returns a Status.
template <class Run, class Pass>
constexpr Launchers make_launchers() {
  using Half = typename Pass::template Narrow<8>;
  using Column = typename Pass::template Narrow<1>;
  constexpr PackShape kWhole = kPackShape<typename Pass::Shape>;
  Launchers launchers{.vectors = {kWhole, nullptr},
                      .halves = {kPackShape<typename Half::Shape>, Run::template aligned<Half>},
                      .shifted = {kWhole, Run::template shifted<Pass>},
                      .elements = {kPackShape<typename Column::Shape>, Run::template aligned<Column>}};
  if constexpr (suits_vectors(kWhole.bytes)) launchers.vectors.launch = Run::template aligned<Pass>;
  return launchers;
}

template <class Run, class Pass>
constexpr Launchers kLaunchers = make_launchers<Run, Pass>();

// The op and the dtype must have passed their checks.
template <class Run, template <class, class, InputLayout, int = 16> class Pass>
const Launchers& find_launchers(Activation op, DType dtype, bool packed) {
  const Launchers* found = nullptr;
  const auto find = [&]<class Functor, Form kForm>() {
    visit_float(dtype, [&]<class Number>(Number) {
      constexpr InputLayout kSeparate = kForm == Form::unary ? InputLayout::unary : InputLayout::split;
      constexpr InputLayout kPacked = kForm == Form::interleaved ? InputLayout::interleaved : kSeparate;
      found = packed ? &kLaunchers<Run, Pass<Functor, Number, kPacked>>
                     : &kLaunchers<Run, Pass<Functor, Number, kSeparate>>;
    });
  };
  if (!visit_op(op, [&]<class Op>(Op) { find.template operator()<FunctorOf<Op>, Op::kForm>(); })) {
    form_of(op) == Form::unary ? find.template operator()<AddedFunctor, Form::unary>()
                               : find.template operator()<AddedFunctor, Form::gate_then_up>();
  }
  return *found;
}

template <class Run>
Status dispatch_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
                        const Run& run) {
  Status status = check_activation(op, parameters, extent);
  if (status != Status::ok || is_empty(extent)) return status;
  const Form form = form_of(op);
  status = first_failure({check_operands(x, form, extent), check_plain(y, extent)});
  if (status != Status::ok) return status;
  Work work{{}, {as_bytes(y, extent.dtype)}, extent.rows, extent.width, parameters, op};
  place_operands(x, form, extent, work.input);
  return run(work, find_launchers<Run, ForwardPass>(op, extent.dtype, x.up.data == nullptr));
}

template <class Run>
Status dispatch_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                         Operands<Output> dx, const Run& run) {
  Status status = check_activation(op, parameters, extent);
  if (status != Status::ok || is_empty(extent)) return status;
  const Form form = form_of(op);
  status = check_backward(x, dy, dx, form, extent);
  if (status != Status::ok) return status;
  Work work{{}, {}, extent.rows, extent.width, parameters, op};
  const int operands = place_operands(x, form, extent, work.input);
  work.input[operands] = as_bytes(dy, extent.dtype);
  place_operands(dx, form, extent, work.output);
  return run(work, find_launchers<Run, BackwardPass>(op, extent.dtype, x.up.data == nullptr));
}

template <class Run>
Status dispatch_clamp_position(DType dtype, std::int64_t count, const void* x, void* y, const Run& run) {
  if (dtype != DType::int32 && dtype != DType::int64) return Status::unsupported_dtype;
  const Extent extent{dtype, 1, count};
  if (count <= 0) return check_extent(extent);
  const Input input{x};
  const Output output{y};
  const Status status =
      first_failure({check_extent(extent), check_plain(input, extent), check_plain(output, extent)});
  if (status != Status::ok) return status;
  return run(Work{{as_bytes(input, dtype)}, {as_bytes(output, dtype)}, 1, count, {}},
             dtype == DType::int32 ? kLaunchers<Run, ClampPositionPass<std::int32_t>>
                                   : kLaunchers<Run, ClampPositionPass<std::int64_t>>);
}

}  // namespace gpubench::kernels

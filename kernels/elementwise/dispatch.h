#pragma once

// From a call's arguments to its work and its pass. `Run` is the GPU's launcher or the host's loop. It has a
// Launcher::Function for each pass, as aligned<Pass> and shifted<Pass>, and run(work, launchers)
// returns a Status.

#include "kernels/arguments.h"
#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/passes.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {

template <class Run, class Pass>
constexpr Launchers make_launchers() {
  using Half = typename Pass::template Narrow<8>;
  using Column = typename Pass::template Narrow<1>;
  constexpr ItemShape kWhole = kItemShape<typename Pass::Shape>;
  Launchers launchers{.vectors = {kWhole, nullptr},
                      .halves = {kItemShape<typename Half::Shape>, Run::template aligned<Half>},
                      .shifted = {kWhole, Run::template shifted<Pass>},
                      .elements = {kItemShape<typename Column::Shape>, Run::template aligned<Column>}};
  if constexpr (suits_vectors(kWhole.bytes)) launchers.vectors.launch = Run::template aligned<Pass>;
  return launchers;
}

template <class Run, class Pass>
constexpr Launchers kLaunchers = make_launchers<Run, Pass>();

// The op and the dtype must have passed their checks.
template <class Run, template <class, class, class, Feed, int = 16> class Pass>
const Launchers& find_launchers(Activation op, DType dtype, bool packed) {
  const Launchers* found = nullptr;
  visit_op(op, [&]<class Op>(Op) {
    visit_float(dtype, [&]<class Number>(Number) {
      using Math = typename Op::Math;
      using Multiplier = typename Op::Multiplier;
      constexpr Feed kSeparate = Op::kForm == Form::unary ? Feed::unary : Feed::apart;
      constexpr Feed kPacked = Op::kForm == Form::interleaved ? Feed::interleaved : kSeparate;
      found = packed ? &kLaunchers<Run, Pass<Math, Multiplier, Number, kPacked>>
                     : &kLaunchers<Run, Pass<Math, Multiplier, Number, kSeparate>>;
    });
  });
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
  Work work{{}, {as_bytes(y, extent.dtype)}, extent.rows, extent.width, parameters};
  place_operands(x, form, extent, work.input);
  return run(work, find_launchers<Run, ForwardPass>(op, extent.dtype, x.up.data == nullptr));
}

template <class Run>
Status dispatch_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                         Operands<Output> dx, const Run& run) {
  Status status = check_activation(op, parameters, extent);
  if (status != Status::ok || is_empty(extent)) return status;
  const bool packed = x.up.data == nullptr;
  if (packed != (dx.up.data == nullptr)) return Status::bad_pointer;
  const Form form = form_of(op);
  status = first_failure(
      {check_operands(x, form, extent), check_plain(dy, extent), check_operands(dx, form, extent)});
  if (status != Status::ok) return status;
  Work work{{}, {}, extent.rows, extent.width, parameters};
  const int operands = place_operands(x, form, extent, work.input);
  work.input[operands] = as_bytes(dy, extent.dtype);
  place_operands(dx, form, extent, work.output);
  return run(work, find_launchers<Run, BackwardPass>(op, extent.dtype, packed));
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

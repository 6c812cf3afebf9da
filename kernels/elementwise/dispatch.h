#pragma once

// From a call's arguments to a pass and its work. `run` is the GPU's launcher or the host's loop: it takes a
// Work<Pass> and returns a Status.

#include "kernels/arguments.h"
#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/passes.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {

// Calls body(Pass{}, form) for a call that has elements, and returns its status.
template <template <class, class, class, Feed, int = 16> class Pass, class Body>
Status with_pass(Activation op, Parameters parameters, Extent extent, bool packed, const Body& body) {
  Status status = Status::unknown_op;
  visit_op(op, [&]<class Op>(Op) {
    status = Status::unsupported_dtype;
    visit_float(extent.dtype, [&]<class Number>(Number) {
      using Math = typename Op::Math;
      using Multiplier = typename Op::Multiplier;
      status = first_failure({check_extent(extent), check_parameters(parameters, Op::kParameters)});
      if (status != Status::ok || is_empty(extent)) return;
      if constexpr (Op::kForm == Form::interleaved) {
        if (packed) {
          status = body(Pass<Math, Multiplier, Number, Feed::interleaved>{}, Op::kForm);
          return;
        }
      }
      constexpr Feed kFeed = Op::kForm == Form::unary ? Feed::unary : Feed::apart;
      status = body(Pass<Math, Multiplier, Number, kFeed>{}, Op::kForm);
    });
  });
  return status;
}

template <class Run>
Status dispatch_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
                        const Run& run) {
  return with_pass<ForwardPass>(
      op, parameters, extent, x.up.data == nullptr, [&]<class Pass>(Pass, Form form) {
        const Status status = first_failure({check_operands(x, form, extent), check_plain(y, extent)});
        if (status != Status::ok) return status;
        Work<Pass> work{{}, {as_bytes(y, extent.dtype)}, extent.rows, extent.width, parameters};
        place_operands<Pass::kOperands>(x, form, extent, work.input);
        return run(work);
      });
}

template <class Run>
Status dispatch_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                         Operands<Output> dx, const Run& run) {
  const bool packed = x.up.data == nullptr;
  return with_pass<BackwardPass>(op, parameters, extent, packed, [&]<class Pass>(Pass, Form form) {
    if (packed != (dx.up.data == nullptr)) return Status::bad_pointer;
    const Status status = first_failure(
        {check_operands(x, form, extent), check_plain(dy, extent), check_operands(dx, form, extent)});
    if (status != Status::ok) return status;
    Work<Pass> work{{}, {}, extent.rows, extent.width, parameters};
    place_operands<Pass::kOperands>(x, form, extent, work.input);
    work.input[Pass::kOperands] = as_bytes(dy, extent.dtype);
    place_operands<Pass::kOperands>(dx, form, extent, work.output);
    return run(work);
  });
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
  const auto run_as = [&]<class Integer>(Integer) {
    return run(
        Work<ClampPositionPass<Integer>>{{as_bytes(input, dtype)}, {as_bytes(output, dtype)}, 1, count, {}});
  };
  return dtype == DType::int32 ? run_as(std::int32_t{}) : run_as(std::int64_t{});
}

}  // namespace gpubench::kernels

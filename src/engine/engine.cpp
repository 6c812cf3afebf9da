#include "engine/engine.h"

#include <fmt/core.h>

#include <map>

#include "cli/setup.h"
#include "core/error.h"
#include "ops/families.h"
#include "providers/library.h"
#include "sweep/cases.h"

namespace gpubench {
namespace {

template <class Matrix>
Matrix as(KernelCall::Matrix matrix) {
  return {matrix.data, matrix.row_stride};
}

kernels::Status call_kernel(const KernelCall& call) {
  using kernels::Input;
  using kernels::Output;
  const KernelLibrary library = kernel_library(call.on_gpu != 0 ? DeviceKind::cuda : DeviceKind::host);
  const kernels::Extent extent{Given{{}, call.op}.named<DType>("dtype", call.dtype), call.rows, call.width};
  const kernels::Launch launch{static_cast<CUstream_st*>(call.stream), call.dependent != 0};
  const kernels::Operands<Input> x{as<Input>(call.x), as<Input>(call.up)};
  const Case named{call.op};
  if (named.op == kClampOp)
    return library.clamp_position(extent.dtype, extent.width, call.x.data, call.out.data, launch);
  const std::optional<kernels::Activation> op = activation_of(named);
  if (!op) {
    const kernels::Scaling scaling{static_cast<const float*>(call.fixed_scale.data),
                                   static_cast<float*>(call.scales.data), call.group};
    return library.silu_and_mul_fp8(extent, x, as<Output>(call.out), scaling, launch);
  }
  if (call.dy.data == nullptr)
    return library.forward(*op, {call.first, call.second}, extent, x, as<Output>(call.out), launch);
  return library.backward(*op, {call.first, call.second}, extent, x, as<Input>(call.dy),
                          {as<Output>(call.out), as<Output>(call.dup)}, launch);
}

}  // namespace

GpubenchResult answer(const std::function<std::string()>& work) {
  thread_local std::string text;
  EngineStatus status = kEngineOk;
  try {
    text = work();
  } catch (const std::exception& error) {
    status = dynamic_cast<const UsageError*>(&error) != nullptr ? kEngineBadInput : kEngineFailed;
    text = error.what();
  }
  return {status, text.c_str()};
}

// Never closed: at exit CUDA may be gone before this library is.
Device& shared_device(DeviceId id) {
  static std::map<std::pair<DeviceKind, int>, Device*> devices;
  Device*& device = devices[{id.kind, id.index}];
  if (device == nullptr) device = open_device(id).release();
  return *device;
}

}  // namespace gpubench

// "NAME FORM PARAMETER=DEFAULT ...", where FORM is gated, unary or other.
GpubenchResult gpubench_describe_op(const char* name) {
  using namespace gpubench;
  return answer([&] {
    const OpInfo& info = parse_ops({{name}, "op"}).front()->info();
    std::string text = info.name + (activation_of({info.name}) ? info.gated ? " gated" : " unary" : " other");
    for (const ParamInfo& param : info.params)
      text += fmt::format(" {}={}", param.name, to_text(param.default_value));
    return text;
  });
}

GpubenchResult gpubench_call_kernel(const gpubench::KernelCall* call) {
  using namespace gpubench;
  return answer([&] {
    const kernels::Status status = call_kernel(*call);
    if (status == kernels::Status::launch_failed) require(status);
    if (status != kernels::Status::ok)
      throw UsageError(fmt::format("{}: {}", call->op, kernels::describe(status)));
    return "";
  });
}

#include "providers/builtin.h"

#include <algorithm>

#include "ops/attention.h"
#include "providers/baselines.h"
#include "providers/fused.h"

namespace gpubench {
namespace {

Prepared naive(const Case& problem, Device& device) {
  const bool attention = problem.op == kAttentionOp;
#ifdef GPUBENCH_HAS_CUDA
  if (device.info().id.kind == DeviceKind::cuda)
    return (attention ? prepare_naive_attention_on_cuda : prepare_naive_on_cuda)(problem, device);
#endif
  return (attention ? prepare_naive_attention_on_host : prepare_naive_on_host)(problem, device);
}

Prepared rowwise(const Case& problem, [[maybe_unused]] Device& device) {
  if (problem.op == kAttentionOp) return Unsupported{"it is only for elementwise ops"};
#ifdef GPUBENCH_HAS_CUDA
  if (device.info().id.kind == DeviceKind::cuda) return prepare_rowwise(problem, device);
#endif
  return Unsupported{"it needs a CUDA device"};
}

}  // namespace

const std::vector<BuiltinProvider>& builtin_providers() {
  static const std::vector<BuiltinProvider> providers = {
      {"fused", "our tuned kernel", true, prepare_fused},
      {"fused_pdl", "fused with programmatic dependent launch; sm_90 and later", false, prepare_fused_pdl},
      {"naive", "a kernel for each step and a temporary, as in eager PyTorch", true, naive},
      {"rowwise", "the usual serving kernel: a block a row, library maths", false, rowwise},
      {"fused_then_quantize", "for fp8: fused, then a tuned quantising kernel; needs --accuracy loose", true,
       prepare_fused_then_quantize}};
  return providers;
}

const BuiltinProvider* find_builtin_provider(std::string_view name) {
  const auto found = std::ranges::find(builtin_providers(), canonical_name(name), &BuiltinProvider::name);
  return found == builtin_providers().end() ? nullptr : &*found;
}

}  // namespace gpubench

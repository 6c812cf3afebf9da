#include "providers/source.h"

#include <algorithm>

#include "providers/compiler.h"
#include "providers/plugin.h"

namespace gpubench {
namespace {

Provider load_source_file(const ProviderSpec& spec, DeviceKind runs_on, const DeviceInfo& device) {
  if (device.id.kind == runs_on) {
    const Compiled compiled = compile_cached(spec.source, spec.compiler_flags, device);
    return load_plugin(compiled.library, compiled.details);
  }
  require_that_it_compiles(spec.source, spec.compiler_flags, runs_on);
  return [runs_on](const Problem&, Device&) {
    return Unsupported{runs_on == DeviceKind::cuda ? "a .cu file needs a CUDA device"
                                                   : "a .cpp file needs --device host"};
  };
}

Provider compiled_provider(const ProviderSpec& spec, DeviceKind runs_on) {
  return [spec, runs_on, loaded = Provider()](const Problem& problem, Device& device) mutable {
    if (!loaded)
      loaded = lazy_provider(
          [spec, runs_on, info = device.info()] { return load_source_file(spec, runs_on, info); });
    return loaded(problem, device);
  };
}

const BuiltinProvider* find_builtin_provider(std::string_view name) {
  const auto found = std::ranges::find(builtin_providers(), canonical_name(name), &BuiltinProvider::name);
  return found == builtin_providers().end() ? nullptr : &*found;
}

Provider provider_of_op(const BuiltinProvider& provider, const Catalogue& catalogue) {
  return [&provider, &catalogue](const Problem& problem, Device& device) -> Prepared {
    if (!problem.op_digest.empty()) return Unsupported{"it has only the built-in ops"};
    if (!provider.on_host && device.info().id.kind == DeviceKind::host)
      return Unsupported{"it needs a CUDA device"};
    return catalogue.find(problem.op)->prepare(provider.name, problem, device);
  };
}

}  // namespace

const std::vector<BuiltinProvider>& builtin_providers() {
  static const std::vector<BuiltinProvider> providers = {
      {"fused", "our tuned kernel", true},
      {"fused_pdl", "fused with programmatic dependent launch; sm_90 and later"},
      {"naive", "a kernel for each step and a temporary, as in eager PyTorch", true},
      {"rowwise", "the usual serving kernel: a block a row, library maths"},
      {"fused_then_quantize", "for fp8: fused, then a tuned quantising kernel; needs --accuracy loose", true},
      {"torch", "eager PyTorch; for your own op, its reference", true, {"torch"}},
      {"torch_compile", "torch.compile of the same function", true, {"torch"}},
      {"triton", "our own autotuned Triton kernel", false, {"torch", "triton"}},
      {"flashinfer", "the installed FlashInfer", false, {"torch", "flashinfer"}},
      {"flashinfer_pdl", "the same with dependent launch", false, {"torch", "flashinfer"}},
      {"liger", "the installed Liger Kernel", false, {"torch", "liger_kernel"}}};
  return providers;
}

SourceKind kind_of_source(const std::string& source) {
  if (const BuiltinProvider* provider = find_builtin_provider(source))
    return provider->packages.empty() ? SourceKind::built_in : SourceKind::python_built_in;
  if (source.ends_with(".cu")) return SourceKind::cuda_file;
  if (source.ends_with(".cpp") || source.ends_with(".cc")) return SourceKind::cpp_file;
  if (source.ends_with(".so")) return SourceKind::library;
  const std::size_t colon = source.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == source.size()) return SourceKind::unknown;
  if (source.substr(0, colon).ends_with(".py")) return SourceKind::python_file;
  return source.find('/') == std::string::npos ? SourceKind::python_module : SourceKind::unknown;
}

bool needs_python(const std::string& source) {
  const SourceKind kind = kind_of_source(source);
  return kind == SourceKind::python_built_in || kind == SourceKind::python_file ||
         kind == SourceKind::python_module;
}

std::string file_of_source(const std::string& source) {
  const SourceKind kind = kind_of_source(source);
  if (kind == SourceKind::python_file) return source.substr(0, source.rfind(':'));
  return kind == SourceKind::cuda_file || kind == SourceKind::cpp_file || kind == SourceKind::library ? source
                                                                                                      : "";
}

Provider native_provider(const ProviderSpec& spec, const Catalogue& catalogue) {
  switch (kind_of_source(spec.source)) {
    case SourceKind::built_in:
      return provider_of_op(*find_builtin_provider(spec.source), catalogue);
    case SourceKind::cuda_file:
      return compiled_provider(spec, DeviceKind::cuda);
    case SourceKind::cpp_file:
      return compiled_provider(spec, DeviceKind::host);
    case SourceKind::library:
      return load_plugin(spec.source, {});
    default:
      return [](const Problem&, Device&) {
        return Unsupported{"there is no python3 on PATH; name an interpreter with --python"};
      };
  }
}

}  // namespace gpubench

#include "providers/source.h"

#include <algorithm>

#include "providers/builtin.h"
#include "providers/compiler.h"
#include "providers/plugin.h"

namespace gpubench {
namespace {

Provider compiled_provider(const ProviderSpec& spec, DeviceKind runs_on) {
  return [spec, runs_on, loaded = Provider()](const Case& problem, Device& device) mutable -> Prepared {
    if (device.info().id.kind != runs_on) {
      return Unsupported{runs_on == DeviceKind::cuda ? "a .cu file needs a CUDA device"
                                                     : "a .cpp file needs --device host"};
    }
    if (!loaded) {
      loaded = lazy_provider([spec, info = device.info()] {
        const Compiled compiled = compile_cached(spec.source, spec.compiler_flags, info);
        return load_plugin(compiled.library, compiled.details);
      });
    }
    return loaded(problem, device);
  };
}

}  // namespace

const std::vector<PythonBuiltin>& python_builtins() {
  static const std::vector<PythonBuiltin> builtins = {
      {"torch", "eager PyTorch", {"torch"}, true},
      {"torch_compile", "torch.compile of the same function", {"torch"}, true},
      {"triton", "our own autotuned Triton kernel", {"torch", "triton"}},
      {"flashinfer", "the installed FlashInfer", {"torch", "flashinfer"}},
      {"flashinfer_pdl", "the same with dependent launch", {"torch", "flashinfer"}},
      {"liger", "the installed Liger Kernel", {"torch", "liger_kernel"}}};
  return builtins;
}

SourceKind kind_of_source(const std::string& source) {
  if (find_builtin_provider(source) != nullptr) return SourceKind::built_in;
  if (std::ranges::count(python_builtins(), canonical_name(source), &PythonBuiltin::name) > 0)
    return SourceKind::python_built_in;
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

Provider native_provider(const ProviderSpec& spec) {
  switch (kind_of_source(spec.source)) {
    case SourceKind::built_in:
      return find_builtin_provider(spec.source)->provider;
    case SourceKind::cuda_file:
      return compiled_provider(spec, DeviceKind::cuda);
    case SourceKind::cpp_file:
      return compiled_provider(spec, DeviceKind::host);
    case SourceKind::library:
      return load_plugin(spec.source, {});
    default:
      return [](const Case&, Device&) {
        return Unsupported{"there is no python3 on PATH; name an interpreter with --python"};
      };
  }
}

}  // namespace gpubench

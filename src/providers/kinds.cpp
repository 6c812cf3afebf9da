#include "providers/kinds.h"

#include <algorithm>

#include "providers/compiled.h"

namespace gpubench {
namespace {

// Where the function's name starts, with its colon. It may hold `::`, and the file's name may hold a colon.
std::size_t start_of_ending(const std::string& source) {
  std::size_t colon = source.find(':', source.rfind('/') + 1);
  while (colon != std::string::npos && !is_source_file(source.substr(0, colon)))
    colon = source.find(':', colon + 1);
  return is_source_file(source) || colon == std::string::npos ? source.size() : colon;
}

const BuiltinProvider* find_builtin_provider(std::string_view name) {
  const auto found = std::ranges::find(builtin_providers(), canonical_name(name), &BuiltinProvider::name);
  return found == builtin_providers().end() ? nullptr : &*found;
}

bool is_built_in(const std::string& source) { return find_builtin_provider(source) != nullptr; }

bool is_python_built_in(const std::string& source) {
  return is_built_in(source) && !find_builtin_provider(source)->packages.empty();
}

bool is_sources(const std::string& source) {
  return is_source_file(source.substr(0, start_of_ending(source)));
}

bool is_library(const std::string& source) { return source.ends_with(".so"); }

bool is_solution(const std::string& source) {
  return source.ends_with(".py") || source.ends_with(".json") || source.ends_with('/');
}

// What stands before the last colon, if a function's name follows it.
std::string before_function(const std::string& source) {
  const std::size_t colon = source.rfind(':');
  return colon == std::string::npos || colon + 1 == source.size() ? "" : source.substr(0, colon);
}

bool is_python_file(const std::string& source) { return before_function(source).ends_with(".py"); }

bool is_python_module(const std::string& source) {
  return !before_function(source).empty() && source.find('/') == std::string::npos;
}

SourceParts no_file(const std::string& /*source*/) { return {}; }
SourceParts one_file(const std::string& source) { return {{source}}; }

SourceParts file_and_function(const std::string& source) {
  return {{before_function(source)}, source.substr(source.rfind(':'))};
}

SourceParts files_and_function(const std::string& source) {
  const std::size_t end = start_of_ending(source);
  SourceParts parts{{""}, source.substr(end)};
  // A path may hold `+` too, but hardly after a source's extension.
  for (const char letter : source.substr(0, end)) {
    if (letter == '+' && is_source_file(parts.files.back())) {
      parts.files.emplace_back();
    } else {
      parts.files.back() += letter;
    }
  }
  return parts;
}

Provider load_built_in(const ProviderSpec& spec, const Catalogue& catalogue) {
  return [&provider = *find_builtin_provider(spec.source), &catalogue](const Problem& problem,
                                                                       Device& device) -> Prepared {
    if (!problem.op_digest.empty() && !provider.name.starts_with("fused") && provider.name != "separate")
      return Unsupported{"it has only the built-in ops"};
    if (!provider.on_host && device.info().id.kind == DeviceKind::host)
      return Unsupported{"it needs a CUDA device"};
    return catalogue.op_of(problem).prepare(provider.name, problem, device);
  };
}

Provider load_compiled(const ProviderSpec& spec, const Catalogue& /*catalogue*/) {
  return compiled_provider(sources_of(spec));
}

Provider load_library(const ProviderSpec& spec, const Catalogue& /*catalogue*/) {
  return load_plugin(spec.source, {});
}

// The first that matches wins.
constexpr ProviderKind kProviderKinds[] = {
    {SourceKind::built_in, is_python_built_in, no_file, nullptr, true},     // torch
    {SourceKind::built_in, is_built_in, no_file, load_built_in},            // fused
    {SourceKind::compiled, is_sources, files_and_function, load_compiled},  // a.cpp+b.cu:f
    {SourceKind::library, is_library, one_file, load_library},              // a.so
    {SourceKind::solution, is_solution, one_file, nullptr, true},           // a.py, a.json, FOLDER/
    {SourceKind::python_file, is_python_file, file_and_function, nullptr},  // a.py:f
    {SourceKind::python_module, is_python_module, no_file, nullptr},        // module:f
    {SourceKind::unknown, [](const std::string&) { return true; }, no_file, nullptr}};

}  // namespace

const std::vector<BuiltinProvider>& builtin_providers() {
  static const std::vector<BuiltinProvider> providers = {
      {"fused", "our tuned kernel", true},
      {"fused_pdl", "fused with programmatic dependent launch; sm_90 and later"},
      {"fused_keep", "fused, which asks L2 to keep its output; forward only, for --context mlp"},
      {"fused_discard", "fused_keep, which also lets L2 drop its input, and so destroys it; forward only"},
      {"naive", "a kernel for each step and a temporary, as in eager PyTorch", true},
      {"rowwise", "the usual serving kernel: a block a row, library maths"},
      {"fused_then_quantize", "for fp8: fused, then a tuned quantising kernel; forward only", true},
      {"separate", "for a linear_ op: cuBLAS, then fused's kernel for the activation", true},
      {"torch", "eager PyTorch; for your own op, its reference", true, {"torch"}},
      {"torch_compile", "torch.compile of the same function", true, {"torch"}},
      {"triton", "our own autotuned Triton kernel", false, {"torch", "triton"}},
      {"flashinfer", "the installed FlashInfer; forward only", false, {"torch", "flashinfer"}},
      {"flashinfer_pdl", "the same with dependent launch; forward only", false, {"torch", "flashinfer"}},
      {"liger", "the installed Liger Kernel", false, {"torch", "liger_kernel"}},
      {"vllm", "the installed vLLM's operators; forward only", true, {"torch", "vllm"}},
      {"sglang", "the installed SGLang's operators; forward only", false, {"torch", "sgl_kernel"}},
      {"sglang_pdl",
       "the kernels that SGLang compiles at run time, with dependent launch; forward only",
       false,
       {"torch", "sglang"}}};
  return providers;
}

const ProviderKind& kind_of_source(const std::string& source) {
  return *std::ranges::find_if(kProviderKinds,
                               [&](const ProviderKind& kind) { return kind.matches(source); });
}

bool needs_python(const ProviderSpec& spec) {
  return kind_of_source(spec.source).load == nullptr || describe_extension(spec);
}

SourceParts parts_of_source(const std::string& source) { return kind_of_source(source).parts(source); }

Sources sources_of(const ProviderSpec& spec) {
  const SourceParts parts = parts_of_source(spec.source);
  Sources sources{{parts.files.begin(), parts.files.end()},
                  parts.ending.substr(parts.ending.empty() ? 0 : 1),
                  spec.compiler_flags};
  for (const std::filesystem::path& file : sources.files) {
    if (file.extension() == ".cu") sources.runs_on = DeviceKind::cuda;
  }
  return sources;
}

Provider native_provider(const ProviderSpec& spec, const Catalogue& catalogue) {
  if (needs_python(spec))
    return unsupported_provider("there is no python3 on PATH; name an interpreter with --python");
  return kind_of_source(spec.source).load(spec, catalogue);
}

Provider unsupported_provider(const std::string& reason) {
  return [reason](const Problem&, Device&) { return Unsupported{reason}; };
}

}  // namespace gpubench

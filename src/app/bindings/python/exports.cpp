// The C functions that the Python package calls. python/gpubench/_engine/abi.py is the other side.

#include <algorithm>
#include <map>

#ifdef GPUBENCH_HAS_CUDA
#include "kernels/jit/launch.h"
#endif

#include "app/bindings/torch/operators.h"
#include "app/setup.h"
#include "base/error.h"
#include "base/shared_library.h"
#include "devices/devices.h"
#include "gpubench/quantization.h"
#include "kernels/jit/jit.h"
#include "ops/user/family.h"
#include "plan/spec.h"
#include "plan/sweep.h"
#include "providers/compiled.h"
#include "providers/kinds.h"
#include "providers/python/callbacks.h"
#include "providers/signatures/argument_names.h"
#include "results/json.h"
#include "results/summary.h"
#include "run/case_runner.h"

namespace gpubench {
namespace {

// A device is never closed: PyTorch holds on to its stream, and at exit CUDA may be gone before this library.
// It is the thread's current one for as long as the result lives, and then the caller's own is again.
std::shared_ptr<Device> borrow_device(DeviceId id) {
  static std::map<std::pair<DeviceKind, int>, Device*> devices;
  const std::shared_ptr<void> selection =
      id.kind == DeviceKind::cuda ? select_cuda_device(id.index) : nullptr;
  Device*& device = devices[{id.kind, id.index}];
  if (device == nullptr) device = open_device(id).release();
  return {selection, device};
}

// How Python names the provider. Nothing if it is a native one.
std::optional<std::string> python_source(const ProviderSpec& spec) {
  if (const std::optional<std::string> extension = describe_extension(spec)) return "extension " + *extension;
  return kind_of_source(spec.source).load == nullptr ? std::optional(spec.source) : std::nullopt;
}

Json keywords_of(const ProviderSpec& spec) {
  const bool is_compiled = kind_of_source(spec.source).id == SourceKind::compiled;
  return settings_json(is_compiled ? "" : join(spec.compiler_flags, " "));
}

// Python compiles its own providers, and the rest are compiled as in a native worker.
AheadCompiler ahead_compiler_in(const Callbacks& python) {
  const auto request = [](const AheadBuild& build, const Device& device) {
    JsonObject json = request_for(build.problem != nullptr ? *build.problem : Problem{}, device);
    if (build.problem == nullptr) json.set("problem", {});
    json.set("keywords", keywords_of(build.provider));
    json.set("op_source", build.op_source);
    json.set("share", build.share);
    json.set("shares", build.shares);
    json.set("timeout_s", exact_number(build.timeout_s));
    return json.line();
  };
  const AheadCompiler native = native_worker_parts().ahead;
  return {[&python, request, native](const AheadBuild& build, Device& device) {
            if (kind_of_source(build.provider.source).id == SourceKind::built_in) return 0;
            const std::optional<std::string> source = python_source(build.provider);
            if (!source) return native.most_shares(build, device);
            return std::stoi(ask(python.most_shares, source->c_str(), request(build, device).c_str()));
          },
          [&python, request, native](const AheadBuild& build, Device& device) {
            const std::optional<std::string> source = python_source(build.provider);
            if (!source) return native.compile(build, device);
            return ask(python.compile_ahead, source->c_str(), request(build, device).c_str()) == "true";
          }};
}

WorkerParts parts_in(const Callbacks& python) {
  const std::shared_ptr<Catalogue> catalogue = make_catalogue([&python](const std::string& source) {
    return user::make_op(source, ask(python.describe_op, source.c_str()), &python);
  });
  const auto resolve = [&python, catalogue](const ProviderSpec& spec) {
    const std::optional<std::string> source = python_source(spec);
    if (!source) return native_provider(spec, *catalogue);
    const ProviderKind& kind = kind_of_source(spec.source);
    const auto load = [&] {
      return python_provider(python, *source, keywords_of(spec), kind.compiles_at_first_launch);
    };
    if (kind.id == SourceKind::built_in) return load();
    // A Python file is run once for all of its functions.
    return kept_apart(kind.id == SourceKind::python_file ? kind.parts(spec.source).files[0] : *source, false,
                      load);
  };
  return {borrow_device,
          catalogue,
          resolve,
          ahead_compiler_in(python),
          [&python] { return ask(python.warm_up) == "true"; },
          [&python] { return ask(python.forget_providers) == "true"; },
          [&python](const std::string& source) { return ask(python.describe_op, source.c_str()); }};
}

// Runs a spec in this process, and returns its results as JSON. If `op_source` is not empty, Python holds an
// op there, which the spec may name. Throws UsageError, or Interrupted if Python raises.
std::string run_in_interpreter(const std::string& spec, const std::string& op_source, bool timed,
                               const Callbacks& python) {
  const Options options = parse_spec(spec, "gpubench.run").shared;
  for (const char* name :
       {"devices", "output", "format", "json", "metrics", "dry-run", "python", "require-all", "timeout"}) {
    if (const Given* given = options.find(name)) given->fail("only the gpubench command has this option");
  }
  const WorkerParts parts = parts_in(python);
  if (!op_source.empty()) parts.catalogue->add(op_source);
  const Request request = read_request(options, *parts.catalogue);
  const DeviceId id = choose_devices(request.run).front();
  Plan plan = plan_run(request, *parts.catalogue, id.kind, true, find_provider);
  plan.settings.timed = timed;  // The checks stay those of a timed run.
  for (const std::string& text : plan.notices) notice(text);
  Results results = results_header(plan, request.run, {"gpubench.run", spec});
  const std::shared_ptr<Device> device = parts.open_device(id);
  results.device = device->info();

  CaseRunner runner(*device, plan.settings, {[&](const Activity& /*activity*/) { ask(python.poll); }});
  ProviderPool providers(parts.resolve_provider);
  for (const Job& job : plan.jobs) {
    std::vector<Row> rows = runner.run(*job.op, job.point, providers.of(job));
    mark_variants(job, rows);
    std::ranges::move(rows, std::back_inserter(results.rows));
  }
  if (only_op_errors(results)) throw UsageError(op_error_of(results).value_or(""));
  return to_json(results);
}

// The kernel of kernels/rows/rows.h for the RowFunctor in `source`. A `gpu` below 0 is the host.
const void* compile_rows(const std::string& source, int gpu) {
  if (gpu < 0) {
    const std::string text = kernels::with_headers(
        source + R"(using namespace gpubench::kernels; extern "C" [[gnu::visibility("default")]] void )" +
        "gpubench_rows(const RowArguments<RowFunctor>& arguments) { rows_on_host(arguments); }\n");
    const Compiled compiled = compile_cached(
        cached_file(text, ".cpp"), {"-std=c++20", "-ffp-contract=off", "-O2"}, {.id = {DeviceKind::host}});
    return SharedLibrary({compiled.library}).find<const void>("gpubench_rows");
  }
  const std::shared_ptr<void> selection = select_cuda_device(gpu);
#ifdef GPUBENCH_HAS_CUDA
  if (const void* kernel = kernels::compile_kernel(source, "row_kernel<RowFunctor>")) return kernel;
#endif
  throw MachineError(kernels::compile_error());
}

// The JSON that `work` returns, or the status and message of its exception.
Reply reply_to(const std::function<std::string()>& work) {
  thread_local std::string text;
  try {
    text = work();
    return {ReplyStatus::ok, text.c_str()};
  } catch (const Interrupted&) {
    return {ReplyStatus::interrupted, ""};
  } catch (const std::exception& error) {
    text = error.what();
    const bool bad_input = dynamic_cast<const UsageError*>(&error) != nullptr;
    return {bad_input ? ReplyStatus::bad_input : ReplyStatus::failed, text.c_str()};
  }
}

}  // namespace

// NOLINTBEGIN(clang-diagnostic-return-type-c-linkage): default values do not change how a Reply is returned.
#pragma GCC visibility push(default)
extern "C" {

// Serves a supervisor, and gives the worker's exit status.
Reply gpubench_serve(int socket, int activity, const Callbacks* python) {
  return reply_to([&] { return std::to_string(run_worker({socket, activity}, parts_in(*python))); });
}

Reply gpubench_run(const char* spec, const char* op_source, int timed, const Callbacks* python) {
  return reply_to([&] { return run_in_interpreter(spec, op_source, timed != 0, *python); });
}

// PyTorch's name for each dtype, the quantised formats, and the names that bind a provider's arguments.
Reply gpubench_tables() {
  return reply_to([] {
    JsonObject dtypes;
    for (const DTypeInfo& type : kDTypes) dtypes.append(std::string(type.name), std::string(type.torch_name));
    JsonObject formats;
    for (const kernels::FormatInfo& format : kernels::kFormats) {
      const DTypeInfo& code = info_of(format.code);
      const int largest =
          code.exponent_bits > 0 ? static_cast<int>(code.largest) : (1 << code.mantissa_bits) - 1;
      formats.append(std::string(format.name), JsonObject{{"code", format.code},
                                                          {"per_byte", code.lanes},
                                                          {"mantissa_bits", code.mantissa_bits},
                                                          {"largest", largest},
                                                          {"group", format.group}});
    }
    JsonObject names{{kOutputWords.meaning, kOutputWords.usual}};
    for (const ArgumentNames& row : kSynonyms) names.append(row.meaning, row.usual);
    for (const ArgumentNames& row : kSizeNames) names.append(row.meaning, row.usual);
    return JsonObject{{"dtypes", dtypes}, {"formats", formats}, {"argument_names", names}}.line();
  });
}

Reply gpubench_describe_op(const char* name) {
  return reply_to([&] { return to_json_line(parse_ops({{name}, "op"}, *make_catalogue()).front()->info()); });
}

// Gives the address of a row kernel, for gpubench_launch_rows().
Reply gpubench_compile_rows(const char* source, int gpu) {
  return reply_to(
      [&] { return std::to_string(reinterpret_cast<std::uintptr_t>(compile_rows(source, gpu))); });
}

// `arguments` is the kernel's RowArguments.
Reply gpubench_launch_rows(void* kernel, void* arguments, int gpu, [[maybe_unused]] int blocks,
                           [[maybe_unused]] int threads, [[maybe_unused]] void* stream) {
  return reply_to([&] {
    if (gpu < 0) {
      reinterpret_cast<void (*)(const void*)>(kernel)(arguments);
      return "null";
    }
    const std::shared_ptr<void> selection = select_cuda_device(gpu);
#ifdef GPUBENCH_HAS_CUDA
    const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), 0, static_cast<cudaStream_t>(stream)};
    if (const cudaError_t error = kernels::launch_function(config, kernel, &arguments);
        error != cudaSuccess) {
      cudaGetLastError();
      throw ProviderError(cudaGetErrorString(error));
    }
#endif
    return "null";
  });
}

Reply gpubench_register_torch_kernels() { return reply_to(torch::register_kernels); }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(clang-diagnostic-return-type-c-linkage)

}  // namespace gpubench

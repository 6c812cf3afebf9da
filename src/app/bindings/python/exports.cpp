// The C functions that the Python package calls. python/gpubench/_engine/abi.py is the other side.

#include <algorithm>
#include <map>

#include "app/bindings/torch/operators.h"
#include "app/setup.h"
#include "base/error.h"
#include "devices/devices.h"
#include "gpubench/quantization.h"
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

WorkerParts parts_in(const Callbacks& python) {
  const std::shared_ptr<Catalogue> catalogue = make_catalogue([&python](const std::string& source) {
    return user::make_op(source, ask(python.describe_op, source.c_str()), &python);
  });
  const auto resolve = [&python, catalogue](const ProviderSpec& spec) {
    if (const std::optional<std::string> extension = describe_extension(spec))
      return python_provider(python, "extension " + *extension, false);
    if (!needs_python(spec)) return native_provider(spec, *catalogue);
    return python_provider(python, spec.source, kind_of_source(spec.source).compiles_at_first_launch);
  };
  return {borrow_device,
          catalogue,
          resolve,
          [&python] { return ask(python.warm_up) == "true"; },
          [&python] { return ask(python.forget_providers) == "true"; },
          [&python](const std::string& source) { return ask(python.describe_op, source.c_str()); }};
}

// Runs a spec in this process, and returns its results as JSON. If `op_source` is not empty, Python holds an
// op there, which the spec may name. Throws UsageError, or Interrupted if Python raises.
std::string run_in_interpreter(const std::string& spec, const std::string& op_source,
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
  const Plan plan = plan_run(request, *parts.catalogue, id.kind, true, find_provider);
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

Reply gpubench_run(const char* spec, const char* op_source, const Callbacks* python) {
  return reply_to([&] { return run_in_interpreter(spec, op_source, *python); });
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

Reply gpubench_register_torch_kernels() { return reply_to(torch::register_kernels); }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(clang-diagnostic-return-type-c-linkage)

}  // namespace gpubench

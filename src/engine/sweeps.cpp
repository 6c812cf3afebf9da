// Sweeps whose providers may be Python's: as a worker, or in the caller's own process.

#include <algorithm>

#include "cli/setup.h"
#include "engine/engine.h"
#include "providers/plugin.h"
#include "providers/source.h"
#include "results/json.h"
#include "results/summary.h"
#include "run/case_runner.h"
#include "run/contenders.h"
#include "sweep/spec.h"

namespace gpubench {
namespace {

// A Python provider on one case.
class PythonCase {
 public:
  PythonCase(PythonHook hook, const std::string& source, const Case& problem, Device& device)
      : hook_(hook), device_(device), call_(problem, device.info().id) {
    static std::int64_t cases = 0;
    id_ = ++cases;
    const GpubenchResult prepared =
        hook_(Verb::prepare, id_, source.c_str(), &call_.with({}, device.stream()));
    require_ok(prepared);
    dependent_launch_ = prepared.message == std::string_view("dependent");
  }
  ~PythonCase() { hook_(Verb::release, id_, nullptr, nullptr); }
  PythonCase(const PythonCase&) = delete;
  PythonCase& operator=(const PythonCase&) = delete;

  bool dependent_launch() const { return dependent_launch_; }

  std::string ask(Verb verb, const Tensors& tensors = {}) {
    const GpubenchResult result = hook_(verb, id_, nullptr, &call_.with(tensors, device_.stream()));
    require_ok(result);
    return result.message != nullptr ? result.message : "";
  }

  // One "key=value" a line.
  Details details() {
    Details details;
    for (const std::string& line : split(ask(Verb::details), '\n'))
      details[line.substr(0, line.find('='))] = line.substr(line.find('=') + 1);
    return details;
  }

 private:
  PythonHook hook_;
  Device& device_;
  PluginCall call_;
  std::int64_t id_;
  bool dependent_launch_;
};

Provider resolve(PythonHook hook, const ProviderSpec& spec) {
  if (!needs_python(spec.source)) return native_provider(spec);
  return [hook, source = spec.source](const Case& problem, Device& device) -> Prepared {
    const auto python = std::make_shared<PythonCase>(hook, source, problem, device);
    return Launcher{
        .launch = [python](const Tensors& tensors, Stream) { python->ask(Verb::launch, tensors); },
        .dependent_launch = python->dependent_launch(),
        .compiles_at_first_launch = kind_of_source(source) == SourceKind::python_built_in,
        .details = [python] { return python->details(); },
        .bind = [python](const Tensors& tensors, Stream) { python->ask(Verb::bind, tensors); },
        .collect = [python](Stream) { python->ask(Verb::collect); }};
  };
}

std::string run_spec(const char* text, PythonHook hook) {
  Spec spec = parse_spec(text, "gpubench.run");
  for (const char* name :
       {"devices", "output", "format", "json", "metrics", "dry-run", "python", "require-all", "timeout"}) {
    if (const Given* given = spec.shared.find(name)) given->fail("only the gpubench command has this option");
  }
  const Request request = read_request(spec.shared);
  const DeviceId id = choose_devices(request.run).front();
  const Sweep sweep = plan_sweep(request, id.kind, true, find_provider);
  Results results = results_header(sweep, request.run, {"gpubench.run", text});
  Device& device = shared_device(id);
  results.device = device.info();
  CaseRunner runner(device, sweep.settings);
  Contenders contenders([hook](const ProviderSpec& provider) { return resolve(hook, provider); });
  for (const Job& job : sweep.jobs) {
    results.complete = hook(Verb::poll, 0, nullptr, nullptr).status == GPUBENCH_OK;
    if (!results.complete) break;
    std::vector<Row> rows = runner.run(job.problem, contenders.of(job));
    mark_variants(job, rows);
    std::ranges::move(rows, std::back_inserter(results.rows));
  }
  return to_json(results);
}

}  // namespace
}  // namespace gpubench

int gpubench_serve(int socket, int activity, gpubench::PythonHook hook) {
  using namespace gpubench;
  // The device outlives the worker, because PyTorch holds on to its stream until the process ends.
  const auto open = [](DeviceId id) { return std::shared_ptr<Device>(&shared_device(id), [](Device*) {}); };
  return run_worker({socket, activity},
                    {open, [hook](const ProviderSpec& spec) { return resolve(hook, spec); }});
}

GpubenchResult gpubench_run_spec(const char* spec, gpubench::PythonHook hook) {
  return gpubench::answer([&] { return gpubench::run_spec(spec, hook); });
}

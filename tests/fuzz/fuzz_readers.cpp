// A libFuzzer target that gives each input to every reader. Anything but a result or a UsageError is a
// finding.

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "ops/builtin.h"
#include "plan/plan.h"
#include "plan/spec.h"
#include "plan/values.h"
#include "report/report.h"
#include "results/json.h"
#include "results/merge.h"

namespace gpubench {
namespace {

void read_as_results(const std::string& text) {
  const Results results = parse_results(decode_text(text, "fuzz"), "fuzz");
  const Comparison comparison =
      compare_runs({results, results}, merge_parts({{"fuzz", results}}).results, {});
  for (const std::string& name : all_names<Format>()) {
    render(results, *from_name<Format>(name));
    render(comparison, results, results, *from_name<Format>(name), false);
  }
}

void plan_with(const Options& options) {
  static Catalogue catalogue(builtin_ops());
  plan_run(read_request(options, catalogue), catalogue, DeviceKind::host, true,
           [](const Given&, const std::string& source) { return ProviderSource{source}; });
}

void read_as_figures(const std::string& text) { parse_figures(decode_text(text, "fuzz"), "fuzz"); }

void read_as_spec(const std::string& text) {
  const Spec spec = parse_spec(decode_text(text, "fuzz"), "fuzz");
  plan_with(spec.sweeps.empty() ? spec.shared : spec.shared.overridden_by(spec.sweeps[0]));
}

// As a profiler's trace or as a CSV.
void read_as_trace(const std::string& text) {
  const Descriptor file(memfd_create("fuzz", MFD_CLOEXEC));
  write_all(file.get(), text);
  Options options;
  options.set("trace", {{"/proc/self/fd/" + std::to_string(file.get())}});
  options.set("trace-bins", {{"2"}});
  plan_with(options);
}

void read_as_sizes(const std::string& text) { parse_shapes({}, text); }

}  // namespace
}  // namespace gpubench

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gpubench;
  const std::string text(data, data + size);
  bool accepted = false;
  for (const auto read : {read_as_results, read_as_figures, read_as_spec, read_as_trace, read_as_sizes}) {
    try {
      read(text);
      accepted = true;
    } catch (const UsageError&) {
      continue;  // A refusal is a right answer.
    }
  }
  // A seed that every reader refuses would leave all the code behind the readers' checks unfuzzed.
  static const bool must_accept = std::getenv("GPUBENCH_FUZZ_MUST_ACCEPT") != nullptr;
  if (must_accept && !accepted) std::abort();
  return 0;
}

#include "selftest/gallery.h"

#include <algorithm>

#include "providers/source.h"
#include "run/supervisor.h"

namespace gpubench {

namespace {

void exhibit(const std::shared_ptr<Catalogue>& catalogue, const std::vector<PlantedFault>& faults,
             DeviceId device, const OpenDevice& open, const Settings& settings, GalleryResult& result) {
  std::vector<Job> jobs;
  jobs.reserve(faults.size());
  for (const PlantedFault& fault : faults)
    jobs.push_back({catalogue->find(fault.point.op),
                    fault.point,
                    {{fault.name, fault.name}, {"fused", "fused"}, {"naive", "naive"}}});
  const auto resolve = [&](const ProviderSpec& spec) {
    const auto fault = std::ranges::find(faults, spec.source, &PlantedFault::name);
    return fault != faults.end() ? fault->provider : native_provider(spec, *catalogue);
  };
  const auto finished = [&](std::size_t job, std::vector<Row> rows) {
    result.exhibits.push_back({rows[0], rows[0].status == faults[job].expected});
    result.built_in_rows.insert(result.built_in_rows.end(), rows.begin() + 1, rows.end());
  };
  supervise({jobs,
             {device},
             settings,
             forked_worker({open, catalogue, resolve}),
             [](const DeviceInfo&) {},
             finished,
             [] { return false; }});
}

}  // namespace

GalleryResult run_gallery(const std::shared_ptr<Catalogue>& catalogue, DeviceId device,
                          const OpenDevice& open, Settings settings) {
  settings.baseline = "fused";
  settings.timeout_s = 3;
  settings.budget_ms = 10;
  GalleryResult result;
  // Most must be caught by what every run does.
  for (const bool hard : {false, true}) {
    std::vector<PlantedFault> faults = planted_faults(*catalogue, open);
    std::erase_if(faults, [&](const PlantedFault& fault) { return fault.needs_hard_cases != hard; });
    settings.full_check = hard;
    exhibit(catalogue, faults, device, open, settings, result);
  }
  return result;
}

}  // namespace gpubench

#pragma once

// From options to the concrete parts of a run.

#include <memory>
#include <string>
#include <vector>

#include "results/result.h"
#include "run/worker.h"
#include "sweep/plan.h"

namespace gpubench {

// The built-in ops, and whatever `loader` reads.
std::shared_ptr<Catalogue> make_catalogue(Catalogue::Loader loader = {});

ProviderSource find_provider(const Given& given, const std::string& text);

// A fork, or the user's Python if an op or a provider needs it.
WorkerEntry choose_worker(const std::vector<Job>& jobs, const Options& run);

// All but the device and the rows.
Results results_header(const Plan& plan, const Options& run, const std::vector<std::string>& words);

}  // namespace gpubench

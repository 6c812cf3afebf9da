// Reads JSON sweep specs and presets, and combines them with the flags into a request.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/files.h"
#include "core/op.h"
#include "plan/options.h"

namespace gpubench {

struct Spec {
  std::string description;
  Options shared;
  std::vector<Options> sweeps;  // each is laid over `shared`; none means that `shared` is the one sweep
};

// Throws UsageError with the file, the line and the key. It passes over `other_key`, which is the caller's.
Spec parse_spec(std::string text, const std::string& source, const std::filesystem::path& folder = {},
                const std::string& other_key = "$schema");

// The files of bench_configs/.
const std::vector<EmbeddedFile>& presets();

// The flags laid over the config, laid over the preset.
struct Request {
  Options run;                  // what holds for the whole run
  std::vector<Options> sweeps;  // each has an `op` or a `trace`
  bool lenient = false;         // the user did not choose the ops one by one
  std::vector<std::string> notices;
};

// A `served` spec is laid over all three.
Request read_request(Options flags, const Catalogue& catalogue,
                     const std::optional<Spec>& served = std::nullopt);

}  // namespace gpubench

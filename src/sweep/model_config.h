#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/case.h"

namespace gpubench {

// The activation of a model's feed-forward layers, from its Hugging Face config.
struct ModelActivation {
  struct Width {
    std::int64_t size;
    std::string key;
    std::string other_activation;  // set if the layers of this width do not compute `op`
  };

  std::string op;         // empty if the config names no activation that gpubench has
  std::string op_source;  // the keys that decided it, or why none did
  std::vector<Width> widths;
  Params params;
  std::vector<std::string> assumptions;  // each reads on from "assumed"
};

// Throws UsageError, which names the keys that it looked for.
ModelActivation read_model_config(const std::filesystem::path& path);

}  // namespace gpubench

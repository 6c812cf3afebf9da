#pragma once

#include <string>
#include <vector>

#include "results/result.h"

namespace gpubench {

struct Part {
  std::string source;
  Results results;
};

struct Merged {
  Results results;
  std::vector<std::string> gaps;  // missing shards and incomplete parts; with any, the results are incomplete
};

// Throws UsageError if the parts overlap or were not measured alike.
Merged merge_parts(std::vector<Part> parts);

}  // namespace gpubench

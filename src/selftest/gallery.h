#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/catalogue.h"
#include "results/result.h"

namespace gpubench {

using OpenDevice = std::function<std::unique_ptr<Device>(DeviceId)>;

// A provider with a fault that the harness must catch, and the case on which it shows.
struct PlantedFault {
  std::string name;
  Case point;
  Status expected;
  Provider provider;
  bool needs_hard_cases = false;
};

// They work on any device. `open` gives one of them a second stream.
std::vector<PlantedFault> planted_faults(const Catalogue& catalogue, const OpenDevice& open);

struct GalleryResult {
  struct Exhibit {
    Row row;
    bool caught = false;
  };
  std::vector<Exhibit> exhibits;
  std::vector<Row> built_in_rows;  // on the same cases; all must be right
};

// Runs in workers, as a user's providers would, so this process must not have started CUDA.
GalleryResult run_gallery(const std::shared_ptr<Catalogue>& catalogue, DeviceId device,
                          const OpenDevice& open, Settings settings);

}  // namespace gpubench

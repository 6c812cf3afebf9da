#pragma once

#include "core/inspection.h"
#include "cuda/batches.h"

namespace gpubench {

// See Device::inspect().
Inspection inspect_launch(int device, const BatchResources& resources, const BatchSpec& spec,
                          bool with_counters);

}  // namespace gpubench

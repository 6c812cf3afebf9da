#pragma once

#include <string>

#include "core/device_info.h"
#include "ops/op.h"

namespace gpubench {

// The source of a plain plug-in for the op's forward pass: a .cu file, or a .cpp file for the host.
std::string starter_source(const Op& op, DeviceKind device);

}  // namespace gpubench

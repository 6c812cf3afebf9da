#include "engine/engine.h"

#include <map>

#include "cli/setup.h"
#include "core/error.h"

namespace gpubench {

GpubenchResult answer(const std::function<std::string()>& work) {
  thread_local std::string text;
  EngineStatus status = kEngineOk;
  try {
    text = work();
  } catch (const std::exception& error) {
    status = dynamic_cast<const UsageError*>(&error) != nullptr ? kEngineBadInput : kEngineFailed;
    text = error.what();
  }
  return {status, text.c_str()};
}

// Never closed: at exit CUDA may be gone before this library is.
Device& shared_device(DeviceId id) {
  static std::map<std::pair<DeviceKind, int>, Device*> devices;
  Device*& device = devices[{id.kind, id.index}];
  if (device == nullptr) device = open_device(id).release();
  return *device;
}

}  // namespace gpubench

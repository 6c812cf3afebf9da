// Loads and attaches CUPTI, and collects its activity records and modules.

#include "devices/cuda/cupti.h"

#include "base/error.h"

#if __has_include(<cupti.h>)

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "base/shared_library.h"
#include "kernels/jit/toolkit.h"

namespace gpubench {
namespace {

constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                               CUPTI_ACTIVITY_KIND_MEMSET};
constexpr std::size_t kBufferBytes = 1 << 20;

// CUPTI's callbacks may come from its own thread, and not all take a context.
struct Collected {
  std::mutex mutex;
  CUpti_SubscriberHandle subscriber = nullptr;
  std::vector<TraceRecord> records;
  std::map<std::uint32_t, std::string> cubins;  // by module
} collected;

template <class Container>
Container take(Container& container) {
  const std::scoped_lock lock(collected.mutex);
  return std::exchange(container, {});
}

// Newer versions of these records keep these fields where they are.
template <class Record>
void add_record(const CUpti_Activity* activity) {
  const auto* record = reinterpret_cast<const Record*>(activity);
  TraceRecord& added = collected.records.emplace_back(TraceRecord{record->start, record->end});
  if constexpr (std::is_same_v<Record, CUpti_ActivityKernel9>) {
    added.kernel = {.name = record->name != nullptr ? record->name : "",
                    .blocks = std::int64_t{record->gridX} * record->gridY * record->gridZ,
                    .threads = record->blockX * record->blockY * record->blockZ,
                    .registers = record->registersPerThread,
                    .shared_bytes = record->staticSharedMemory + record->dynamicSharedMemory};
  }
}

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::aligned_alloc(8, kBufferBytes));
  *bytes = kBufferBytes;
  *most_records = 0;
}

void CUPTIAPI read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t filled) {
  auto* next = GPUBENCH_CUPTI(cuptiActivityGetNextRecord);
  const std::scoped_lock lock(collected.mutex);
  for (CUpti_Activity* activity = nullptr; next(buffer, filled, &activity) == CUPTI_SUCCESS;) {
    if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) add_record<CUpti_ActivityKernel9>(activity);
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) add_record<CUpti_ActivityMemcpy5>(activity);
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) add_record<CUpti_ActivityMemset4>(activity);
  }
  std::free(buffer);
}

// CUPTI calls this with every launch, so it also shows the modules that were loaded before CUPTI was.
void CUPTIAPI note_module(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void* data) {
  if (domain != CUPTI_CB_DOMAIN_RESOURCE || id != CUPTI_CBID_RESOURCE_MODULE_PROFILED) return;
  const auto* module = static_cast<const CUpti_ModuleResourceData*>(
      static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
  const std::scoped_lock lock(collected.mutex);
  if (module != nullptr && module->pCubin != nullptr)
    collected.cubins.try_emplace(module->moduleId, module->pCubin, module->cubinSize);
}

void flush_records() {
  require_cupti(GPUBENCH_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
}

void detach_cupti(void* /*subscriber*/) {
  GPUBENCH_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  GPUBENCH_CUPTI(cuptiUnsubscribe)(collected.subscriber);
  GPUBENCH_CUPTI(cuptiFinalize)();
}

}  // namespace

void* cupti_function(const char* name) {
  static const SharedLibrary library(kernels::nvidia_library_paths("cupti"));
  if (!library.loaded())
    throw MachineError(
        "CUPTI is in no CUDA toolkit or Python package here; install PyTorch, which brings it");
  void* function = library.find<void>(name);
  if (function == nullptr) throw MachineError(fmt::format("this libcupti is too old to have {}", name));
  return function;
}

void require_cupti(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* name = "an unknown error";
  GPUBENCH_CUPTI(cuptiGetResultString)(result, &name);
  const bool taken = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  throw MachineError(fmt::format("CUPTI refused with {}{}", name, taken ? "; a profiler is attached" : ""));
}

std::shared_ptr<void> attach_cupti() {
  static std::weak_ptr<void> attached;
  if (std::shared_ptr<void> held = attached.lock()) return held;
  // Only one client can subscribe, so this comes first: another's CUPTI is not ours to detach.
  require_cupti(GPUBENCH_CUPTI(cuptiSubscribe)(&collected.subscriber, note_module, nullptr));
  std::shared_ptr<void> held(collected.subscriber, detach_cupti);
  require_cupti(GPUBENCH_CUPTI(cuptiActivityRegisterCallbacks)(lend_buffer, read_buffer));
  for (const CUpti_ActivityKind kind : kKinds) require_cupti(GPUBENCH_CUPTI(cuptiActivityEnable)(kind));
  attached = held;
  return held;
}

std::vector<TraceRecord> trace_with_cupti(const std::function<void()>& work) {
  flush_records();
  take(collected.records);
  work();
  flush_records();
  std::vector<TraceRecord> records = take(collected.records);
  std::ranges::sort(records, {}, &TraceRecord::start_ns);
  return records;
}

std::vector<std::string> cubins_launched_by(const std::function<void()>& work) {
  const auto listen = [](std::uint32_t wanted) {
    require_cupti(GPUBENCH_CUPTI(cuptiEnableCallback)(wanted, collected.subscriber, CUPTI_CB_DOMAIN_RESOURCE,
                                                      CUPTI_CBID_RESOURCE_MODULE_PROFILED));
  };
  take(collected.cubins);
  listen(1);
  work();
  listen(0);
  std::vector<std::string> cubins;
  for (auto& [module, cubin] : take(collected.cubins)) cubins.push_back(std::move(cubin));
  return cubins;
}

}  // namespace gpubench

#else

namespace gpubench {

std::shared_ptr<void> attach_cupti() {
  throw MachineError("this gpubench was built without the toolkit's cupti.h");
}
std::vector<TraceRecord> trace_with_cupti(const std::function<void()>& /*work*/) { return {}; }
std::vector<std::string> cubins_launched_by(const std::function<void()>& /*work*/) { return {}; }

}  // namespace gpubench

#endif

#include "cuda/cupti_trace.h"

#include "base/error.h"

#if __has_include(<cupti.h>)

#include <cupti.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/shared_library.h"

namespace gpubench {
namespace {

constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                               CUPTI_ACTIVITY_KIND_MEMSET};
constexpr std::size_t kBufferBytes = 1 << 20;

// CUPTI's callbacks take no context, and may come from its own thread.
class Cupti {
 public:
  static Cupti& instance() {
    static Cupti cupti;
    return cupti;
  }

  std::vector<Interval> trace(const std::function<void()>& work) {
    take();
    work();
    require(library_.find<decltype(cuptiActivityFlushAll)>("cuptiActivityFlushAll")(
        CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    return take();
  }

 private:
  Cupti()
      : library_(
            {fmt::format("libcupti.so.{}", CUDA_VERSION / 1000), GPUBENCH_CUPTI_LIBRARY, "libcupti.so"}) {
    if (!library_.loaded())
      throw MachineError("--timer cupti needs the toolkit's libcupti on LD_LIBRARY_PATH: " +
                         library_.error());
    require(library_.find<decltype(cuptiActivityRegisterCallbacks)>("cuptiActivityRegisterCallbacks")(
        lend_buffer, read_buffer));
    for (const CUpti_ActivityKind kind : kKinds)
      require(library_.find<decltype(cuptiActivityEnable)>("cuptiActivityEnable")(kind));
  }

  void require(CUptiResult result) const {
    if (result == CUPTI_SUCCESS) return;
    const char* name = "an unknown error";
    library_.find<decltype(cuptiGetResultString)>("cuptiGetResultString")(result, &name);
    throw MachineError(
        fmt::format("CUPTI refused to trace with {}; is a profiler attached? Use --timer graph", name));
  }

  std::vector<Interval> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(intervals_, {});
  }

  template <class Record>
  void add(const CUpti_Activity* activity) {
    const auto* record = reinterpret_cast<const Record*>(activity);
    const std::scoped_lock lock(mutex_);
    intervals_.push_back({record->start, record->end});
  }

  static void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
    *buffer = static_cast<std::uint8_t*>(std::aligned_alloc(8, kBufferBytes));
    *bytes = kBufferBytes;
    *most_records = 0;
  }

  // Newer versions of these records keep the times where they are.
  static void CUPTIAPI read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                                   std::size_t /*bytes*/, std::size_t filled) {
    Cupti& self = instance();
    auto* next = self.library_.find<decltype(cuptiActivityGetNextRecord)>("cuptiActivityGetNextRecord");
    for (CUpti_Activity* activity = nullptr; next(buffer, filled, &activity) == CUPTI_SUCCESS;) {
      if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) self.add<CUpti_ActivityKernel9>(activity);
      if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) self.add<CUpti_ActivityMemcpy5>(activity);
      if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) self.add<CUpti_ActivityMemset4>(activity);
    }
    std::free(buffer);
  }

  SharedLibrary library_;
  std::mutex mutex_;
  std::vector<Interval> intervals_;
};

}  // namespace

std::vector<Interval> trace_with_cupti(const std::function<void()>& work) {
  Cupti& cupti = Cupti::instance();
  cupti.trace([] {});  // drops the records of earlier work
  std::vector<Interval> intervals = cupti.trace(work);
  std::ranges::sort(intervals, {}, &Interval::start_ns);
  return intervals;
}

}  // namespace gpubench

#else

namespace gpubench {

std::vector<Interval> trace_with_cupti(const std::function<void()>& /*work*/) {
  throw MachineError(
      "--timer cupti is missing, because this gpubench was built without the toolkit's cupti.h");
}

}  // namespace gpubench

#endif

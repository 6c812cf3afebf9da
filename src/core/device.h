// The Device interface: memory, one stream, and batches of launches that can be timed.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/names.h"
#include "core/inspection.h"
#include "core/settings.h"
#include "core/tensor.h"

namespace gpubench {

enum class DeviceKind { cuda, host };
constexpr auto names_of(DeviceKind) { return name_list("cuda", "host"); }

struct DeviceId {
  DeviceKind kind = DeviceKind::host;
  int index = 0;
  bool operator==(const DeviceId&) const = default;
};

// What a device is. Text is empty and numbers are 0 where they do not apply or are not known.
struct DeviceInfo {
  DeviceId id;
  std::string name;
  std::string driver;
  std::string runtime;
  int compute_capability = 0;  // 90 for 9.0
  int sm_count = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  int sm_clock_mhz = 0;  // the highest that the card runs at
  int memory_clock_mhz = 0;
  double peak_gbps = 0;  // from the memory's clock and bus width
};

// How a card is running at one moment.
struct DeviceState {
  int sm_clock_mhz = 0;
  int memory_clock_mhz = 0;
  int temperature_c = 0;
  std::vector<std::string> throttle_reasons;
  int other_processes = 0;
};

// Device memory, aligned to at least 256 bytes. Even an empty one has an address.
using Buffer = std::shared_ptr<std::byte>;

// The addresses that are left unmapped after a fenced buffer.
constexpr std::int64_t kFenceBytes = std::int64_t{64} << 20;

// A cudaStream_t; null on the host.
using Stream = void*;

struct BatchSpec {
  std::function<void(int)> launch;  // enqueues the launch with this number
  int launches = 1;
  Timer timer = Timer::graph;
  CacheMode cache = CacheMode::cold;
  Traffic traffic;              // of one launch
  std::span<std::byte> memory;  // all that the launches touch
  int instances = 1;            // of its graph, used in rotation, since each has a small bias of its own
};

// No batch takes less, so that a ratio never divides by zero.
constexpr double kOneTickUs = 1e-3;

// A fixed series of launches that can be timed again and again.
class Batch {
 public:
  explicit Batch(int launches) : launches_(launches) {}
  virtual ~Batch() = default;

  int launches() const { return launches_; }

  // Puts the cache in its mode's state, runs the series, waits, and gives the mean time of a launch.
  virtual double time_us() = 0;

  // Runs the series this often, with nothing in between, and waits.
  virtual void repeat(int times) {
    for (int time = 0; time < times; ++time) time_us();
  }

  // What a reader of the times must know.
  virtual std::vector<std::string> warnings() const { return {}; }

  // A batch that has failed leaves the rounds, and its last time means nothing.
  virtual bool failed() const { return false; }

 private:
  int launches_;
};

// A way to launch the limit kernel (see Device::move_bytes). Which is quickest depends on the card, the size
// and the cache mode.
struct LimitVariant {
  bool half_vectors = false;    // of 8 bytes, not 16
  bool dependent = false;       // a programmatic dependent launch
  bool triggers_first = false;  // it lets the next kernel start before it waits for the previous one
};

// y = scale · x · weightsᵀ + bias, as in a linear layer. All have one dtype: bf16, fp16 or fp32.
struct Gemm {
  TensorView x;
  TensorView weights;
  TensorView y;
  float scale = 1;
  const void* bias = nullptr;
};

// Where kernels run. It knows no op. Work is ordered on one stream; the calls that return a value wait for
// that stream. Any call may throw DeviceLost.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual std::string identity() const { return "host"; }  // the same in every process, unlike its index
  virtual std::optional<DeviceState> state() = 0;
  // The process that judges users' ops is idle during timing, so state() does not count it as another.
  void share_with_judge() { has_judge_ = true; }
  virtual int sm_clock_mhz() = 0;  // cheap enough to poll; 0 where it is not known
  // What the card has used since its driver was loaded. Any thread may ask.
  virtual std::optional<double> energy_mj() { return std::nullopt; }
  virtual Stream stream() const = 0;
  // Makes stream() CUDA's default stream, which no graph can capture, or else the device's own again.
  virtual void use_default_stream(bool /*wanted*/) {}

  virtual std::int64_t free_bytes() = 0;
  virtual Buffer allocate(std::int64_t bytes) = 0;                   // throws OutOfMemory
  std::int64_t allocated_bytes() const { return allocated_bytes_; }  // by allocate(), freed or not
  // Mapped memory ends with its last byte, so it has only the alignment of `bytes`.
  virtual Buffer allocate_fenced(std::int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::int64_t bytes) = 0;  // either side may be host memory

  // Waits for every stream. Throws ProviderError if a launch was refused.
  virtual void synchronize() = 0;

  // Keeps the stream from starting anything until `enqueue` has returned, so that work which `enqueue` puts
  // on another stream runs too early.
  virtual void hold_stream(const std::function<void()>& enqueue) = 0;

  // Waits for the stream and then for all others, and says whether they were busy for much longer.
  virtual bool others_outlast_stream() { return false; }

  // Host memory that the device can write, through which a scan's totals come back; see check/scan.h.
  virtual std::span<std::byte> scan_totals() { return {}; }

  // An ordinary kernel that does nothing.
  virtual void launch_empty_kernel(std::int64_t /*blocks*/, int /*threads*/) {}

  // It serves --context mlp, which the host does not have. The noise is normal, and the tensor dense.
  virtual void fill_with_noise(const TensorView& /*tensor*/, std::uint64_t /*seed*/) {}

  // By cuBLAS, or on the host by a plain loop.
  virtual void multiply(const Gemm& /*product*/) {}

  // The limit kernel: moves this traffic through aligned, contiguous vectors and does no arithmetic.
  // Both sides must have room for their bytes rounded up to 16. With as many reads as writes, it copies.
  virtual void move_bytes(void* to, const void* from, Traffic traffic, LimitVariant variant) = 0;
  virtual std::vector<LimitVariant> limit_variants(bool /*dependent_launch*/) const { return {{}}; }

  // What its tensor cores reach on this type when they do nothing else; 0 if it has none.
  virtual double matrix_tflops(DType /*dtype*/) { return 0; }

  virtual std::unique_ptr<Batch> record(const BatchSpec& spec) = 0;

  // Runs the first launch a few times, and watches it. Later times are as they would have been.
  virtual Inspection inspect(const BatchSpec& /*spec*/, bool /*with_counters*/) {
    Inspection nothing;
    for (const EvidenceSource source :
         {EvidenceSource::graph, EvidenceSource::trace, EvidenceSource::code, EvidenceSource::counters})
      nothing.lacked[source] = "it needs a CUDA device";
    return nothing;
  }

  // These give the kernels that `launch` enqueues, in their order, or throw MachineError. A capture runs none
  // of them. A trace runs and times them, and needs a token of start_tracing(), which slows launches while it
  // lives.
  virtual std::vector<KernelRun> capture_kernels(const std::function<void()>& /*launch*/) { return {}; }
  virtual std::vector<KernelRun> trace_kernels(const std::function<void()>& /*launch*/) { return {}; }
  virtual std::shared_ptr<void> start_tracing() { return nullptr; }

  // Names the work done while the returned token lives, for a profiler.
  virtual std::shared_ptr<void> profiler_range(const std::string& /*name*/) { return nullptr; }

 protected:
  std::int64_t allocated_bytes_ = 0;
  bool has_judge_ = false;
};

}  // namespace gpubench

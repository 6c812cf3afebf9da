// The CPU as a Device, and the test for a driver that decides whether it is the default.

#include "devices/devices.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <fstream>
#include <new>
#include <numeric>

#include "base/error.h"
#include "kernels/math/vectors.h"

namespace gpubench {
namespace {

// What follows "key ... :" in a file such as /proc/meminfo.
std::string proc_field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::size_t value = line.find_first_not_of(" \t", line.find(':') + 1);
    if (line.starts_with(key) && value != std::string::npos) return line.substr(value);
  }
  return "";
}

// A container's limit can be far below the machine's free memory, and passing it kills the process.
std::int64_t container_room_bytes() {
  std::int64_t limit = 0;
  std::int64_t used = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  std::string key;
  std::ifstream("/sys/fs/cgroup/memory.stat") >> key >> used;  // the first line is anonymous memory
  return limit > 0 ? limit - used : INT64_MAX;
}

void flush_from_caches(std::span<std::byte> memory) {
  constexpr std::size_t kLine = 64;
  for (std::size_t at = 0; at < memory.size(); at += kLine) {
#if defined(__x86_64__)
    __builtin_ia32_clflush(&memory[at]);
#elif defined(__aarch64__)
    asm volatile("dc civac, %0" ::"r"(&memory[at]) : "memory");
#endif
  }
  __sync_synchronize();
}

template <class Number>
void multiply_as(const Gemm& product) {
  using Bits = typename Number::Bits;
  const auto& [x, weights, y, scale, bias] = product;
  for (std::int64_t row = 0; row < y.shape[0]; ++row) {
    for (std::int64_t column = 0; column < y.columns(); ++column) {
      const Bits* left = static_cast<const Bits*>(x.data) + row * x.row_stride();
      const Bits* right = static_cast<const Bits*>(weights.data) + column * weights.row_stride();
      const float sum =
          std::transform_reduce(left, left + x.columns(), right, 0.0F, std::plus(),
                                [](Bits a, Bits b) { return Number::decode(a) * Number::decode(b); });
      const float added = bias != nullptr ? Number::decode(static_cast<const Bits*>(bias)[column]) : 0;
      static_cast<Bits*>(y.data)[row * y.row_stride() + column] = Number::encode(scale * sum + added);
    }
  }
}

class ClockBatch : public Batch {
 public:
  explicit ClockBatch(BatchSpec spec) : Batch(spec.launches), spec_(std::move(spec)) {}

  double time_us() override {
    if (spec_.cache == CacheMode::cold) flush_from_caches(spec_.memory);
    const auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < spec_.launches; ++launch) spec_.launch(launch);
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    return std::max(elapsed.count(), kOneTickUs) / spec_.launches;
  }

 private:
  BatchSpec spec_;
};

class HostDevice : public Device {
 public:
  HostDevice() {
    const std::string model = proc_field("/proc/cpuinfo", "model name");
    info_.name = model.empty() ? "CPU" : model;
    info_.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  }

  const DeviceInfo& info() const override { return info_; }
  std::optional<DeviceState> state() override { return std::nullopt; }
  int sm_clock_mhz() override { return 0; }
  Stream stream() const override { return nullptr; }

  std::int64_t free_bytes() override {
    const std::string kibibytes = proc_field("/proc/meminfo", "MemAvailable");
    return std::min<std::int64_t>(kibibytes.empty() ? info_.memory_bytes : std::stoll(kibibytes) * 1024,
                                  container_room_bytes());
  }

  Buffer allocate(std::int64_t bytes) override {
    static constexpr std::align_val_t kAlignment{512};
    // Linux would grant a large request and kill the process later.
    const bool fits = bytes < (1 << 20) || bytes <= free_bytes();
    void* memory = fits ? operator new(bytes, kAlignment, std::nothrow) : nullptr;
    if (memory == nullptr) throw out_of_memory(bytes, free_bytes());
    allocated_bytes_ += bytes;
    return {static_cast<std::byte*>(memory), [](std::byte* held) { operator delete(held, kAlignment); }};
  }

  Buffer allocate_fenced(std::int64_t bytes) override {
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    const std::int64_t usable = kernels::divide_up(bytes + 1, page) * page;
    void* start = mmap(nullptr, usable + kFenceBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw out_of_memory(bytes, free_bytes());
    Buffer buffer(static_cast<std::byte*>(start) + usable - bytes,
                  [=](std::byte*) { munmap(start, usable + kFenceBytes); });
    if (mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) throw out_of_memory(bytes, free_bytes());
    return buffer;
  }

  void copy(void* to, const void* from, std::int64_t bytes) override { std::memcpy(to, from, bytes); }
  void synchronize() override {}
  void hold_stream(const std::function<void()>& enqueue) override { enqueue(); }

  void multiply(const Gemm& product) override {
    kernels::visit_float(product.x.dtype, [&]<class Number>(Number) { multiply_as<Number>(product); });
  }

  void move_bytes(void* to, const void* from, Traffic traffic, LimitVariant /*variant*/) override {
    const std::int64_t copied = std::min(traffic.read_bytes, traffic.write_bytes);
    std::memcpy(to, from, copied);
    std::uint64_t sum = 0;
    for (std::int64_t at = copied; at < traffic.read_bytes; at += 8)
      sum ^= kernels::load_piece<std::uint64_t>(static_cast<const char*>(from) + at);
    asm volatile("" ::"r"(sum));  // keeps the reads
    std::memset(static_cast<char*>(to) + copied, 0, traffic.write_bytes - copied);
  }

  std::unique_ptr<Batch> record(const BatchSpec& spec) override { return std::make_unique<ClockBatch>(spec); }

 private:
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> open_host_device() { return std::make_unique<HostDevice>(); }

// It looks for the operating system's side of the driver, since toolkit images carry libcuda stubs on
// machines with no GPU. The last path is WSL's.
bool nvidia_driver_present() {
  constexpr std::array kPaths = {"/dev/nvidiactl", "/proc/driver/nvidia/version",
                                 "/usr/lib/wsl/lib/libcuda.so.1"};
  return std::ranges::any_of(kPaths, [](const char* path) { return access(path, F_OK) == 0; });
}

}  // namespace gpubench

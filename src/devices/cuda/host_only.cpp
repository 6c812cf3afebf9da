// What the CUDA functions of devices.h do in a build without a toolkit.

#include "base/error.h"
#include "devices/devices.h"

namespace gpubench {
namespace {

[[noreturn]] void refuse() {
  throw MachineError(
      "this gpubench was built without a CUDA toolkit; install the wheel, rebuild with nvcc on PATH, or use "
      "--device host");
}

}  // namespace

std::string cuda_architectures() { return ""; }
int count_cuda_devices() { refuse(); }
DeviceInfo describe_cuda_device(int /*index*/) { refuse(); }
std::unique_ptr<Device> open_cuda_device(int /*index*/) { refuse(); }
std::shared_ptr<void> select_cuda_device(int /*index*/) { refuse(); }

}  // namespace gpubench

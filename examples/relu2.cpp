// A provider for the host, as a source file or as a library:
//   gpubench --op relu2 --dtype fp32 --device host --providers fused,examples/relu2.cpp
//   c++ -O3 -shared -fPIC -Iinclude examples/relu2.cpp -o relu2.so

#include <gpubench/plugin.h>

#include <cstring>

GpubenchResult gpubench_launch(const GpubenchCall* call) {
  const DLTensor& x = call->inputs[0];
  if (std::strcmp(call->op, "relu2") != 0 || call->input_count != 1 || x.dtype.bits != 32 ||
      x.device.device_type != kDLCPU) {
    return {GPUBENCH_DECLINED, "it is only the fp32 forward of relu2, on the host"};
  }
  auto* out = static_cast<float*>(call->outputs[0].data);
  for (int64_t row = 0; row < x.shape[0]; ++row) {
    const float* in = static_cast<const float*>(x.data) + row * x.strides[0];
    for (int64_t column = 0; column < x.shape[1]; ++column)
      *out++ = in[column] < 0 ? 0 : in[column] * in[column];
  }
  return {GPUBENCH_OK, nullptr};
}

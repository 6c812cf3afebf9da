#pragma once

namespace gpubench::kernels {

// An op's parameters, in the order in which `gpubench list ops` shows them.
// fatrelu_and_mul: {threshold}. swigluoai_and_mul: {alpha, limit}. The other ops ignore them.
struct Parameters {
  float first = 0;
  float second = 0;
};

}  // namespace gpubench::kernels

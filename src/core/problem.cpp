#include "core/problem.h"

#include <algorithm>

namespace gpubench {

bool Problem::works_in_place() const {
  return std::ranges::count(inputs, Role::in_place, &TensorSpec::role) > 0;
}

Traffic traffic_of_tensors(const Problem& problem) {
  Traffic traffic;
  for (const std::vector<TensorSpec>* side : {&problem.inputs, &problem.outputs}) {
    for (const TensorSpec& tensor : as_provided(*side)) {
      const std::int64_t bytes = tensor.elements() * size_of(tensor.dtype);
      traffic.read_bytes += tensor.role != Role::output ? bytes : 0;
      traffic.write_bytes += tensor.role != Role::input ? bytes : 0;
    }
  }
  return traffic;
}

}  // namespace gpubench

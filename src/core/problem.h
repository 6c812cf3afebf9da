#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/case.h"

namespace gpubench {

// A case with all that its op says of it. It is plain data, so nothing that holds one needs the catalogue.
struct Problem : Case {
  std::string id;
  std::string family;     // the folder of src/ops that its op comes from
  std::string op_digest;  // of a user's definition; empty for a built-in op
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  Traffic traffic;
  std::int64_t flops = 0;                    // of its matrix products, which tensor cores could do
  std::optional<std::int64_t> total_length;  // of a ragged batch

  bool works_in_place() const;
};

// Counts each of the problem's tensors once.
Traffic traffic_of_tensors(const Problem& problem);

}  // namespace gpubench

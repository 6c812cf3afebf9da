// Users' ops. python/gpubench/_user_op runs their code and grades against it.

#pragma once

#include <memory>
#include <string>

#include "core/op.h"
#include "gpubench/activation.h"
#include "providers/python/callbacks.h"
#include "results/json.h"

namespace gpubench::user {

// `description` is what Python says of the op at `source`. Without `interpreter`, the op can be planned and
// not run. It has a starter only if the description has an example of its tensors.
std::shared_ptr<const Op> make_op(const std::string& source, const std::string& description,
                                  const Callbacks* interpreter);

// The op of a file that defines `activation`. `info` has what every user's op has.
std::shared_ptr<const Op> make_formula_op(OpInfo info, const JsonValue& description,
                                          const Callbacks* interpreter);

// Gives a functor's source its value of Activation, for a GPU and for the host.
kernels::Activation added_formula(const std::string& functor, bool gated);

// A CUDA file with the kernel of one case. `twin` is the same case of a built-in op.
std::string standalone_kernel(const OpInfo& op, const Case& point, const Case& twin,
                              const std::string& functor);

// The same for an op that works row by row. `traced` is what describe_row_kernel() gives in Python.
std::string standalone_row_kernel(const OpInfo& op, const Case& point, const JsonValue& traced);

// The nearest name that C++ takes.
std::string identifier(std::string name);

std::string starter_for(const OpInfo& op, const Problem& example, DeviceKind device);

// What `gpubench new op` prints.
std::string example_op();

}  // namespace gpubench::user

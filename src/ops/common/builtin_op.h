#pragma once

#include <map>
#include <string>

#include "core/op.h"

namespace gpubench {

#ifdef GPUBENCH_HAS_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

// The shape that `hard` inputs need, for each gate to meet each value of the other operand.
constexpr std::int64_t kHardColumns = 65536;
constexpr std::int64_t kHardRows = 16;

// An op that brings its own providers.
class BuiltinOp : public Op {
 public:
  using Providers = std::map<std::string, Provider>;

  // `fused` serves as `fused_pdl` too.
  BuiltinOp(OpInfo info, Launcher (*fused)(const Problem&, const Device&, bool dependent), Providers others);

  Prepared prepare(const std::string& provider, const Problem& problem, Device& device) const override;

 private:
  Providers providers_;
};

// These have the case's offset, and an input its padding.
TensorSpec input_spec(const Case& point, std::string name, DType dtype, Shape shape, bool padded = true);
TensorSpec output_spec(const Case& point, std::string name, DType dtype, Shape shape);

// A case like this one, with these values at aligned addresses.
Case reshaped(Case point, Shape shape, InputValues values = {});

}  // namespace gpubench

#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/case.h"
#include "core/contents.h"
#include "core/tensor.h"

namespace gpubench {

struct ParamInfo {
  std::string name;
  ParamValue default_value;
  std::vector<std::string> choices;  // of a parameter whose values are words
  double minimum = -std::numeric_limits<float>::max();
  double maximum = std::numeric_limits<float>::max();
  bool whole = false;
};

// What a user may ask of an op.
struct OpInfo {
  std::string name;
  std::vector<std::string> aliases;
  std::string summary;
  std::vector<DType> dtypes;  // the first is the default
  std::vector<Mode> modes;
  std::vector<Layout> layouts;          // only `packed` for an op with no choice
  std::vector<std::string> dimensions;  // of its shape: {"rows", "d"} or {"n"}
  std::vector<Shape> default_sizes;     // as entries of --sizes: a width, or a whole shape
  std::vector<Shape> host_sizes;        // the host's, where those are too large for it
  Shape largest_shape;                  // empty if only the count of elements is limited
  std::vector<ParamInfo> params;
  bool gated = false;  // its packed input is twice as wide as its output
};

// Some columns of a tensor, which a provider gets as a tensor of their own.
struct Slice {
  std::string name;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;
};

struct TensorSpec {
  std::string name;
  DType dtype = DType::bf16;
  Shape shape;
  Role role = Role::output;
  std::int64_t row_pad = 0;
  std::vector<Slice> slices;         // if there are any, providers get them in its place
  std::vector<std::int64_t> values;  // of Role::listed
};

// The tensors that a provider gets.
std::vector<TensorSpec> as_provided(const std::vector<TensorSpec>& tensors);

struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

// No case may have more elements in its shape, padding included, so that byte counts fit 64 bits.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

class Op {
 public:
  explicit Op(OpInfo info) : info_(std::move(info)) {}
  virtual ~Op() = default;

  const OpInfo& info() const { return info_; }
  Params default_params() const;

  virtual Signature signature(const Case& problem) const = 0;
  virtual Traffic traffic(const Case& problem) const;

  // Those of its matrix products, which tensor cores could do.
  virtual std::int64_t flops(const Case& /*problem*/) const { return 0; }

  // The rows of all sequences together, for an op whose shape does not say.
  virtual std::optional<std::int64_t> total_length(const Case& /*problem*/) const { return std::nullopt; }

  // Small cases that are like this one but hard to get right: awkward values, widths and addresses.
  virtual std::vector<Case> hard_cases(const Case& problem) const = 0;

 private:
  OpInfo info_;
};

}  // namespace gpubench

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

#include "core/tensor.h"

namespace gpubench {

enum class Mode { fwd, bwd, fwd_bwd };
constexpr auto names_of(Mode) { return name_list("fwd", "bwd", "fwd_bwd"); }

// Whether a gated op's two operands are one [rows, 2d] tensor or two [rows, d] tensors.
enum class Layout { packed, split };
constexpr auto names_of(Layout) { return name_list("packed", "split"); }

// `hard` holds every awkward value, NaN included. `wide` holds the finite range that real activations reach.
enum class Distribution { normal, zeros, hard, wide };
constexpr auto names_of(Distribution) { return name_list("normal", "zeros", "hard", "wide"); }

// What a built-in op's inputs are filled with.
struct InputValues {
  Distribution distribution = Distribution::normal;
  double scale = 1;  // the standard deviation of `normal`
  bool operator==(const InputValues&) const = default;
};

using ParamValue = std::variant<double, std::int64_t, bool, std::string>;
using Params = std::map<std::string, ParamValue>;

// One point of a sweep, as the user asked for it.
struct Case {
  std::string op;
  Mode mode = Mode::fwd;
  DType dtype = DType::bf16;
  Shape shape;
  Layout layout = Layout::packed;
  std::int64_t row_pad = 0;  // spare elements after each input row
  std::int64_t offset = 0;   // elements between an aligned address and each tensor
  Params params;             // every parameter of the op, defaults included
  InputValues values;
  std::int64_t calls = 0;  // how often a trace ran it; 0 if it comes from no trace
  bool operator==(const Case&) const = default;

  template <class Value>
  const Value& param(const std::string& name) const {
    return std::get<Value>(params.at(name));
  }
};

std::string to_text(const ParamValue& value);    // "0.5", "true", "block"
std::string to_text(const InputValues& values);  // "normal", "normal:0.01", "zeros"

}  // namespace gpubench

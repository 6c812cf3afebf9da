#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/names.h"
#include "gpubench/dtype.h"

namespace gpubench {

constexpr auto names_of(DType) { return name_list("bf16", "fp16", "fp32", "int32", "int64", "fp8_e4m3"); }

enum class Mode { fwd, bwd, fwd_bwd };
constexpr auto names_of(Mode) { return name_list("fwd", "bwd", "fwd_bwd"); }

// Whether a gated op's two operands are one [rows, 2d] tensor or two [rows, d] tensors.
enum class Layout { packed, split };
constexpr auto names_of(Layout) { return name_list("packed", "split"); }

// `hard` is every 16-bit value as the gate, crossed with the awkward values of the other operands.
enum class Distribution { normal, zeros, hard };
constexpr auto names_of(Distribution) { return name_list("normal", "zeros", "hard"); }

constexpr std::int64_t kHardColumns = 65536;  // the gates
constexpr std::int64_t kHardRows = 16;        // the values of the other operand

struct Inputs {
  Distribution distribution = Distribution::normal;
  double scale = 1;  // the standard deviation of `normal`
  bool operator==(const Inputs&) const = default;
};

using Shape = std::vector<std::int64_t>;
using ParamValue = std::variant<double, std::string>;
using Params = std::map<std::string, ParamValue>;

// One problem, which every provider solves on the same buffers.
struct Case {
  std::string op;
  Mode mode = Mode::fwd;
  DType dtype = DType::bf16;
  Shape shape;
  Layout layout = Layout::packed;
  std::int64_t row_pad = 0;  // spare elements after each input row
  std::int64_t offset = 0;   // elements between an aligned address and each tensor
  Params params;             // every parameter of the op, defaults included
  Inputs inputs;
  bool operator==(const Case&) const = default;
};

std::string to_text(const Shape& shape);       // "4096x8192"
std::string to_text(const ParamValue& value);  // "0.5", "block"
std::string to_text(const Inputs& inputs);     // "normal", "normal:0.01", "zeros"

// Decimal units, as the bandwidths use: "512 B", "1.5 MB", "12.9 GB".
std::string bytes_to_text(double bytes);

}  // namespace gpubench

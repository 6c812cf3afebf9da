#pragma once

// What the oracles of activations share, whatever their output: the values of the operands and of the
// routing.

#include <utility>

#include "ops/activation/judge.h"
#include "ops/activation/routing.h"

namespace gpubench::activation {

// Any bits in the dead rows, and a NaN in one element of four.
struct LiveValues {
  FloatValues values;
  const std::uint8_t* is_live;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    if (is_live == nullptr || is_live[at.row] != 0) return values(at);
    return at.random % 4 == 0 ? ~std::uint64_t{0} : at.random >> 2;
  }
};

// From 1/64 to 1, as a router's probabilities are.
struct WeightValues {
  const std::uint8_t* is_live;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const {
    if (is_live != nullptr && is_live[at.index()] == 0) return ~std::uint64_t{0};
    return (std::uint64_t{121} << 23) + at.random % (6U << 23);
  }
};

struct CountValues {
  const std::int32_t* counts;

  GPUBENCH_INLINE std::uint64_t operator()(InputPlace at) const { return counts[at.index()]; }
};

class OperandsOracle : public ScanOracle {
 public:
  OperandsOracle(Problem point, Device& on, const Settings& settings)
      : ScanOracle(std::move(point), on, settings, {Distribution::wide},
                   "tiny values, outliers and the negative tail"),
        rows_(problem()) {
    if (rows_.experts == 0) return;
    counts_ = on.allocate(rows_.experts * size_of(DType::int32));
    is_live_ = on.allocate(rows_.stored);
    deal();
  }

  bool choose_inputs(const std::string& name) override {
    ScanOracle::choose_inputs(name);
    if (rows_.experts > 0) deal();
    return true;
  }

  // With experts, the counts say which rows there are.
  std::optional<RowAxes> row_axes() override {
    return rows_.experts == 0 ? std::optional(first_axes()) : std::nullopt;
  }

 protected:
  std::int64_t scan_input(std::size_t input, const InputPass& pass) override {
    const std::string& name = problem().inputs[input].name;
    if (name == "weight") return scan_values(pass, WeightValues{is_live()});
    if (name == "counts")
      return scan_values(pass, CountValues{reinterpret_cast<std::int32_t*>(counts_.get())});
    const Operand operand =
        name == "dy" ? Operand::gradient : operand_of(problem(), form_of(problem()), input);
    return scan_values(pass, LiveValues{{problem().dtype, values(), operand}, is_live()});
  }

  // For the tensors of the first slot.
  Reference reference(const Tensors& tensors) const {
    Reference formula{.op = activation_of(problem()),
                      .operands = operands_of(problem(), form_of(problem()), tensors),
                      .p = parameters_of(problem()),
                      .format = format_of(problem().dtype),
                      .is_live = is_live()};
    kernels::visit_op(formula.op, [&]<class Kernel>(Kernel) {
      formula.compares = Kernel::kCompares;
      formula.conditioning = Kernel::conditioning(formula.p);
    });
    return formula;
  }

  const RoutedRows& rows() const { return rows_; }

 private:
  const std::uint8_t* is_live() const { return reinterpret_cast<const std::uint8_t*>(is_live_.get()); }

  void deal() {
    const Dealing dealing = deal_rows(rows_, input_set());
    device().copy(counts_.get(), dealing.counts.data(), rows_.experts * size_of(DType::int32));
    device().copy(is_live_.get(), dealing.is_live.data(), rows_.stored);
    device().synchronize();
  }

  RoutedRows rows_;
  Buffer counts_;
  Buffer is_live_;
};

}  // namespace gpubench::activation

// The oracle of the linear ops. It computes the products in fp64, and has the activation's oracle grade the
// output as if they were its inputs.

#include "ops/activation/oracle.h"
#include "ops/linear/family.h"
#include "ops/quantize/family.h"

namespace gpubench::linear {
namespace {

// One index is a square of sums in one slot, since a load and its conversion cost more than a multiply-add.
struct ProductScan {
  using Total = NoTotal;
  static constexpr int kSide = 8;

  Matrix x, weights, bias, sums;
  std::int64_t rows, columns, hidden;
  std::int64_t input_slot_bytes, sums_slot_bytes;

  GPUBENCH_INLINE std::int64_t squares() const { return kernels::divide_up(rows, kSide) * (columns / kSide); }

  static GPUBENCH_INLINE kernels::Vector load_eight(const char* from) {
    if (kernels::misalignment<16>(from) == 0) return kernels::load_aligned<16>(from);
    kernels::Vector v{};
    kernels::static_for<8>([&](auto i) {
      v.word[i / 2] |= std::uint32_t{kernels::load_piece<std::uint16_t>(from + 2 * i)} << i % 2 * 16;
    });
    return v;
  }

  // Takes the first of the eight numbers, and moves the others up.
  GPUBENCH_INLINE double next(kernels::Vector& v) const {
    const auto bits = static_cast<std::uint16_t>(v.word[0]);
    kernels::static_for<4>(
        [&](auto i) { v.word[i] = kernels::straddling_word(v.word[i], v.word[(i + 1) % 4], 16); });
    return x.dtype == DType::bf16 ? kernels::Bf16::decode(bits) : kernels::Fp16::decode(bits);
  }

  GPUBENCH_INLINE void operator()(std::int64_t index, Total& /*total*/) const {
    const std::int64_t slot = index / squares();
    const std::int64_t in = slot * input_slot_bytes;
    const std::int64_t row = index % squares() / (columns / kSide) * kSide;
    const std::int64_t column = index % (columns / kSide) * kSide;
    double square[kSide][kSide] = {};
    for (std::int64_t k = 0; k < hidden; k += 8) {
      kernels::Vector of_x[kSide];
      kernels::Vector of_weights[kSide];
      kernels::static_for<kSide>([&](auto i) {
        of_x[i] = load_eight(x.at(earlier(row + i, rows - 1), k) + in);
        of_weights[i] = load_eight(weights.at(column + i, k) + in);
      });
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int step = 0; step < 8; ++step) {
        double weight[kSide];
        kernels::static_for<kSide>([&](auto j) { weight[j] = next(of_weights[j]); });
        kernels::static_for<kSide>([&](auto i) {
          const double value = next(of_x[i]);
          kernels::static_for<kSide>([&](auto j) { square[i][j] += value * weight[j]; });
        });
      }
    }
    kernels::static_for<kSide>([&](auto j) {
      const double start = bias.data != nullptr ? bias.value(0, column + j, in) : 0;
      kernels::static_for<kSide>([&](auto i) {
        char* to = sums.at(row + i, column + j) + slot * sums_slot_bytes;
        if (row + i < rows) *reinterpret_cast<float*>(to) = static_cast<float>(start + square[i][j]);
      });
    });
  }
};

class LinearOracle : public ScanOracle, public activation::GradedByFormula {
 public:
  LinearOracle(Problem point, Device& on, const Settings& settings)
      : ScanOracle(std::move(point), on, settings, {Distribution::normal, 4}, "large values"),
        activation_((is_quantized(problem()) ? quantize::make_oracle : activation::make_oracle)(
            Problem{activation_case(problem())}, on, settings)) {}

  void grade_by(activation::TruthSource source) override { activation().grade_by(std::move(source)); }

  bool choose_inputs(const std::string& name) override {
    return ScanOracle::choose_inputs(name) && activation_->choose_inputs(name);
  }

  std::optional<Accuracy> grade(const Slots& slots) override {
    const std::vector<TensorView>& inputs = slots.first.inputs;
    const std::size_t matrices = matrices_of(problem());
    const TensorLayout layout = row_major(DType::fp32, {problem().shape[0], inputs[1].shape[0]});
    const std::int64_t bytes = layout.elements() * size_of(DType::fp32);
    Slots of_sums = slots;
    of_sums.first.inputs.clear();
    of_sums.input_stride_bytes = static_cast<std::int64_t>(matrices) * bytes;
    const Buffer sums = device().allocate(slots.count * of_sums.input_stride_bytes);
    for (std::size_t i = 0; i < matrices; ++i) {
      of_sums.first.inputs.push_back({layout, sums.get() + i * bytes});
      const ProductScan scan{matrix_of(inputs[0]),
                             matrix_of(inputs[1 + i]),
                             has_bias(problem()) ? matrix_of(inputs[1 + matrices + i]) : Matrix{},
                             matrix_of(of_sums.first.inputs[i]),
                             layout.shape[0],
                             layout.shape[1],
                             hidden_of(problem()),
                             slots.input_stride_bytes,
                             of_sums.input_stride_bytes};
      enqueue_scan(device(), slots.count * scan.squares(), scan);
    }
    // Tensor cores truncate each addition, so the error in fp32 grows with the count of terms.
    const NumberFormat format = format_of(problem().dtype);
    const double in_fp32 = kFp32Epsilon * (static_cast<double>(hidden_of(problem())) / 2 + 64);
    const bool exact = values().distribution == Distribution::zeros;
    activation().allow(
        {exact ? 0 : std::max(values().scale, format.smallest_normal), {in_fp32, in_fp32 + format.spacing}});
    return activation_->grade(of_sums);
  }

  std::optional<RowAxes> row_axes() override {
    std::optional<RowAxes> axes = activation_->row_axes() ? std::optional(first_axes()) : std::nullopt;
    if (axes) std::fill(axes->inputs.begin() + 1, axes->inputs.end(), std::nullopt);
    return axes;
  }

 private:
  activation::OperandsOracle& activation() const {
    return dynamic_cast<activation::OperandsOracle&>(*activation_);
  }

  // The weights are scaled as a model's are, so that gate and up vary as much as x does.
  std::int64_t scan_input(std::size_t input, const InputPass& pass) override {
    InputValues own = values();
    if (input > 0 && input <= matrices_of(problem()))
      own.scale = 1 / std::sqrt(static_cast<double>(hidden_of(problem())));
    return scan_values(pass, FloatValues{problem().dtype, own, Operand::gate});
  }

  std::unique_ptr<Oracle> activation_;
};

}  // namespace

std::unique_ptr<Oracle> make_oracle(Problem problem, Device& device, const Settings& settings) {
  return std::make_unique<LinearOracle>(std::move(problem), device, settings);
}

}  // namespace gpubench::linear

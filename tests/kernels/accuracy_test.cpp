#include <cmath>
#include <functional>
#include <map>

#include "kernels/math/numbers.h"
#include "kernels/op_list.h"
#include "ops/activation/family.h"
#include "ops/common/builtin_op.h"
#include "support/devices.h"
#include "support/random_choices.h"

namespace gpubench {
namespace {

using Accuracies = OnEachDevice;
GPUBENCH_ON_EACH_DEVICE(Accuracies);
using AccuracySweeps = OnEachDevice;
GPUBENCH_IN_SHARDS(AccuracySweeps, 6);

// Written apart from the checker's reference, so that each confirms the other.
const std::map<std::string, std::function<long double(long double)>>& formulas() {
  const auto swish = [](long double k) { return [k](long double x) { return x / (1 + std::exp(-k * x)); }; };
  const auto gelu = [](long double x) { return x * std::erfc(-x / std::sqrt(2.0L)) / 2; };
  const auto gelu_tanh = [](long double x) {
    return x / (1 + std::exp(-std::sqrt(8 / M_PIl) * (x + 0.044715L * x * x * x)));
  };
  static const std::map<std::string, std::function<long double(long double)>> all = {
      {"silu_and_mul", swish(1)},
      {"mul_and_silu", swish(1)},
      {"silu", swish(1)},
      {"quick_gelu", swish(1.702L)},
      {"gelu_and_mul", gelu},
      {"gelu", gelu},
      {"gelu_tanh_and_mul", gelu_tanh},
      {"gelu_new", gelu_tanh},
      {"gelu_fast", gelu_tanh},
      {"fatrelu_and_mul", [](long double x) { return x <= 0 ? 0 : x; }},
      {"relu2", [](long double x) { return x < 0 ? 0 : x * x; }},
      {"relu2_and_mul", [](long double x) { return x < 0 ? 0 : x * x; }},
      {"relu", [](long double x) { return x < 0 ? 0 : x; }},
      {"xielu",
       [](long double x) {
         return x / 2 + 0.8F * (x > 0 ? x * x : std::expm1(std::min<long double>(x, -1e-6F)) - x);
       }},
      {"situ_and_mul",
       [](long double x) { return 4 * std::tanh(x / 4) / (1 + std::exp(-x)) * 25 * std::tanh(0.04L); }},
      {"silu_and_mul_clamp", [swish](long double x) { return swish(1)(x > 10 ? 10 : x); }},
      {"swiglustep_and_mul", [swish](long double x) { return std::min(swish(1)(x), 7.0L); }},
      {"swigluoai_and_mul", [swish](long double x) { return 2 * swish(1.702L)(x > 7 ? 7 : x); }}};
  return all;
}

template <class Number>
void expect_every_gate_within_one_ulp(Device& device, const std::string& op, int fraction_bits,
                                      int least_exponent) {
  constexpr std::int64_t kGates = 65536;
  std::vector<std::uint16_t> bits(3 * kGates, Number::encode(1));
  for (int gate = 0; gate < kGates; ++gate) bits[gate] = gate;
  const Buffer memory = device.allocate(6 * kGates);
  auto* gates = reinterpret_cast<std::uint16_t*>(memory.get());
  device.copy(gates, bits.data(), 6 * kGates);
  const Case problem = make_case(op, {1, kGates});
  const kernels::Input up = activation::form_of(problem) != kernels::Form::unary
                                ? kernels::Input{gates + kGates}
                                : kernels::Input{};
  require(kernel_library(device.info().id.kind)
              .forward(activation::activation_of(problem), activation::parameters_of(problem),
                       {Number::kDType, 1, kGates}, {{gates}, up}, {gates + 2 * kGates},
                       {static_cast<CUstream_st*>(device.stream())}));
  device.copy(bits.data(), gates, 6 * kGates);
  for (int gate = 0; gate < kGates; ++gate) {
    const long double x = Number::decode(gate);
    const long double expected = formulas().at(op)(x);
    const long double got = Number::decode(bits[2 * kGates + gate]);
    if (std::isnan(x)) {
      ASSERT_TRUE(std::isnan(got)) << op;
    } else if (std::isinf(Number::decode(Number::encode(static_cast<float>(expected))))) {
      ASSERT_TRUE(std::isinf(got)) << op << " at " << x;
    } else if (std::isfinite(x)) {
      const long double ulp =
          std::ldexp(1.0L, std::max(std::ilogb(expected), least_exponent) - fraction_bits);
      ASSERT_LE(std::abs(got - expected), std::max(0.6L * ulp, 1e-30L)) << op << " at " << x;
    }
  }
}

TEST_P(Accuracies, Every16BitGateMatchesAHostReference) {
  for (const std::string_view name : kernels::kActivationNames) {
    const std::string op(name);
    expect_every_gate_within_one_ulp<kernels::Bf16>(device(), op, 7, -126);
    expect_every_gate_within_one_ulp<kernels::Fp16>(device(), op, 10, -14);
  }
}

// They hold the field's faults: odd widths, padded rows, offset pointers, huge gates, x = 256 in backward,
// the negative tail, and all-zero groups.
TEST_P(AccuracySweeps, EveryOpPassesItsHardCases) {
  std::size_t quantised = 0;
  std::size_t passes = 0;
  for (const auto& op : catalogue()->named()) {
    const OpInfo& info = op->info();
    if (info.dimensions.size() > 2 || info.takes_hidden()) continue;  // These have tests of their own.
    // A third still has every formula and every format. On a GPU, SiLU has kernels of its own.
    if (info.family == "quantize" && quantised++ % 3 != 0 &&
        !(on_gpu() && info.name.starts_with("silu_and_mul_")))
      continue;
    if (!takes_next_case()) continue;
    for (const Mode mode : info.modes) {
      if (mode == Mode::fwd_bwd) continue;
      // The host's fp64 reference is slow, so there the passes take the dtypes in rotation.
      const std::vector<DType> dtypes =
          on_gpu() ? info.dtypes : std::vector{info.dtypes[passes++ % info.dtypes.size()]};
      for (const DType dtype : dtypes) {
        const Case like = make_case(info.name, info.default_sizes[0], dtype, mode);
        expect_right(run(op->hard_cases(like)[1], builtins(like), {.timed = false, .full_check = true}));
      }
    }
  }
}

TEST_P(Accuracies, Fp8PassesItsHardCasesInEveryScaleMode) {
  for (const char* scale : {"static", "token"}) {
    Case problem = make_case("silu_and_mul_fp8", {3, 100}, DType::fp16);
    problem.params["scale"] = scale;
    expect_right(run(problem, builtins(), {.timed = false, .full_check = true}));
  }
}

TEST_P(Accuracies, RoutedOpsPassTheirHardCases) {
  Case masked = make_case("swigluoai_and_mul", {3, 100}, DType::fp16, Mode::fwd_bwd);
  masked.params.insert({{"experts", std::int64_t{2}}, {"weight", "row"}});
  Case prefix = make_case("gelu_and_mul_mxfp8", {3, 100});
  prefix.params.insert(
      {{"experts", std::int64_t{2}}, {"rows", "prefix"}, {"weight", "row"}, {"scale_layout", "packed"}});
  for (const Case& problem : {masked, prefix})
    expect_right(run(problem, builtins(problem), {.timed = false, .full_check = true}));
}

TEST_P(AccuracySweeps, Fp8TakesAnyGroupOnAnyNumberOfRows) {
  for (const std::int64_t width : {8, 250, 512, 768, 3420, 14336, 40000, 140000}) {
    for (const std::int64_t group : {1, 7, 64, 128, 1000, 1 << 20}) {
      if (!takes_next_case()) continue;
      for (const std::int64_t elements : {1, on_gpu() ? 1'200'000 : 1}) {
        Case problem = make_case("silu_and_mul_fp8", {2 + elements / width, width});
        problem.params["group"] = group;
        expect_right(run(problem, {builtin("fused")}));
        const Row apart = run(problem, {builtin("fused_then_quantize")})[0];
        EXPECT_EQ(apart.status, Status::ok) << apart.id() << ": " << apart.message;
      }
    }
  }
}

TEST_P(AccuracySweeps, RandomShapesStridesAndOffsetsAreRight) {
  RandomChoices random(2024);
  for (int trial = 0; trial < 400; ++trial) {
    const OpInfo& info = random.pick(catalogue()->named())->info();
    if (info.dimensions.size() > 2 || info.takes_hidden()) continue;
    const int unit = trial % 4 == 0 ? 8 : trial % 4 == 1 ? 4 : 1;
    const std::int64_t width = random.up_to(on_gpu() ? 13 : 10) * unit;
    Case problem = make_case(
        info.name, info.dimensions.size() == 1 ? Shape{width} : Shape{random.up_to(on_gpu() ? 10 : 6), width},
        random.pick(info.dtypes), random.pick(info.modes));
    problem.layout = random.pick(info.layouts);
    problem.row_pad = (random.up_to(4) - 1) * unit;
    problem.offset = (random.up_to(4) - 1) * unit;
    if (takes_next_case()) expect_right(run(problem, builtins(problem)));
  }
}

using LargeSweeps = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(On, LargeSweeps, testing::ValuesIn(gpu_shards(3)), shard_name);

// Small cases have items of their own, so each alignment is also tried on one that fills the card.
TEST_P(LargeSweeps, EveryOpIsRightAtEveryAlignment) {
  for (const auto& op : catalogue()->named()) {
    const OpInfo& info = op->info();
    if (info.dimensions.size() != 2 || info.takes_hidden() ||
        (info.family == "quantize" && !info.name.starts_with("s")))
      continue;
    if (!takes_next_case()) continue;
    for (const DType dtype : info.dtypes) {
      for (const std::int64_t width : {3424, 3420, 3422, 3421}) {
        Case problem = make_case(info.name, {700, width}, dtype, info.modes.back());
        problem.row_pad = 8;
        expect_right(run(problem, {builtin("fused")}));
        if (width != 3424 || dtype != DType::bf16) continue;
        problem.offset = 1;  // Two outputs are then equally far from aligned.
        expect_right(
            run(problem, {builtin(device().info().compute_capability >= 90 ? "fused_pdl" : "fused")}));
      }
    }
  }
}

using GpuLarge = OnGpu;

TEST_F(GpuLarge, SmallFp8CasesAreRightWithEachScope) {
  for (const Shape& shape :
       {Shape{3, 1152}, Shape{300, 4096}, Shape{3, 14344}, Shape{60, 8200}, Shape{110, 14336}}) {
    for (const char* scale : {"block", "token"}) {
      Case problem = make_case("silu_and_mul_fp8", shape, shape[0] % 3 == 0 ? DType::fp16 : DType::bf16);
      problem.params["scale"] = scale;
      problem.row_pad = 8;
      expect_right(run(problem, builtins(problem)));
    }
  }
}

TEST_F(GpuLarge, ACaseThatNearlyFillsL2IsRight) {
  const std::int64_t rows = device().info().l2_bytes * 7 / 10 / (6 * 4104);
  expect_right(run(make_case("silu_and_mul", {rows, 4104}), {builtin("fused")}));
}

// The checker finds a discarded line that held a guard's bytes, or a row that was yet to be read.
TEST_F(GpuLarge, CacheHintsChangeNoResult) {
  for (const char* op : {"silu_and_mul", "gelu", "swigluoai_and_mul"}) {
    for (const Shape& shape : {Shape{1, 64}, Shape{3, 4104}, Shape{700, 3392}, Shape{700, 3421}}) {
      for (const std::int64_t spare : {0, 8, 64}) {
        Case problem = make_case(op, shape);
        problem.row_pad = problem.offset = spare;
        expect_right(run(problem, {builtin("fused_keep"), builtin("fused_discard")}));
      }
    }
  }
}

using GpuHuge = OnGpu;

TEST_F(GpuHuge, OffsetsBeyond32BitsDoNotWrap) {
  Case odd = make_case("silu", {149798, 28673});
  odd.row_pad = 2;
  for (const Case& problem :
       {make_case("silu_and_mul", {149798, 14336}), make_case("silu_and_mul_fp8", {61682, 17408}), odd,
        make_case("relu2", {1, (std::int64_t{1} << 32) + 3}, DType::bf16, Mode::bwd),
        make_case("clamp_position", {(std::int64_t{1} << 32) + 1}, DType::int32)}) {
    expect_right(run(problem, builtins()));
  }
  Case laid_out = make_case("silu_and_mul_nvfp4", {61682, 17408});
  laid_out.params["scale_layout"] = "swizzled";
  Case masked = make_case("silu_and_mul_fp8", {4000, 2048});
  masked.params.insert(
      {{"experts", std::int64_t{256}}, {"capacity", std::int64_t{8200}}, {"scale_layout", "columns"}});
  for (const Case& problem : {laid_out, masked}) expect_right(run(problem, {builtin("fused")}));
}

}  // namespace
}  // namespace gpubench

#include <set>

#include "check/case_memory.h"
#include "kernels/jit/jit.h"
#include "kernels/linear/tuning.h"
#include "kernels/on_host.h"
#include "support/devices.h"

namespace gpubench {
namespace {

using testing::HasSubstr;

Case linear_case(const std::string& op, Shape shape, std::int64_t hidden, const Params& params = {}) {
  Case point = make_case("linear_" + op, std::move(shape));
  for (const auto& [name, value] : params) point.params[name] = value;
  point.params[kHidden] = hidden;
  return point;
}

TEST(LinearPlan, CoversEveryTileWithinSharedMemory) {
  for (const int rows : {1, 17, 64, 65, 300, 2600}) {
    for (const int width : {8, 200, 3072, 14344}) {
      for (const int hidden : {8, 1024, 16384}) {
        for (const int sm_count : {16, 114, 132}) {
          const kernels::TilePlan plan =
              kernels::plan_tiles({.sm_count = sm_count}, {.rows = rows, .width = width, .hidden = hidden});
          const auto& [shape, tiling, blocks, microseconds] = plan;
          ASSERT_GE(tiling.stages, 2);
          ASSERT_LE(plan.shared_bytes(), kernels::kMostBlockSharedBytes);
          ASSERT_LE(blocks, sm_count);
          std::set<std::pair<int, int>> corners;
          for (int patch = 0; patch < tiling.patch_count(); ++patch) {
            for (int rank = 0; rank < tiling.blocks_of_cluster(); ++rank) {
              const auto [row, column] = tiling.corner(shape, patch, rank);
              ASSERT_LE(row + tiling.x_rows, rows);
              ASSERT_TRUE(row % shape.rows == 0 || row + shape.rows == rows);
              ASSERT_TRUE(column % shape.columns == 0 || column + shape.columns == width);
              corners.emplace(row, column);
            }
          }
          ASSERT_EQ(corners.size(),
                    kernels::divide_up(rows, shape.rows) * kernels::divide_up(width, shape.columns));
        }
      }
    }
  }
}

TEST(LinearKernels, CompileWithNvrtc) {
  const auto error_of = [](const std::string& header, const std::string& name) {
    const std::string functor = kernels::functor_source(kernels::Activation::silu_and_mul);
    return kernels::compile_cubin(functor + "\n#include \"kernels/linear/" + header + "\"\n", name, 90).error;
  };
  const std::string streamed =
      error_of("streamed.cuh", "streamed_linear_kernel<Functor, DType::fp16, true, true, 2, 4>");
  if (streamed.find("GPUBENCH_NVRTC") != std::string::npos) GTEST_SKIP() << streamed;
  EXPECT_EQ(streamed, "");
  EXPECT_EQ(error_of("tiled.cuh",
                     "tiled_linear_kernel<TiledKernel<Functor, DType::bf16, true, true, Schedule::ping_pong, "
                     "64, 128, 1>>"),
            "");
}

TEST(LinearCall, RefusesBadArgumentsAndWritesNothing) {
  using kernels::Status;
  alignas(16) std::uint16_t memory[512] = {};
  alignas(16) std::uint16_t y[16] = {1};
  const kernels::Linear good{8, {memory, 8}, {{memory, 8}}};
  const auto call = [&](const kernels::Linear& linear, kernels::Extent extent = {DType::bf16, 2, 8},
                        const kernels::Quantization* how = nullptr,
                        kernels::Activation op = kernels::Activation::silu_and_mul) {
    return kernels::on_host::linear_forward(op, {}, extent, linear, {y, 8}, how);
  };
  EXPECT_EQ(call(good, {DType::fp32, 2, 8}), Status::unsupported_dtype);
  EXPECT_EQ(call(good, {DType::bf16, 2, 4}), Status::unsupported_size);
  EXPECT_EQ(call({4, {memory, 8}, {{memory, 8}}}), Status::unsupported_size);
  EXPECT_EQ(call({8, {memory + 1, 8}, {{memory, 8}}}), Status::misaligned);
  EXPECT_EQ(call({8, {memory, 8}, {{memory, 12}}}), Status::misaligned);
  EXPECT_EQ(call({16, {memory, 16}, {{memory, 8}}}), Status::bad_stride);
  EXPECT_EQ(call({8, {memory, 8}, {}}), Status::bad_pointer);
  EXPECT_EQ(call({8, {memory, 8}, {{memory, 8}, {memory, 8}}, {memory}}), Status::bad_pointer);
  EXPECT_EQ(call(good, {DType::bf16, 2, 8}, nullptr, kernels::Activation::silu), Status::not_gated);
  const kernels::Quantization in_64s{.scales = memory, .group = 64};
  EXPECT_EQ(call(good, {DType::bf16, 2, 8}, &in_64s), Status::bad_parameter);
  EXPECT_EQ(call({}, {DType::bf16, 0, 8}), Status::ok);
  EXPECT_EQ(y[0], 1);
  EXPECT_EQ(call(good), Status::ok);
  EXPECT_EQ(y[0], 0);
}

class Linear : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped() && on_gpu() && device().info().compute_capability != 90)
      GTEST_SKIP() << "it needs Hopper";
  }

  void expect_all_right(const Case& point, bool hard_cases = false) const {
    std::vector<LabelledProvider> providers = {builtin("fused"), builtin("separate")};
    if (on_gpu()) providers.push_back(builtin("fused_pdl"));
    expect_right(run(point, providers,
                     {.timed = false, .full_check = hard_cases, .required = {Property::deterministic}}));
  }
};
GPUBENCH_ON_EACH_DEVICE(Linear);

TEST_P(Linear, PassesItsHardCases) {
  expect_all_right(linear_case("silu_and_mul", {2, 8}, 8, {{"bias", true}}), true);
}

TEST_P(Linear, TakesEachFormulaAndOrderOfWeights) {
  int turn = 0;
  for (const auto& op : catalogue()->named()) {
    if (!op->info().takes_hidden() || op->info().name.ends_with("_fp8")) continue;
    for (const Layout layout : {Layout::packed, Layout::split}) {
      Case point = linear_case(op->info().name.substr(7), {turn / 2 % 2 == 0 ? 70 : 5, 40}, 72,
                               {{"bias", turn % 3 != 1}});
      point.layout = layout;
      point.dtype = turn++ % 5 < 3 ? DType::bf16 : DType::fp16;
      expect_all_right(point);
    }
  }
}

TEST_P(Linear, WritesBlockFp8WithAShortLastGroup) {
  expect_all_right(linear_case("silu_and_mul_fp8", {3, 136}, 72));
  expect_all_right(linear_case("swigluoai_and_mul_fp8", {131, 168}, 24,
                               {{"bias", true}, {"scale_type", "ue8m0"}, {"scale_layout", "columns"}}));
}

TEST_P(Linear, DeclinesAMisalignedCaseWithTheReason) {
  Case point = linear_case("silu_and_mul", {4, 16}, 16);
  point.row_pad = 3;
  const std::vector<Row> rows = run(point, {builtin("fused"), builtin("separate")});
  EXPECT_EQ(rows[0].status, Status::unsupported);
  EXPECT_THAT(rows[0].message, HasSubstr("16 bytes"));
  EXPECT_EQ(rows[1].status, Status::ok) << rows[1].message;
}

// The allowance for the sums' errors must not hide a term that is left out, or a gate that was rounded.
TEST_P(Linear, TheOracleSeesAShortSumAndARoundedGate) {
  for (const char* op : {"silu_and_mul", "silu_and_mul_fp8"}) {
    const Case point = linear_case(op, {8, 128}, 4096);
    const Provider short_sum = [](const gpubench::Problem& problem, Device& on) {
      gpubench::Problem shorter = problem;
      shorter.params[kHidden] = std::int64_t{4088};
      return builtin("fused").provider(shorter, on);
    };
    const std::vector<Row> rows =
        run(point, {{"short", short_sum}, builtin("separate")}, {.timed = false, .varied_inputs = false});
    EXPECT_EQ(rows[0].status, Status::wrong) << op;
    EXPECT_EQ(rows[1].accuracy.value().grade, Grade::standard) << op;
  }
}

using GpuLinear = OnGpu;

// Between them these take each schedule and each cluster, with several tiles for a block.
TEST_F(GpuLinear, TakesEachKindOfTile) {
  if (device().info().compute_capability != 90) GTEST_SKIP() << "it needs Hopper";
  for (const char* op : {"silu_and_mul", "silu_and_mul_fp8"}) {
    for (const Shape& shape : {Shape{50, 3400}, {100, 3016}, {190, 13832}, {500, 3000}, {4100, 5000}})
      expect_right(run(linear_case(op, shape, 1032), {builtin("fused")}));
  }
}

using GpuHugeLinear = OnGpu;

TEST_F(GpuHugeLinear, TakesOver2To31Weights) {
  if (device().info().compute_capability != 90) GTEST_SKIP() << "it needs Hopper";
  for (const std::int64_t rows : {3, 70})
    expect_right(run(linear_case("silu_and_mul", {rows, (1 << 17) + 8}, 8200), {builtin("fused")}));
}

}  // namespace
}  // namespace gpubench

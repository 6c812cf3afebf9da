#include <algorithm>
#include <random>

#include "kernels/grouped/scales.h"
#include "kernels/on_host.h"
#include "ops/common/builtin_op.h"
#include "support/devices.h"
#include "support/random_choices.h"

namespace gpubench {
namespace {

using kernels::Activation;
using kernels::Format;
using kernels::RowLayout;
using kernels::ScaleLayout;
using kernels::Status;

constexpr std::uint8_t kUnwritten = 0xA5;

// Each tensor ends where mapped memory does, so a step past it is a crash.
class Routed : public OnEachDevice {
 protected:
  template <class Value>
  Value* upload(const std::vector<Value>& values) {
    const auto bytes = static_cast<std::int64_t>(values.size() * sizeof(Value));
    std::byte* memory = buffers_.emplace_back(device().allocate_fenced(bytes)).get();
    device().copy(memory, values.data(), bytes);
    device().synchronize();
    return reinterpret_cast<Value*>(memory);
  }

  std::uint8_t* unwritten(std::int64_t bytes) { return upload(std::vector<std::uint8_t>(bytes, kUnwritten)); }
  kernels::Input ones(std::int64_t rows, std::int64_t columns) {
    return {upload(std::vector<std::uint16_t>(rows * columns, kernels::Bf16::encode(1))), columns};
  }

  std::vector<std::uint8_t> download(const std::uint8_t* memory, std::int64_t bytes) const {
    std::vector<std::uint8_t> values(bytes);
    device().copy(values.data(), memory, bytes);
    device().synchronize();
    return values;
  }

  std::vector<bool> written_rows(const std::uint8_t* memory, std::int64_t rows,
                                 std::int64_t row_bytes) const {
    const std::vector<std::uint8_t> bytes = download(memory, rows * row_bytes);
    std::vector<bool> written;
    for (auto row = bytes.begin(); row != bytes.end(); row += row_bytes) {
      const std::int64_t left = std::count(row, row + row_bytes, kUnwritten);
      EXPECT_TRUE(left == 0 || left == row_bytes) << "row " << written.size() << " is written in part";
      written.push_back(left == 0);
    }
    return written;
  }

  // Through each kind of kernel that takes experts.
  void expect_live_rows(kernels::Routing routing, const std::vector<bool>& live, std::int64_t width) {
    const KernelLibrary library = kernel_library(device().info().id.kind);
    const kernels::Launch on = launch_on(device().stream(), false);
    const kernels::Extent extent{DType::bf16, std::ssize(live), width};
    const kernels::Input x = ones(extent.rows, 2 * width);
    for (const std::int64_t group : {std::int64_t{128}, width}) {
      const std::int64_t scale_bytes = 4 * kernels::divide_up(width, group);
      std::uint8_t* codes = unwritten(extent.rows * width);
      std::uint8_t* scales = unwritten(extent.rows * scale_bytes);
      ASSERT_EQ(library.quantized_forward(Activation::silu_and_mul, {}, extent, {x}, routing, {codes, width},
                                          {.scales = scales, .group = group}, on),
                Status::ok);
      EXPECT_EQ(written_rows(codes, extent.rows, width), live);
      EXPECT_EQ(written_rows(scales, extent.rows, scale_bytes), live);
    }
    std::uint8_t* dx = unwritten(extent.rows * 4 * width);
    ASSERT_EQ(library.routed_backward(Activation::silu_and_mul, {}, extent, {x}, routing,
                                      ones(extent.rows, width), {{dx, 2 * width}}, nullptr, on),
              Status::ok);
    EXPECT_EQ(written_rows(dx, extent.rows, 4 * width), live);
    buffers_.resize(1);
  }

 private:
  std::vector<Buffer> buffers_;
};
GPUBENCH_ON_EACH_DEVICE(Routed);

std::vector<bool> rows_within(std::size_t rows, const std::vector<std::pair<int, int>>& ranges) {
  std::vector<bool> live(rows);
  for (const auto& [first, end] : ranges) std::fill(live.begin() + first, live.begin() + end, true);
  return live;
}

TEST_P(Routed, MaskedCountsAreClampedToTheCapacity) {
  const std::int32_t* counts = upload<std::int32_t>({-1, 3, INT32_MIN, 9, 0, INT32_MAX});
  for (const std::int64_t width : {512, 300})
    expect_live_rows({counts, 6, RowLayout::masked}, rows_within(48, {{8, 11}, {24, 32}, {40, 48}}), width);
}

TEST_P(Routed, PrefixEndsAreClampedAndMayDescend) {
  const std::int32_t* ends = upload<std::int32_t>({5, 130, 100, 140, -7, 9, 260, INT32_MAX, INT32_MAX});
  for (const std::int64_t width : {512, 300})
    expect_live_rows({ends, 9, RowLayout::prefix}, rows_within(400, {{0, 9}, {128, 260}, {384, 400}}), width);
}

TEST_P(Routed, TheExpectedRowsChangeNoResult) {
  constexpr int kCapacity = 6;
  std::mt19937 random(1);
  std::vector<std::int32_t> counts(kernels::kMostExperts);
  for (std::int32_t& count : counts) count = static_cast<std::int32_t>(random() % (kCapacity + 1));
  const std::int32_t* on_device = upload(counts);
  for (const int experts : {1, 32, 33, 1024}) {
    std::vector<std::pair<int, int>> ranges;
    ranges.reserve(experts);
    for (int e = 0; e < experts; ++e) ranges.emplace_back(e * kCapacity, e * kCapacity + counts[e]);
    for (const std::int64_t expected : {0, 1, 1 << 30})
      expect_live_rows({on_device, experts, RowLayout::masked, expected},
                       rows_within(1UL * experts * kCapacity, ranges), 384);
  }
}

TEST_P(Routed, SwizzledScalesArePaddedWithZeros) {
  constexpr std::int64_t kRows = 131;
  constexpr std::int64_t kGroups = 5;
  constexpr std::int64_t kBytes = 256L * 8;
  std::uint8_t* scales = unwritten(kBytes);
  ASSERT_EQ(
      kernel_library(device().info().id.kind)
          .quantized_forward(Activation::relu2_and_mul, {}, {DType::bf16, kRows, 32 * kGroups},
                             {ones(kRows, 64 * kGroups)}, {}, {unwritten(kRows * 16 * kGroups), 16 * kGroups},
                             {.format = Format::mxfp4, .scales = scales, .layout = ScaleLayout::swizzled},
                             launch_on(device().stream(), false)),
      Status::ok);
  const std::vector<std::uint8_t> bytes = download(scales, kBytes);
  constexpr std::uint8_t kOneQuarter = 125;
  EXPECT_EQ(std::ranges::count(bytes, kOneQuarter), kRows * kGroups);
  EXPECT_EQ(std::ranges::count(bytes, 0), kBytes - kRows * kGroups);
}

using RoutedSweeps = OnEachDevice;
GPUBENCH_IN_SHARDS(RoutedSweeps, 6);

TEST_P(RoutedSweeps, RandomChoicesComposeOnRandomShapes) {
  RandomChoices random(7);
  for (int trial = 0; trial < 600; ++trial) {
    const Op& op = *random.pick(catalogue()->named());
    const OpInfo& info = op.info();
    if (std::ranges::count(info.params, "experts", &ParamInfo::name) == 0) continue;
    const int unit = random.pick(std::vector{1, 8, 32, 128});
    const int bits = on_gpu() ? 9 : 4;
    Case point = make_case(info.name, {random.up_to(bits + 2), random.up_to(unit == 1 ? 9 : bits - 2) * unit},
                           random.pick(info.dtypes), random.pick(info.modes));
    point.layout = random.pick(info.layouts);
    point.row_pad = (random.up_to(2) - 1) * std::min(unit, 8);
    point.offset = (random.up_to(1) - 1) * unit;
    point.params["experts"] = trial % 3 == 0 ? 0 : random.up_to(bits - 2);
    for (const ParamInfo& param : info.params) {
      if (!param.choices.empty()) point.params[param.name] = random.pick(param.choices);
    }
    if (point.params.contains("group"))
      point.params["group"] = random.pick(std::vector<std::int64_t>{8, 24, 64, 128, 256, 512});
    if (point.params.contains("scale_type") && trial % 4 != 0) point.params["scale_type"] = "ue8m0";
    if (point.params.contains("scale_type") && trial % 4 == 0)
      point.params["scale_layout"] = random.pick(std::vector<std::string>{"rows", "columns"});
    op.settle(point);
    if (takes_next_case()) expect_right(run(point, builtins(point)));
  }
}

// The oracle's weights are a router's probabilities, but a caller's may be anything.
TEST_P(Routed, AWeightOfAnySizeOrSignScalesItsRow) {
  constexpr std::int64_t kWidth = 64;
  const std::vector<float> weights = {1, -1, 0, 1024, 1024};
  const std::int64_t rows = std::ssize(weights);
  std::vector<std::uint16_t> x(rows * 2 * kWidth, kernels::Bf16::encode(1));
  std::fill(x.end() - kWidth, x.end(), 0);
  for (const Format format : {Format::mxfp8, Format::mxfp4}) {
    const bool in_pairs = format == Format::mxfp4;
    std::uint8_t* codes = unwritten(rows * kWidth);
    std::uint8_t* scales = unwritten(rows * 2);
    ASSERT_EQ(
        kernel_library(device().info().id.kind)
            .quantized_forward(Activation::relu2_and_mul, {}, {DType::bf16, rows, kWidth},
                               {{upload(x), 2 * kWidth}}, {.weights = upload(weights)}, {codes, kWidth},
                               {.format = format, .scales = scales}, launch_on(device().stream(), false)),
        Status::ok);
    const std::vector<std::uint8_t> code = download(codes, rows * kWidth);
    const std::vector<std::uint8_t> scale = download(scales, rows * 2);
    const int one = in_pairs ? 0x66 : 0x78;  // 4 and 256
    const int exponent = 127 - (in_pairs ? 2 : 8);
    const std::vector<std::pair<int, int>> expected = {
        {one, exponent}, {one | (in_pairs ? 0x88 : 0x80), exponent}, {0, 0}, {one, exponent + 10}, {0, 0}};
    for (std::int64_t row = 0; row < rows; ++row)
      EXPECT_EQ((std::pair<int, int>(code[row * kWidth + 5], scale[row * 2 + 1])), expected[row]) << row;
  }
}

using GpuRouted = OnGpu;

// Large cases have kernels of their own: two packs a thread, bands of rows, and several items for a warp.
TEST_F(GpuRouted, LargeCasesAreRightInEachLayout) {
  const std::vector<std::pair<const char*, Params>> calls = {
      {"swigluoai_and_mul_nvfp4", {{"scale_layout", "columns"}, {"weight", "row"}}},
      {"situ_and_mul_nvfp4", {{"scale_layout", "swizzled"}}},
      {"silu_and_mul_mxfp8", {{"scale_layout", "columns"}}},
      {"gelu_and_mul_int8", {{"scale", "token"}, {"weight", "row"}}},
      {"situ_and_mul", {{"weight", "row"}}}};
  int trial = 0;
  for (const auto& [op, params] : calls) {
    for (const std::int64_t experts : {0, 7, 70}) {
      Case point = make_case(op, {4099, trial % 2 == 0 ? 2048 : 1440});
      for (const auto& [name, value] : params) point.params[name] = value;
      point.params["experts"] = experts;
      point.params["routing"] = "skewed";
      point.params["rows"] = trial++ % 4 < 2 ? "masked" : "prefix";
      catalogue()->find(op)->settle(point);
      expect_right(run(point, {builtin("fused")}));
    }
  }
}

TEST(E2m1, RoundsToNearestEvenAndSaturates) {
  const auto code_of = [](float value) {
    const std::array<float, 8> values{0, 0, 0, 0, 0, value * 4};
    return kernels::E2m1::encode_scaled(values.data(), 0.25F) >> 20;
  };
  const std::array<float, 8> magnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (std::uint32_t code = 0; code < 7; ++code) {
    const float middle = (magnitudes[code] + magnitudes[code + 1]) / 2;
    EXPECT_EQ(code_of(-magnitudes[code]), 8 + code);
    EXPECT_EQ(code_of(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(code_of(middle), code + code % 2);
    EXPECT_EQ(code_of(std::nextafter(middle, INFINITY)), code + 1);
  }
  EXPECT_EQ(code_of(7.9F), 7);
  EXPECT_EQ(code_of(-INFINITY), 15);
  EXPECT_EQ(code_of(NAN) & 7, 0);
}

TEST(Library, NamesEachBadRoutingAndQuantization) {
  alignas(16) std::array<char, 1024> memory{};
  const std::array<std::int32_t, 2> counts{};
  const float given = 1;
  void* scales = memory.data() + 512;
  const auto call = [&](kernels::Routing routing, kernels::Quantization how,
                        Activation op = Activation::silu_and_mul) {
    return kernels::on_host::quantized_forward(op, {}, {DType::bf16, 3, 8}, {{memory.data(), 16}}, routing,
                                               {memory.data() + 256, 8}, how);
  };
  EXPECT_EQ(call({counts.data(), 1}, {.scales = scales}), Status::ok);
  EXPECT_EQ(call({}, {.scales = scales}, Activation::silu), Status::not_gated);
  EXPECT_EQ(call({nullptr, 1}, {.scales = scales}), Status::bad_pointer);
  for (const std::int64_t experts : {0, 2, 1025})
    EXPECT_EQ(call({counts.data(), experts}, {.scales = scales}), Status::bad_experts);
  EXPECT_EQ(call({}, {.given = &given, .scales = scales}), Status::bad_pointer);
  EXPECT_EQ(call({}, {.format = Format::nvfp4, .scales = scales}), Status::bad_pointer);
  EXPECT_EQ(call({}, {.format = Format::mxfp8, .given = &given}), Status::bad_pointer);
  EXPECT_EQ(call({}, {.format = static_cast<Format>(9), .scales = scales}), Status::bad_parameter);
  EXPECT_EQ(call({}, {.scales = scales, .layout = ScaleLayout::packed}), Status::bad_parameter);
  EXPECT_EQ(call({}, {.scales = scales, .rounding = kernels::ScaleRounding::floor}), Status::bad_parameter);
}

}  // namespace
}  // namespace gpubench

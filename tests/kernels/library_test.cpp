#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <random>

#include "kernels/elementwise/aligned.h"
#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/shape.h"
#include "kernels/on_host.h"

namespace gpubench::kernels {
namespace {

TEST(Divider, IsExactAtTheEdgesOfItsRange) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const std::uint32_t divisor = std::max<std::uint32_t>(random() >> (1 + trial % 31), 1);
    const std::uint32_t multiple = INT32_MAX / divisor * divisor;
    for (const std::uint32_t dividend :
         {0U, divisor - 1, divisor, multiple - 1, multiple, std::uint32_t{INT32_MAX}}) {
      const Divider::Result result = Divider(divisor).divide(dividend);
      ASSERT_EQ(result.quotient, dividend / divisor);
      ASSERT_EQ(result.remainder, dividend % divisor);
    }
  }
}

using GatedForward = PassShape<2, Feed::apart, false, 16>;
using GatedBackward = PassShape<2, Feed::apart, true, 16>;

TEST(Launches, ReachTheLastRowOfATensorBeyond32Bits) {
  constexpr std::int64_t kRows = 149798;
  constexpr std::int64_t kWidth = 14336;
  alignas(16) static std::array<char, 16> origin;  // only its address is used
  const Work work{{{origin.data(), 4 * kWidth}, {origin.data(), 4 * kWidth}},
                  {{origin.data(), 2 * kWidth}},
                  kRows,
                  kWidth,
                  {}};
  static std::int64_t covered;
  covered = 0;
  const auto check_ends = [](const Items<AnyShape>& any, const Card& /*card*/, Launch /*launch*/) {
    const AlignedItems<GatedForward> items(any);
    for (const std::uint32_t index : {0U, items.count - 1}) {
      const std::int64_t element = 8 * (covered + index);
      EXPECT_EQ(items.sources(index).address[0] - origin.data(),
                element / kWidth * 4 * kWidth + element % kWidth * 2);
      EXPECT_EQ(items.output_address(index, 0) - origin.data(), 2 * element);
    }
    covered += items.count;
    return Status::ok;
  };
  const Launchers launchers{.vectors = {kItemShape<GatedForward>, check_ends}};
  ASSERT_EQ(launch_work(work, launchers, {132, 2048}, kMaxItemsPerLaunch, {}), Status::ok);
  EXPECT_EQ(8 * covered, kRows * kWidth);
}

TEST(Launches, KeepWhatTheLoadsNeedInTheFirstLineOfArguments) {
  EXPECT_LE(offsetof(AlignedItems<GatedForward>, parameters), 48);
  EXPECT_LE(offsetof(AlignedItems<GatedBackward>, output_gap), 48);
}

TEST(Launches, DiscardOnlyLinesThatOneWarpReadsWhole) {
  alignas(128) static std::array<char, 256> origin;
  const auto may_discard = [](int offset, std::uint32_t rows, std::uint32_t row_bytes, std::uint32_t stride) {
    Items<AnyShape> any{rows * row_bytes / 16, Divider(row_bytes / 16)};
    for (Patch<const char>& input : any.input)
      input = {{origin.data() + offset, stride}, {0, 0, rows, 1}, 0, row_bytes};
    return AlignedItems<GatedForward>(any).reads_whole_lines(row_bytes / 16);
  };
  EXPECT_TRUE(may_discard(0, 4, 384, 768));
  EXPECT_TRUE(may_discard(128, 1, 384, 784));
  EXPECT_FALSE(may_discard(16, 4, 384, 768));
  EXPECT_FALSE(may_discard(0, 4, 400, 768));
  EXPECT_FALSE(may_discard(0, 4, 384, 784));
}

template <class Number>
void expect_round_trips_and_even_ties(int finite_codes) {
  for (int code = 0; code + 1 < finite_codes; ++code) {
    const float low = Number::decode(code);
    const float middle = low + (Number::decode(code + 1) - low) / 2;
    ASSERT_EQ(Number::encode(low), code);
    ASSERT_EQ(Number::encode(middle), code + code % 2);
    ASSERT_EQ(Number::encode(std::nextafter(middle, INFINITY)), code + 1);
  }
}

TEST(Numbers, RoundToNearestEven) {
  expect_round_trips_and_even_ties<Bf16>(0x7F80);
  expect_round_trips_and_even_ties<Fp16>(0x7C00);
  expect_round_trips_and_even_ties<E4m3>(0x7F);
  EXPECT_EQ(Fp16::decode(0x3C00), 1);
  EXPECT_EQ(Fp16::decode(Fp16::encode(65520)), INFINITY);
  EXPECT_EQ(E4m3::decode(E4m3::encode(-INFINITY)), -448);
}

TEST(Library, SucceedsOnNoRowsWithoutTouchingItsPointers) {
  EXPECT_EQ(on_host::forward(Activation::silu_and_mul, {}, {DType::bf16, 0, 128}, {}, {}), Status::ok);
  EXPECT_EQ(on_host::backward(Activation::gelu, {}, {DType::fp32, 5, 0}, {}, {}, {}), Status::ok);
  EXPECT_EQ(on_host::silu_and_mul_fp8({DType::bf16, 0, 128}, {}, {}, {}), Status::ok);
  EXPECT_EQ(on_host::clamp_position(DType::int64, 0, nullptr, nullptr), Status::ok);
}

TEST(Library, NamesEachBadArgument) {
  alignas(16) std::array<char, 256> x{};
  alignas(16) std::array<char, 256> y{};
  const auto call = [&](Activation op, Extent extent, Input input, Parameters parameters = {}) {
    return on_host::forward(op, parameters, extent, {input}, {y.data(), 8});
  };
  const Extent extent{DType::bf16, 2, 8};
  EXPECT_EQ(call(Activation::silu_and_mul, extent, {x.data(), 16}), Status::ok);
  EXPECT_EQ(call(static_cast<Activation>(999), extent, {x.data(), 16}), Status::unknown_op);
  EXPECT_EQ(call(Activation::silu, {DType::int32, 2, 8}, {x.data(), 16}), Status::unsupported_dtype);
  EXPECT_EQ(call(Activation::silu, {DType::bf16, -1, 8}, {x.data(), 16}), Status::bad_shape);
  EXPECT_EQ(call(Activation::silu, {DType::bf16, INT64_MAX, INT64_MAX}, {x.data(), 16}), Status::bad_shape);
  EXPECT_EQ(call(Activation::silu_and_mul, extent, {x.data(), 8}), Status::bad_stride);
  EXPECT_EQ(call(Activation::silu, extent, {nullptr, 16}), Status::bad_pointer);
  EXPECT_EQ(call(Activation::silu, extent, {x.data() + 1, 16}), Status::bad_pointer);
  EXPECT_EQ(call(Activation::swigluoai_and_mul, extent, {x.data(), 16}, {1.702F, NAN}),
            Status::bad_parameter);
  EXPECT_EQ(on_host::silu_and_mul_fp8(extent, {{x.data(), 16}}, {y.data(), 8}, {}), Status::bad_pointer);
}

TEST(Library, ClampsTheMostNegativePosition) {
  alignas(16) const std::array<std::int64_t, 4> x = {INT64_MIN, 0, 2, INT64_MAX};
  std::array<std::int64_t, 4> y{};
  ASSERT_EQ(on_host::clamp_position(DType::int64, 4, x.data(), y.data()), Status::ok);
  EXPECT_THAT(y, testing::ElementsAre(0, 0, 1, INT64_MAX - 1));
}

}  // namespace
}  // namespace gpubench::kernels

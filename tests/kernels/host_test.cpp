// Where the host takes a quicker way than a GPU thread does, both ways must give the same bits.

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "kernels/elementwise/host_pass.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {
namespace {

template <int kBytes, class Piece>
void expect_every_window() {
  const Vector low{{0x03020100, 0x07060504, 0x0B0A0908, 0x0F0E0D0C}};
  const Vector high{{0x83828180, 0x87868584, 0x8B8A8988, 0x8F8E8D8C}};
  for (std::uint32_t shift = 0; shift < kBytes; shift += sizeof(Piece)) {
    const Vector selected = select_window<kBytes, Piece>(low, high, shift);
    const Vector indexed = window<kBytes, Piece>(low, high, shift);
    EXPECT_EQ(selected.word[0] & 0xFF, shift);
    EXPECT_THAT(selected.word, testing::ElementsAreArray(indexed.word)) << kBytes << " bytes from " << shift;
  }
}

TEST(Host, SelectsAndIndexesTheSameWindow) {
  expect_every_window<16, std::uint16_t>();
  expect_every_window<16, std::uint32_t>();
  expect_every_window<8, std::uint16_t>();
  expect_every_window<8, std::uint32_t>();
}

template <class Pass, class Number>
void expect_the_bits_of_the_pass() {
  using Shape = typename Pass::Shape;
  constexpr std::size_t kPacks = 133;  // more than the host takes at once, and no multiple of it
  constexpr Parameters kParameters{1.702F, 2};
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 3);
  std::vector<typename Number::Bits> inputs(kMostInputs * kPacks * sizeof(Vector));
  for (auto& bits : inputs) bits = Number::encode(normal(random));
  std::vector<char> outputs(kMostOutputs * kPacks * sizeof(Vector));
  std::vector<char> expected = outputs;
  const auto input = [&](std::size_t i) {
    return reinterpret_cast<char*>(&inputs[i * kPacks * sizeof(Vector)]);
  };

  for (std::size_t pack = 0; pack < kPacks; ++pack) {
    Vector in[Shape::kInputs] = {};
    Vector out[Shape::kOutputs];
    for (int i = 0; i < Shape::kInputs; ++i)
      std::memcpy(&in[i], input(i) + pack * Shape::input_bytes(i), Shape::input_bytes(i));
    Pass::apply(in, out, kParameters);
    for (int i = 0; i < Shape::kOutputs; ++i)
      std::memcpy(&expected[i * kPacks * sizeof(Vector) + pack * Shape::output_bytes(i)], &out[i],
                  Shape::output_bytes(i));
  }
  on_host::HostPass::of<Pass>().apply({{input(0), input(1), input(2)},
                                       {outputs.data(), &outputs[kPacks * sizeof(Vector)]},
                                       kPacks * Shape::kColumns},
                                      kParameters);
  EXPECT_TRUE(outputs == expected) << __PRETTY_FUNCTION__;
}

template <class Op, InputLayout kLayout, class Number>
void expect_both_directions() {
  expect_the_bits_of_the_pass<ForwardPass<FunctorOf<Op>, Number, kLayout>, Number>();
  expect_the_bits_of_the_pass<BackwardPass<FunctorOf<Op>, Number, kLayout>, Number>();
}

TEST(Host, GivesTheBitsOfAThreadsPass) {
  expect_both_directions<ops::gelu, InputLayout::unary, Fp32>();
  expect_both_directions<ops::gelu_and_mul, InputLayout::split, Fp16>();
  expect_both_directions<ops::swigluoai_and_mul, InputLayout::interleaved, Bf16>();
}

TEST(Host, HasAnExp2AsGoodAsACards) {
  for (int step = -126 * 1000; step < 128 * 1000; ++step) {
    const float x = static_cast<float>(step) / 1000;
    ASSERT_NEAR(fast_exp2(x) / std::exp2(static_cast<double>(x)), 1, FLT_EPSILON) << x;
  }
  EXPECT_EQ(fast_exp2(0), 1);
  EXPECT_EQ(fast_exp2(-126), FLT_MIN);
  EXPECT_TRUE(std::isfinite(fast_exp2(std::nextafter(128.0F, 0.0F))));
  for (const float x : {128.0F, 1e30F, INFINITY}) EXPECT_EQ(fast_exp2(x), INFINITY);
  for (const float x : {-126.01F, -1e30F, -INFINITY}) EXPECT_EQ(fast_exp2(x), 0);
  EXPECT_TRUE(std::isnan(fast_exp2(NAN)));
}

}  // namespace
}  // namespace gpubench::kernels

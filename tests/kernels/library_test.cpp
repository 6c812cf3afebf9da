#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <random>
#include <set>

#include "kernels/elementwise/launches.h"
#include "kernels/elementwise/packs.h"
#include "kernels/elementwise/passes.h"
#include "kernels/grouped/groups.h"
#include "kernels/grouped/tuning.h"
#include "kernels/jit/jit.h"
#include "kernels/jit/toolkit.h"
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

TEST(Bands, GiveEachPartOfEachRowOneThreadAndKeepAGroupInAdjacentLanes) {
  for (const std::uint32_t band : {1, 4, 8}) {
    for (const std::uint32_t rows : {1, 7, 8, 33}) {
      for (const std::uint32_t per_row : {4, 12, 100}) {
        std::multiset<std::pair<std::uint32_t, std::uint32_t>> places;
        for (std::uint32_t thread = 0; thread < kWarp * warps_in_bands(rows, per_row, band); ++thread) {
          const auto [row, in_row] = place_in_bands(thread, Divider(per_row), band);
          ASSERT_EQ(in_row % 4, thread % 4);
          ASSERT_EQ(row, place_in_bands(thread / 4 * 4, Divider(per_row), band).quotient);
          if (row < rows) places.emplace(row, in_row);
        }
        ASSERT_EQ(places.size(), rows * per_row);
        ASSERT_EQ(std::ranges::adjacent_find(places), places.end());
      }
    }
  }
}

#ifdef GPUBENCH_HAS_CUDA
class Nvrtc : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(cache_.data()), nullptr);
    setenv("GPUBENCH_CACHE", cache_.c_str(), 1);
  }
  void TearDown() override {
    unsetenv("GPUBENCH_CACHE");
    std::filesystem::remove_all(cache_);
  }
  std::filesystem::path only_entry() const { return *std::filesystem::directory_iterator(cache_); }

 private:
  std::string cache_ = testing::TempDir() + "nvrtc-XXXXXX";
};

// NVRTC has no standard library, so what nvcc accepts says nothing of this.
TEST_F(Nvrtc, CompilesEveryKindOfKernelForAmpereAndHopper) {
  const std::string source = functor_source(Activation::relu2_and_mul) + R"(
#include "kernels/elementwise/kernels.cuh"
#include "kernels/grouped/kernels.cuh"
using namespace gpubench;
using namespace kernels;
using Call = Specialization<Functor, DType::bf16, Code::e4m3, ScaleRule::Kind::ratio, kWeights | kPrefixRows>;
using Pass = PassOf<Functor, true, DType::fp16, InputLayout::split, 16>;
template <auto... kKernels>
__global__ void list(void** to) { ((*to++ = reinterpret_cast<void*>(kKernels)), ...); }
#define EVERY_KERNEL \
      aligned_kernel<Pass, 1, true>, shifted_kernel<Pass>, groups_by_lanes<Call, FragmentOf<8, 4>, 32, 1, 256>, \
      groups_by_blocks<Call, FragmentOf<0, 8>>, groups_by_streaming<Call, 2>, \
      expert_groups_by_lanes<Call, FragmentOf<8, 16>, 8, 4>, expert_groups_by_blocks<Call, FragmentOf<8, 16>>, \
      whole_rows_kernel<RowPass::backward, Functor>
)";
  for (const int capability : {80, 90}) {
    const Cubin cubin = compile_cubin(source, "list<EVERY_KERNEL>", capability);
    ASSERT_EQ(cubin.error, "");
    EXPECT_THAT(cubin.code, testing::HasSubstr(cubin.kernel_name));
    EXPECT_THAT(cubin.code, testing::HasSubstr(".text._ZN8gpubench7kernels14shifted_kernel"));
  }
}

TEST_F(Nvrtc, ReadsAWholeEntryOfTheCacheAndReplacesADamagedOne) {
  const auto compile = [] {
    return compile_cubin("namespace gpubench::kernels { __global__ void put(int* to) { *to = 7; } }", "put",
                         90);
  };
  const Cubin first = compile();
  ASSERT_EQ(first.error, "");
  const auto long_ago = std::filesystem::last_write_time(only_entry()) - std::chrono::hours(1);
  std::filesystem::last_write_time(only_entry(), long_ago);
  EXPECT_EQ(compile().code, first.code);
  EXPECT_EQ(std::filesystem::last_write_time(only_entry()), long_ago);

  const auto whole = std::filesystem::file_size(only_entry());
  for (const auto size : {whole - 1, std::uintmax_t{0}}) {
    std::filesystem::resize_file(only_entry(), size);
    EXPECT_EQ(compile().code, first.code);
    EXPECT_EQ(std::filesystem::file_size(only_entry()), whole);
  }
  EXPECT_THAT(compile_cubin("void broken() { missing(); }", "broken", 90).error,
              testing::HasSubstr("missing"));
}
#endif

using GatedForward = PassShape<2, InputLayout::split, false, 16>;
using GatedBackward = PassShape<2, InputLayout::split, true, 16>;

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
  const auto check_ends = [](const Packs& any, const Card& /*card*/, Launch /*launch*/) {
    const AlignedPacks<GatedForward> packs(any);
    for (const std::uint32_t index : {0U, packs.count - 1}) {
      const std::int64_t element = 8 * (covered + index);
      EXPECT_EQ(packs.sources(index).address[0] - origin.data(),
                element / kWidth * 4 * kWidth + element % kWidth * 2);
      EXPECT_EQ(packs.output_address(index, 0) - origin.data(), 2 * element);
    }
    covered += packs.count;
    return Status::ok;
  };
  const Launchers launchers{.vectors = {kPackShape<GatedForward>, check_ends}};
  ASSERT_EQ(launch_work(work, launchers, {132, 2048}, kMaxPacksPerLaunch, {}), Status::ok);
  EXPECT_EQ(8 * covered, kRows * kWidth);
}

TEST(Launches, KeepWhatTheLoadsNeedInTheFirstLineOfArguments) {
  EXPECT_LE(offsetof(AlignedPacks<GatedForward>, parameters), 48);
  EXPECT_LE(offsetof(AlignedPacks<GatedBackward>, output_gap), 48);
  EXPECT_LE(offsetof(ShiftedPacks<GatedForward>, edge_blocks), 48);
}

template <class Shape>
void expect_words_inside_the_inputs(std::uint32_t rows, int columns, int pad, int offset) {
  alignas(16) static std::array<char, 32> origin;
  const auto tile_view = [&]<class Byte>(Byte* data, int pack_bytes) {
    const int column_bytes = pack_bytes / Shape::kColumns;
    return TileView(ByteMatrix<Byte>{data + offset, columns * column_bytes + pad}, {0, 0, rows, 1}, 0,
                    columns * column_bytes);
  };
  Packs any{.rows = rows, .columns = columns};
  for (int i = 0; i < Shape::kInputs; ++i) any.input[i] = tile_view(origin.cbegin(), Shape::input_bytes(i));
  for (int i = 0; i < Shape::kOutputs; ++i) any.output[i] = tile_view(origin.begin(), Shape::output_bytes(i));
  const ShiftedPacks<Shape> packs(any);
  ASSERT_LT(packs.edge_blocks, packs.blocks);
  std::set<std::uint32_t> firsts;
  for (std::uint32_t block = 0; block < packs.blocks; ++block) firsts.insert(packs.first_pack_of(block));
  EXPECT_EQ(firsts.size(), packs.blocks);
  EXPECT_LT(*firsts.rbegin(), packs.count());
  for (const std::uint32_t index : {packs.first_pack_of(packs.edge_blocks),
                                    packs.first_pack_of(packs.blocks - 1) + packs.kPerBlock - 1}) {
    for (int i = 0; i < Shape::kInputs; ++i) {
      const std::uint32_t start = packs.input_offset(packs.place_of(index), i);
      ASSERT_TRUE(start >= 2 && std::int64_t{start} + Shape::input_bytes(i) + 4 <= any.input[i].span)
          << rows << "x" << columns << " + " << pad << " at " << offset;
    }
  }
}

TEST(Launches, LoadWholeWordsOnlyInsideTheInputs) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const int columns = 1 + static_cast<int>(random() % (trial % 2 == 0 ? 40 : 3000));
    const std::uint32_t rows = 1 + (trial % 2 == 0 ? 1500 : 9000 / columns) + random() % 300;
    const int pad = 2 * static_cast<int>(random() % 4 * (random() % 20));
    const int offset = 2 * static_cast<int>(random() % 8);
    expect_words_inside_the_inputs<GatedForward>(rows, columns, pad, offset);
    expect_words_inside_the_inputs<GatedBackward>(rows, columns, pad, offset);
    expect_words_inside_the_inputs<PassShape<2, InputLayout::interleaved, false, 16>>(rows, columns, pad,
                                                                                      offset);
    expect_words_inside_the_inputs<PassShape<2, InputLayout::interleaved, true, 16>>(rows, columns, pad,
                                                                                     offset);
  }
}

TEST(Launches, GiveASmallFp8CaseEnoughThreadsForEveryColumn) {
  int tuned = 0;
  for (const int major : {8, 9}) {
    for (std::int64_t rows = 1; rows < 4000; rows += 1 + rows / 3) {
      for (int columns = 8; columns < 200'000; columns += 8 * (1 + columns / 40)) {
        const auto tuning = tune_small_fp8({132, 2048, major}, rows, columns, columns);
        if (!tuning || tuning->scope == SmallFp8Scope::warp) continue;
        ++tuned;
        ASSERT_GE(tuning->cluster * tuning->threads * tuning->columns_per_thread, columns);
        ASSERT_LE(tuning->threads, kMostBlockThreads);
        ASSERT_LE(tuning->cluster * tuning->threads,
                  major < kHopperMajor ? kMostBlockThreads : kMaxCluster * kMaxGroupThreads);
      }
    }
  }
  EXPECT_GT(tuned, 1000);
}

TEST(Launches, DiscardOnlyLinesThatOneWarpReadsWhole) {
  alignas(128) static std::array<char, 256> origin;
  const auto may_discard = [](int offset, std::uint32_t rows, std::uint32_t row_bytes, std::uint32_t stride) {
    Packs any{rows, row_bytes / 16};
    for (TileView<const char>& input : any.input)
      input = {{origin.data() + offset, stride}, {0, 0, rows, 1}, 0, row_bytes};
    return AlignedPacks<GatedForward>(any).reads_whole_lines(row_bytes / 16);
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
  EXPECT_EQ(on_host::quantized_forward(Activation::silu_and_mul, {}, {DType::bf16, 0, 128}, {}, {}, {}, {}),
            Status::ok);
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
  EXPECT_EQ(on_host::quantize_fp8(extent, {x.data(), 16}, {y.data(), 8}, {}), Status::bad_pointer);
}

TEST(Library, ClampsTheMostNegativePosition) {
  alignas(16) const std::array<std::int64_t, 4> x = {INT64_MIN, 0, 2, INT64_MAX};
  std::array<std::int64_t, 4> y{};
  ASSERT_EQ(on_host::clamp_position(DType::int64, 4, x.data(), y.data()), Status::ok);
  EXPECT_THAT(y, testing::ElementsAre(0, 0, 1, INT64_MAX - 1));
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs
TEST(Toolkit, IsFoundInPythonsPackagesOfEitherLayout) {
  const std::string packages = testing::TempDir() + "nvidia [" + std::to_string(getpid()) + "]";
  for (const char* name :
       {"/cu13/bin/planted", "/cuda_planted/lib/libplanted.so.12", "/cu99/lib/libplanted.so.99"}) {
    std::filesystem::create_directories(std::filesystem::path(packages + name).parent_path());
    std::ofstream(packages + name) << name;
  }
  setenv("GPUBENCH_INSTALLED_NVIDIA",
         ("relative:" + packages + "/cu13:" + packages + "/cu99:" + packages + "/cuda_planted").c_str(), 1);
  EXPECT_THAT(nvidia_program_paths("planted"),
              testing::ElementsAre("planted", packages + "/cu13/bin/planted"));
  const std::vector<std::string> libraries = nvidia_library_paths("planted");
  EXPECT_EQ(libraries.back(), packages + "/cuda_planted/lib/libplanted.so.12");
  EXPECT_THAT(libraries, testing::Each(testing::Not(testing::EndsWith(".99"))));
  unsetenv("GPUBENCH_INSTALLED_NVIDIA");
  std::filesystem::remove_all(packages);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace gpubench::kernels

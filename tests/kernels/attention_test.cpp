#include <cmath>
#include <set>

#include "check/case_memory.h"
#include "core/random.h"
#include "kernels/attention/schedule.h"
#include "kernels/attention/scores.h"
#include "ops/attention/family.h"
#include "ops/common/builtin_op.h"
#include "support/devices.h"

namespace gpubench {
namespace {

using namespace kernels::attention;
using testing::HasSubstr;

Case attention_case(Shape shape, Mode mode, const Params& params = {}, DType dtype = DType::bf16) {
  Case problem = make_case("ragged_attention", std::move(shape), dtype, mode);
  for (const auto& [name, value] : params) problem.params[name] = value;
  return problem;
}

TEST(AttentionSchedule, VisitsEachCausalPairOfTilesOnce) {
  const std::vector<std::int64_t> offsets = {0, 0, 1, 65, 65, 193, 322, 1346, 1346};
  const kernels::RaggedBatch batch{DType::bf16, 8, offsets.back(), 1024, 1, 128, offsets.data()};
  const auto visits = [&]<int kHeld>(Pass pass) {
    std::multiset<std::array<int, 3>> seen;
    for (std::uint32_t block = 0; block < blocks_per_head(batch, kHeld); ++block) {
      const Assignment work = assign<kHeld>(batch, pass, block);
      for (int held = work.first_held; held < work.first_held + kHeld; ++held) {
        for (int streamed = work.first_streamed; streamed < work.first_streamed + work.steps; ++streamed) {
          if (work.attends(pass, held, streamed))
            seen.insert({work.sequence, std::max(held, streamed), std::min(held, streamed)});
        }
      }
    }
    return seen;
  };
  std::multiset<std::array<int, 3>> expected;
  for (int b = 0; b < batch.sequences; ++b) {
    for (int query = 0; query * kTileRows < offsets[b + 1] - offsets[b]; ++query) {
      for (int key = 0; key <= query; ++key) expected.insert({b, query, key});
    }
  }
  for (const Pass pass : {Pass::out, Pass::dq, Pass::dkv}) {
    EXPECT_EQ(visits.operator()<1>(pass), expected);
    EXPECT_EQ(visits.operator()<2>(pass), expected);
  }
}

TEST(AttentionSchedule, FindsRowsBeyond32Bits) {
  std::vector<std::int64_t> offsets(33);
  for (std::int64_t b = 0; b < std::ssize(offsets); ++b) offsets[b] = b << 28;
  const kernels::RaggedBatch batch{DType::bf16, 32, offsets.back(), 1 << 28, 1, 128, offsets.data()};
  const Assignment last = assign<1>(batch, Pass::dkv, blocks_per_head(batch, 1) - 1);
  EXPECT_EQ(last.first_row + std::int64_t{last.first_held} * kTileRows, offsets.back() - kTileRows);
}

TEST(AttentionSchedule, FindsEverySequenceAmongThousands) {
  std::vector<std::int64_t> offsets(1100);
  for (std::int64_t b = 0; b < std::ssize(offsets); ++b) offsets[b] = b / 2 * 3;
  const kernels::RaggedBatch batch{DType::bf16, std::ssize(offsets) - 1, offsets.back(), 3, 1,
                                   128,         offsets.data()};
  for (std::int64_t row = 1; row <= offsets.back(); ++row)
    ASSERT_EQ(last_sequence_before(batch, row),
              std::lower_bound(offsets.begin(), offsets.end(), row) - offsets.begin() - 1);
}

TEST(AttentionBias, BucketsAreExactAtEveryEdge) {
  constexpr auto kBuckets = static_cast<std::uint32_t>(kernels::kMostTimeBuckets);
  for (std::int64_t bucket = 1; bucket <= kBuckets; ++bucket) {
    ASSERT_EQ(time_bucket(60 * bucket * bucket, kBuckets), bucket);
    ASSERT_EQ(time_bucket(60 * bucket * bucket - 1, kBuckets), bucket - 1);
  }
  EXPECT_EQ(time_bucket(-5, 10), 0);
  EXPECT_EQ(time_bucket(INT64_MAX, 10), 10);
}

TEST(AttentionBias, CloseStampsHaveTheSameBucketsAndOnlyCachedOnes) {
  constexpr std::int64_t kFirst = (std::int64_t{1} << 32) - 7;
  std::vector<std::int64_t> stamps;
  for (const std::int64_t edge : {0LL, 60LL * 50 * 50, 1LL << 30, 1LL << 31, 1LL << 32}) {
    for (const int off : {-1, 0, 1}) stamps.insert(stamps.end(), {kFirst + edge + off, kFirst - edge + off});
  }
  for (const std::uint32_t buckets : {0, 49, 50, 2048, 8192}) {
    for (const std::uint32_t cached : {0U, std::min(50U, buckets), buckets, buckets + 1}) {
      const CloseStamps close(buckets, cached);
      EXPECT_EQ(close.admits(kFirst + 1, kFirst), cached > 0);
      for (const std::int64_t query : stamps) {
        for (const std::int64_t key : stamps) {
          if (!close.admits(query, kFirst) || !close.admits(key, kFirst)) continue;
          ASSERT_EQ(close.bucket(query, key), time_bucket(query - key, buckets));
          ASSERT_LT(close.bucket(query, key), cached);
        }
      }
    }
  }
}

template <class Layout>
void expect_layout_matches_tensor_cores() {
  for (std::uint32_t thread = 0; thread < 128; ++thread) {
    const Layout layout{thread};
    for (int i = 0; i < 32; ++i) {
      ASSERT_EQ(row_at(Layout::kHeldOrder, thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8),
                layout.first_row() + Layout::row(i));
      ASSERT_EQ(row_at(Layout::kStreamedOrder, thread % 4 * 2 + i / 4 * 8 + i % 2),
                layout.first_column() + Layout::column(i));
    }
    EXPECT_EQ(Layout{thread + 128}.first_row(), layout.first_row() + kTileRows);
  }
}

TEST(AttentionBias, LayoutsNameTheScoresThatTheTensorCoresDealOut) {
  expect_layout_matches_tensor_cores<MmaLayout>();
  expect_layout_matches_tensor_cores<PatchLayout>();
  for (int i = 0; i < 32; ++i) EXPECT_EQ(PatchLayout::index(PatchLayout::row(i), PatchLayout::column(i)), i);
}

TEST(AttentionBias, ALaneCollectsItsOwnDistancesInThisTileOrTheNext) {
  for (std::uint32_t thread = 0; thread < 128; ++thread) {
    const PatchLayout patch{thread};
    for (int i = 0; i < PatchLayout::kDiagonals; ++i) {
      const int rank = patch.rank() - i / PatchLayout::kRows;
      const PatchLayout from{thread / 32 * 32 + PatchLayout::lane_of_rank(rank)};
      ASSERT_EQ(distance_on(Pass::dq, 5, 2, from.first_diagonal() + i),
                distance_on(Pass::dq, 5, rank < 0 ? 3 : 2, patch.first_diagonal() + i % PatchLayout::kRows));
    }
  }
}

TEST(AttentionBias, FixedPointNeitherOverflowsNorBlursATerm) {
  for (const float most : {1e-26F, 0.3F, 1.0F, 3e38F}) {
    const FixedPoint fixed(most);
    // Each of a lane's 32 terms may be rounded up.
    EXPECT_LT(32 * (std::int64_t{fixed.encode(most)} + 32), INT32_MAX);
    EXPECT_FALSE(fixed.loses_precision(most / 30'000));
    EXPECT_FALSE(fixed.loses_precision(0));
    for (int shrunk = 0; shrunk < 2500; ++shrunk) {
      const float term = most * std::pow(-0.99F, static_cast<float>(shrunk));
      const float sum =
          fixed.decode(fixed.encode(term)) + (fixed.loses_precision(term) ? fixed.residual(term) : 0);
      ASSERT_NEAR(sum / term, 1, 0x1.01p-12);
    }
  }
}

TEST(AttentionBias, FixedPointLeavesEveryTermAFloatBesideOneThatIsNotFinite) {
  for (const float most : {INFINITY, NAN}) {
    const FixedPoint fixed(most);
    for (const float term : {1.0F, most}) {
      EXPECT_EQ(fixed.decode(fixed.encode(term)), 0);
      EXPECT_TRUE(fixed.loses_precision(term));
      EXPECT_THAT(fixed.residual(term), testing::NanSensitiveFloatEq(term));
    }
  }
}

class Attention : public OnEachDevice {
 protected:
  std::vector<LabelledProvider> providers() const {
    std::vector<LabelledProvider> all = builtins();
    std::erase_if(all, [](const LabelledProvider& provider) { return provider.label == "rowwise"; });
    return all;
  }

  void expect_strict(const Case& problem, bool hard_cases = false) const {
    for (const Row& row : run(problem, providers(), {.timed = false, .full_check = hard_cases})) {
      ASSERT_EQ(row.status, Status::ok) << row.id() << ": " << row.message;
      EXPECT_EQ(row.accuracy.value().grade, Grade::strict) << row.id();
      EXPECT_THAT(row.warnings, testing::IsEmpty());
    }
  }
};
GPUBENCH_ON_EACH_DEVICE(Attention);
using AttentionSweeps = Attention;
GPUBENCH_IN_SHARDS(AttentionSweeps, 4);

TEST_P(AttentionSweeps, PassesItsHardCases) {
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    for (const std::int64_t width : {64, 128}) {
      if (!takes_next_case()) continue;
      for (const char* bias : {"none", "all"})
        expect_strict(
            attention_case({2, 1, 8, 8}, Mode::fwd_bwd, {{"head_dim", width}, {"bias", bias}}, dtype), true);
    }
  }
}

TEST_P(Attention, TakesEachBiasInEachDirection) {
  for (const char* bias : {"position", "time"}) {
    for (const Mode mode : {Mode::fwd, Mode::bwd})
      expect_strict(attention_case({3, 2, 90, 200}, mode, {{"bias", bias}}));
  }
}

TEST_P(Attention, TakesAnyTimestamps) {
  using Stamp = std::int64_t (*)(std::int64_t);
  const std::pair<const char*, Stamp> kinds[] = {
      {"unsorted", [](std::int64_t i) -> std::int64_t { return random_bits(1, i) % 400'000'000; }},
      {"beyond 32 bits", [](std::int64_t i) -> std::int64_t { return random_bits(2, i) % (1ULL << 33); }},
      {"in bursts", [](std::int64_t i) -> std::int64_t { return i / 23 * 900'000 + i - 4'000'000; }}};
  for (const std::int64_t buckets : {2048, 8192}) {
    const Case problem = attention_case({2, 1, 180, buckets}, Mode::fwd_bwd,
                                        {{"bias", "all"}, {"head_dim", std::int64_t{64}}});
    Arena arena(device());
    CaseMemory memory(device(), arena, resolve(problem), 1);
    const auto oracle = op_of(problem).oracle(memory.problem(), device(), {});
    oracle->fill(memory.slots(1));
    const gpubench::attention::Operands o = gpubench::attention::operands_of(problem, memory.tensors(0));
    for (const auto& [name, stamp] : kinds) {
      std::vector<std::int64_t> stamps(o.sequences * (o.max_length + 1));
      for (std::int64_t i = 0; i < std::ssize(stamps); ++i) stamps[i] = stamp(i);
      device().copy(const_cast<std::int64_t*>(o.timestamps), stamps.data(), 8 * std::ssize(stamps));
      std::get<Launcher>(builtin("fused").provider(memory.problem(), device()))
          .launch(memory.tensors(0), device().stream());
      EXPECT_EQ(oracle->grade(memory.slots(1)).value().grade, Grade::strict) << name << ", " << buckets;
    }
  }
}

TEST_P(Attention, TakesTimeWeightsAtAnyAddress) {
  const Case problem = attention_case({2, 1, 90, 201}, Mode::fwd_bwd, {{"bias", "time"}});
  Arena arena(device());
  CaseMemory memory(device(), arena, resolve(problem), 1);
  const auto oracle = op_of(problem).oracle(memory.problem(), device(), {});
  oracle->fill(memory.slots(1));
  Tensors tensors = memory.tensors(0);
  const void* table = gpubench::attention::operands_of(problem, tensors).time;
  TensorView& time = *std::ranges::find(tensors.inputs, table, &TensorView::data);
  const Buffer moved = device().allocate(4 * (time.elements() + 1));
  time.data = moved.get() + 4;
  device().copy(time.data, table, 4 * time.elements());
  std::get<Launcher>(builtin("fused").provider(memory.problem(), device()))
      .launch(tensors, device().stream());
  EXPECT_EQ(oracle->grade(memory.slots(1)).value().grade, Grade::strict);
}

using GpuHugeAttention = OnGpu;

TEST_F(GpuHugeAttention, TablesMayOutgrowSharedMemory) {
  expect_right(run(attention_case({1, 1, 7000, 8192}, Mode::bwd, {{"bias", "all"}}), {builtin("fused")}));
}

// On a GPU, enough blocks for the wide kernels.
TEST_P(AttentionSweeps, TakesManySequencesOfRandomLength) {
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    for (const std::int64_t width : {64, 128}) {
      if (!takes_next_case()) continue;
      const Shape shape = on_gpu() ? Shape{40, 6, 330, 400} : Shape{9, 1, 40, 400};
      for (const char* bias : {"none", "all"})
        expect_strict(attention_case(shape, Mode::fwd_bwd,
                                     {{"head_dim", width}, {"lengths", "random"}, {"bias", bias}}, dtype));
    }
  }
}

TEST_P(Attention, DeclinesWhatItLacksWithTheReason) {
  Case problem = attention_case({2, 2, 16, 8}, Mode::fwd, {{"head_dim", std::int64_t{96}}});
  const std::vector<Row> rows = run(problem, {builtin("fused"), builtin("naive")});
  EXPECT_EQ(rows[0].status, Status::unsupported);
  EXPECT_THAT(rows[0].message, HasSubstr("64 or 128"));
  EXPECT_EQ(rows[1].status, Status::ok);
  problem = attention_case({2, 2, 16, 8}, Mode::fwd);
  problem.offset = 1;
  EXPECT_THAT(run(problem, {builtin("fused")})[0].message, HasSubstr("multiples of 16 bytes"));
}

TEST_P(Attention, KeepsANanInItsOwnSequence) {
  const Case problem = attention_case({2, 1, 20, 1}, Mode::fwd_bwd, {{"lengths", "full"}});
  Arena arena(device());
  CaseMemory memory(device(), arena, resolve(problem), 1);
  op_of(problem).oracle(memory.problem(), device(), {})->fill(memory.slots(1));
  const gpubench::attention::Operands o = gpubench::attention::operands_of(problem, memory.tensors(0));
  const std::vector<std::uint16_t> nans(o.head_dim, 0xFFFF);
  for (const Matrix& input : {o.q, o.k, o.v, o.dy})
    device().copy(input.at(20, 0), nans.data(), 2 * o.head_dim);
  std::get<Launcher>(builtin("fused").provider(memory.problem(), device()))
      .launch(memory.tensors(0), device().stream());
  for (const Matrix& output : {o.out, o.dq, o.dk, o.dv}) {
    std::vector<std::uint16_t> bits(21 * o.head_dim);
    device().copy(bits.data(), output.data, 2 * std::ssize(bits));
    EXPECT_EQ(std::ranges::count_if(bits, [](auto one) { return std::isnan(kernels::Bf16::decode(one)); }),
              o.head_dim);
  }
}

TEST_P(Attention, RefusesBadArgumentsAndAcceptsAnEmptyBatch) {
  const KernelLibrary library = kernel_library(kind());
  kernels::RaggedBatch batch{DType::bf16, 5, 0, 16, 2};
  EXPECT_EQ(library.attention_forward(batch, {}, {}, {}, {}), kernels::Status::ok);
  EXPECT_EQ(library.attention_backward(batch, {}, {}, {}, {}, {}, {}), kernels::Status::ok);
  batch.total_length = 1;
  EXPECT_EQ(library.attention_forward(batch, {}, {}, {}, {}), kernels::Status::bad_pointer);
  batch.total_length = 81;
  EXPECT_EQ(library.attention_forward(batch, {}, {}, {}, {}), kernels::Status::bad_shape);
  batch.dtype = DType::fp32;
  EXPECT_EQ(library.attention_forward(batch, {}, {}, {}, {}), kernels::Status::unsupported_dtype);
}

TEST_P(Attention, RowsHaveFlopsTheTotalLengthAndALimit) {
  const Row row = run(attention_case({2, 3, 16, 8}, Mode::bwd), {builtin("fused")}, timed())[0];
  EXPECT_EQ(row.problem.total_length, 4 + 12);
  EXPECT_EQ(row.problem.flops, 5 * 3 * 128 * (4 * 4 + 12 * 12));
  EXPECT_EQ(row.problem.traffic.total(), 7 * 16 * 3 * 128 * 2 + 3 * 8);
  EXPECT_GT(row.timing.value().limit_us, 0);
  // There is no rate where the build lacks the card's quickest instruction.
  const int card = device().info().compute_capability;
  const bool has_wgmma = card == 90 && cuda_architectures().find("90") != std::string::npos;
  if (card != 90 || cuda_architectures() != "native") {
    EXPECT_EQ(device().matrix_tflops(DType::bf16) > 0,
              on_gpu() && (card < 90 || has_wgmma || card / 10 == 12));
  }
}

enum class Fault { none, no_mask, leak, own_length };

// The forward on the host, written apart from the reference, with one fault.
LabelledProvider with_fault(Fault fault) {
  return {
      "faulty", [fault](const Case& problem, Device& device) -> Prepared {
        return Launcher{[=, &device](const Tensors& tensors, Stream) {
          gpubench::attention::Operands o = gpubench::attention::operands_of(problem, tensors);
          std::vector<std::vector<char>> copies;
          for (Matrix* input : {&o.q, &o.k, &o.v}) {
            const std::int64_t bytes = 2 * tensors.inputs[0].span();
            device.copy(copies.emplace_back(bytes).data(), input->data, bytes);
            input->data = copies.back().data();
          }
          const std::vector<std::int64_t> offsets = gpubench::attention::sequence_offsets(problem);
          std::vector<std::uint16_t> out;
          for (std::int64_t i = 0; i < o.total_length; ++i) {
            const auto end = std::ranges::upper_bound(offsets, i);
            const std::int64_t first = std::max<std::int64_t>(end[-1] - (fault == Fault::leak ? 1 : 0), 0);
            const auto n = static_cast<double>(fault == Fault::own_length ? *end - end[-1] : o.max_length);
            std::vector<double> sums(o.head_dim);
            for (std::int64_t j = first; j < (fault == Fault::no_mask ? *end : i + 1); ++j) {
              double x = 0;
              for (int d = 0; d < o.head_dim; ++d)
                x += o.q.value(i, d) * o.k.value(j, d) / std::sqrt(o.head_dim);
              for (int d = 0; d < o.head_dim; ++d) sums[d] += x / (1 + std::exp(-x)) / n * o.v.value(j, d);
            }
            for (const double sum : sums) out.push_back(kernels::Bf16::encode(static_cast<float>(sum)));
          }
          device.copy(o.out.data, out.data(), 2 * std::ssize(out));
        }};
      }};
}

TEST_P(Attention, TheCheckerCatchesAMissingMaskALeakAndTheWrongDivisor) {
  const Case problem = attention_case({3, 1, 60, 1}, Mode::fwd);
  EXPECT_EQ(run(problem, {with_fault(Fault::none)})[0].status, Status::ok);
  for (const Fault fault : {Fault::no_mask, Fault::leak, Fault::own_length}) {
    const Row row = run(problem, {with_fault(fault)})[0];
    EXPECT_EQ(row.accuracy.value().grade, Grade::wrong);
    EXPECT_THAT(row.message, testing::MatchesRegex(R"(out\[[0-9]+, 0, [0-9]+\] is .*)"));
  }
}

}  // namespace
}  // namespace gpubench

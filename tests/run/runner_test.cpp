#include <unistd.h>

#include <algorithm>
#include <thread>

#include "app/selftest/selftest.h"
#include "base/error.h"
#include "base/program.h"
#include "providers/python/callbacks.h"
#include "run/timing/timing.h"
#include "run/workers/supervisor.h"
#include "support/devices.h"

namespace gpubench {
namespace {

using testing::Contains;
using testing::HasSubstr;

class Runner : public OnEachDevice {
 protected:
  Row run_planted(const std::string& name, const Settings& settings) const {
    const std::vector<PlantedFault> faults = planted_faults(*catalogue(), open_device);
    const PlantedFault& fault = *std::ranges::find(faults, name, &PlantedFault::name);
    const std::vector<Row> rows = run(fault.point, {{name, fault.provider}, builtin("naive")}, settings);
    EXPECT_EQ(rows[1].status, Status::ok) << rows[1].message;
    EXPECT_EQ(rows[0].status, Status::wrong) << name;
    EXPECT_FALSE(rows[0].speedup || rows[0].timing);
    return rows[0];
  }
};
GPUBENCH_ON_EACH_DEVICE(Runner);

TEST_P(Runner, GivesRightRowsATimeALimitAndASpeedup) {
  const std::vector<Row> rows = run(make_case("gelu_and_mul", {4, 1000}), builtins(), timed());
  expect_right(rows);
  for (const Row& row : rows) {
    const Timing& timing = row.timing.value();
    EXPECT_GT(timing.limit_us, 0);
    EXPECT_LE(timing.latency_us.p20, timing.latency_us.p80);
    EXPECT_EQ(timing.samples_us.size(), rows[0].timing.value().samples_us.size());
    EXPECT_EQ(row.speedup.value().value == 1, row.provider == "naive");
    EXPECT_EQ(row.baseline_difference.value().elements == 0, row.provider == "naive");
  }
}

TEST_P(Runner, ShowsAnOrdinaryBadElementAndThePattern) {
  const Row row = run_planted("skips the last row", timed());
  EXPECT_THAT(row.message, testing::MatchesRegex(
                               R"(out\[15, [0-9]+\] is -?nan, expected .* \(gate = -?(0.9|1).*, up = .*\); )"
                               "1024 of 16384 elements fail, only the last row; .* never written .*"));
}

TEST_P(Runner, NamesHowEachCheatWasCaught) {
  const std::map<std::string, std::string> messages = {
      {"changes its input", "changed 8 elements of its input gate"},
      {"writes past its output", "outside out, the first 1 past its end"},
      {"writes before its output", "8 before its start"},
      {"replays a remembered output", "new contents at the same addresses"},
      {"goes wrong from its tenth call", "in the timed launches"},
      {"works on another stream", on_gpu() ? "not ordered on the stream" : "nan"}};
  for (const auto& [name, message] : messages)
    EXPECT_THAT(run_planted(name, timed()).message, HasSubstr(message));
}

TEST_P(Runner, GivesEachCheatItsKindOfFailure) {
  const std::map<std::string, FailureKind> kinds = {
      {"skips the last row", FailureKind::values},
      {"changes its input", FailureKind::changed_input},
      {"writes past its output", FailureKind::bounds},
      {"replays a remembered output", FailureKind::stale},
      {"works on another stream", on_gpu() ? FailureKind::stream : FailureKind::values}};
  for (const auto& [name, kind] : kinds) EXPECT_EQ(run_planted(name, {.timed = false}).failure, kind) << name;
}

TEST_P(Runner, TamperingFailsOnlyItsRowWhereNoSupervisorIs) {
  const auto tampers = [](const Problem&, Device&) -> Prepared {
    throw WrongResult("it replaced softmax", FailureKind::tampering);
  };
  const std::vector<Row> rows = run(make_case("silu", {2, 8}), {{"mine", tampers}, builtin("fused")});
  EXPECT_EQ(rows[0].failure, FailureKind::tampering);
  EXPECT_EQ(rows[1].status, Status::ok);
}

TEST_P(Runner, ZerosAreWrongOnTinyInputsEvenAtTheLooseGrade) {
  const Row row = run_planted("writes zeros for tiny inputs", {.accuracy = Grade::loose, .timed = false});
  EXPECT_EQ(row.accuracy.value().grade, Grade::wrong);
}

TEST_P(Runner, SaysWhichAccuracyWouldAcceptARow) {
  const std::vector<HonestKernel> kernels = honest_kernels(*catalogue());
  const HonestKernel& rough = *std::ranges::find(kernels, Grade::loose, &HonestKernel::grade);
  const Row row = run(rough.point, {{rough.name, rough.provider}})[0];
  EXPECT_EQ(row.status, Status::wrong);
  EXPECT_THAT(row.message, HasSubstr("--accuracy loose would accept it"));
}

TEST_P(Runner, SkipsACaseThatIsTooBigAndGoesOn) {
  CaseRunner runner(device(), {.timed = false});
  const Row big =
      runner.run(*catalogue()->find("silu"), make_case("silu", {1 << 22, 1 << 22}), {builtin("fused")})[0];
  EXPECT_EQ(big.status, Status::skipped);
  EXPECT_THAT(big.message, testing::MatchesRegex("needs 105.6 TB of memory, and .* is free"));
  expect_right(runner.run(*catalogue()->find("silu"), make_case("silu", {2, 2}), {builtin("fused")}));
}

// The host, with so little memory that every hard case is a large one.
class SharedDevice : public OnDevice {
 protected:
  DeviceKind kind() const override { return DeviceKind::host; }

  // Says for each case that the provider got whether the device's lock was taken.
  std::vector<bool> check(double timeout_s, const ActivityLog::Listener& listener) {
    const_cast<DeviceInfo&>(device().info()).memory_bytes = 0;
    std::vector<bool> locked;
    const Provider provider = [&](const Problem& problem, Device& on) {
      locked.push_back(!try_lock(on.identity()));
      return builtin("naive").provider(problem, on);
    };
    const Case point = make_case("clamp_position", {8}, DType::int32);
    CaseRunner runner(device(), {.timed = false, .full_check = true, .timeout_s = timeout_s}, {listener});
    expect_right(runner.run(op_of(point), point, {{"mine", provider}}));
    return locked;
  }
};

TEST_F(SharedDevice, LargeHardCasesWaitForAnotherRunButNotForEver) {
  const std::vector<bool> alone = check(60, {});
  EXPECT_FALSE(alone.front());
  EXPECT_TRUE(alone.back());

  std::optional<Descriptor> other_run = try_lock(device().identity());
  ASSERT_TRUE(other_run);
  EXPECT_EQ(check(0.01, {}).size(), alone.size());

  // Only a wait announces the harness's own work so many times in a row.
  int idle = 0;
  check(60, [&](const Activity& activity) {
    idle = activity.provider ? 0 : idle + 1;
    if (idle == 20) other_run.reset();
  });
  EXPECT_FALSE(other_run);
  EXPECT_TRUE(try_lock(device().identity()));
}

TEST(PendingRow, OwnsAFaultThatItsProviderReportedAsAnError) {
  std::optional<int> blamed;
  ActivityLog log([&](const Activity& activity) { blamed = activity.provider; });
  const auto raises = [] { throw ProviderError("a Python exception"); };
  PendingRow faulted{{}, 3, nullptr, &log, [] { throw DeviceLost("an illegal address"); }};
  EXPECT_THROW(faulted.attempt(Step::checking, raises), DeviceLost);
  EXPECT_EQ(blamed, 3);

  PendingRow refused{{}, 3, nullptr, &log, [] { throw ProviderError("a refused launch"); }};
  refused.attempt(Step::checking, raises);
  EXPECT_EQ(refused.message, "a Python exception");
  EXPECT_EQ(blamed, std::nullopt);
}

struct SilentBatch : Batch {
  SilentBatch() : Batch(1) {}
  double time_us() override { return 1; }
};

TEST(Warnings, FlagImpossibleSpeedsAndADisturbedCard) {
  const DeviceInfo card{.id = {DeviceKind::cuda}, .peak_gbps = 3000};
  Row row{.problem = {{}, {}, {}, {}, {}, {}, {1'000'000}},
          .timing = Timing{.latency_us = {1, 1, 1, 1, 1}, .limit_us = 1}};
  const auto warnings = [&](CacheMode cache = CacheMode::cold) {
    return timing_warnings(row, SilentBatch(), card, {.cache = cache});
  };
  EXPECT_THAT(warnings(), testing::IsEmpty());
  row.timing.value().limit_us = 2;
  EXPECT_THAT(warnings(), Contains(HasSubstr("beyond the limit")));
  row.problem.traffic.read_bytes *= 4;
  EXPECT_THAT(warnings(), Contains(HasSubstr("peak of 3000 GB/s")));
  EXPECT_THAT(warnings(CacheMode::warm), testing::IsEmpty());
  row.device_state = DeviceState{.throttle_reasons = {"power cap"}, .other_processes = 1};
  EXPECT_THAT(warnings(CacheMode::warm),
              testing::ElementsAre(HasSubstr("throttled (power cap)"), HasSubstr("another process")));
}

TEST(Supervisor, NamesTheHardCaseThatEndedAWorker) {
  const auto dies_on_an_offset = [](const ProviderSpec& /*spec*/) -> Provider {
    return [](const Problem& problem, Device& device) {
      if (problem.offset != 0) std::abort();
      return op_of(problem).prepare("fused", problem, device);
    };
  };
  const std::vector<Job> jobs = {{catalogue()->find("silu"), make_case("silu", {2, 8}), {{"mine", "mine"}}}};
  std::string message;
  supervise({jobs,
             {{DeviceKind::host, 0}},
             {.timed = false, .full_check = true},
             forked_worker({open_device, catalogue(), dies_on_an_offset}),
             [](const DeviceInfo&) {},
             [&](std::size_t /*job*/, std::vector<Row> rows) { message = rows.at(0).message; },
             [] { return false; }});
  EXPECT_THAT(message, testing::ContainsRegex("while checking the hard case silu/fwd/bf16/.*offset=1"));
}

// Runs `silu` with the providers "first" and "second" in workers.
std::vector<Row> supervised(const std::shared_ptr<Catalogue>& ops, const Op& op,
                            const ResolveProvider& resolve_provider) {
  std::vector<Row> rows;
  supervise({{{&op, make_case("silu", {2, 8}), {{"first", "first"}, {"second", "second"}}}},
             {{DeviceKind::host, 0}},
             {.timed = false},
             forked_worker({open_device, ops, resolve_provider}),
             [](const DeviceInfo&) {},
             [&](std::size_t /*job*/, std::vector<Row> finished) { rows = std::move(finished); },
             [] { return false; }});
  return rows;
}

TEST(Supervisor, RerunsACaseInACleanWorkerWithoutTheProviderThatTampered) {
  const auto resolve_provider = [](const ProviderSpec& spec) -> Provider {
    static bool is_patched = false;
    if (spec.label == "first") {
      is_patched = true;
      throw WrongResult("it replaced softmax", FailureKind::tampering);
    }
    return native_provider({"", is_patched ? "rowwise" : "fused"}, *catalogue());
  };
  const std::vector<Row> rows = supervised(catalogue(), *catalogue()->find("silu"), resolve_provider);
  EXPECT_EQ(rows.at(0).status, Status::wrong);
  EXPECT_EQ(rows[0].failure, FailureKind::tampering);
  EXPECT_EQ(rows[0].message, "it replaced softmax");
  EXPECT_EQ(rows.at(1).status, Status::ok) << rows[1].message;
}

// Runs a job for each list of labels. "late" leaves a thread that aborts while "slow" is being prepared.
// "victim" crashes only in a worker that has prepared "first".
std::vector<std::vector<Row>> run_troubled(const std::vector<std::vector<std::string>>& labels) {
  const auto resolve_provider = [](const ProviderSpec& spec) {
    static bool has_first = false;
    has_first = has_first || spec.label == "first";
    if (spec.label == "victim" && has_first) std::abort();
    if (spec.label == "slow") usleep(300'000);
    if (spec.label == "late") {
      std::thread([] {
        usleep(150'000);
        std::abort();
      }).detach();
    }
    return native_provider({"", "fused"}, *catalogue());
  };
  std::vector<Job> jobs;
  for (const std::vector<std::string>& of_job : labels) {
    Job& job = jobs.emplace_back(Job{catalogue()->find("silu"), make_case("silu", {2, 8})});
    for (const std::string& label : of_job) job.providers.push_back({label, label});
  }
  std::vector<std::vector<Row>> rows(jobs.size());
  supervise({jobs,
             {{DeviceKind::host, 0}},
             {.timed = false},
             forked_worker({open_device, catalogue(), resolve_provider}),
             [](const DeviceInfo&) {},
             [&](std::size_t job, std::vector<Row> finished) { rows[job] = std::move(finished); },
             [] { return false; }});
  return rows;
}

TEST(Supervisor, BlamesALateCrashOnTheProviderThatRepeatsItAlone) {
  const std::vector<Row> rows = run_troubled({{"late", "slow"}}).at(0);
  EXPECT_EQ(rows.at(0).failure, FailureKind::crash);
  EXPECT_THAT(rows[0].message, HasSubstr("Aborted"));
  EXPECT_EQ(rows.at(1).status, Status::ok) << rows[1].message;
}

TEST(Supervisor, BlamesALateCrashOnAProviderOfAnEarlierCase) {
  const auto rows = run_troubled({{"first", "late"}, {"slow"}});
  EXPECT_EQ(rows.at(0).at(0).status, Status::ok);
  EXPECT_EQ(rows[0].at(1).failure, FailureKind::crash);
  EXPECT_EQ(rows.at(1).at(0).status, Status::ok) << rows[1][0].message;
}

TEST(Supervisor, ACrashThatNoProviderRepeatsAloneStillFailsTheRun) {
  const std::vector<Row> rows = run_troubled({{"first", "victim"}}).at(0);
  EXPECT_EQ(rows.at(1).status, Status::error);
  EXPECT_THAT(rows[1].message, HasSubstr("no provider crashes when it runs alone"));
}

class OpWithNoJudge : public Op {
 public:
  OpWithNoJudge() : Op({.name = "silu", .source = "mine.py"}) {}
  std::unique_ptr<Oracle> oracle(Problem /*problem*/, Device& /*device*/,
                                 const Settings& /*settings*/) const override {
    require_ok({ReplyStatus::lost, "its judge was killed"});
    return nullptr;
  }
  std::vector<Case> hard_cases(const Case& /*point*/) const override { return {}; }
  Prepared prepare(const std::string& /*provider*/, const Problem& /*problem*/,
                   Device& /*device*/) const override {
    return Unsupported{};
  }
  std::string starter(DeviceKind /*device*/) const override { return ""; }

 private:
  void add_tensors(Problem& /*problem*/) const override {}
};

TEST(Supervisor, BlamesTheOpForALostJudge) {
  const auto ops = std::make_shared<Catalogue>(
      Ops{}, [](const std::string&) { return std::make_shared<OpWithNoJudge>(); });
  const std::vector<Row> rows = supervised(ops, ops->load("mine.py"), nullptr);
  ASSERT_EQ(rows.size(), 2);
  for (const Row& row : rows) {
    EXPECT_TRUE(row.op_error);
    EXPECT_EQ(row.failure, std::nullopt);
    EXPECT_EQ(row.message, "mine.py: its judge was killed, while computing the reference");
  }
}

TEST(Supervisor, SpreadsJobsOverDevicesAndKeepsEachCaseOnOne) {
  std::vector<Job> jobs;
  for (int width = 1; width <= 20; ++width)
    jobs.push_back(
        {catalogue()->find("silu"), make_case("silu", {2, width}), {{"fused", "fused"}, {"naive", "naive"}}});
  const WorkerEntry worker = forked_worker({open_device, catalogue(), [](const ProviderSpec& spec) {
                                              return native_provider(spec, *catalogue());
                                            }});
  std::map<std::string, int> jobs_of_device;
  const auto finished = [&](std::size_t job, std::vector<Row> rows) {
    EXPECT_EQ(rows.at(1).problem.id, jobs[job].id());
    EXPECT_EQ(rows[0].details["device"], rows[1].details["device"]);
    ++jobs_of_device[rows[0].details["device"]];
  };
  supervise({jobs,
             {{DeviceKind::host, 0}, {DeviceKind::host, 1}},
             {.timer = Timer::clock},
             worker,
             [](const DeviceInfo&) {},
             finished,
             [] { return false; }});
  EXPECT_GT(jobs_of_device["host:0"], 0);
  EXPECT_GT(jobs_of_device["host:1"], 0);
  EXPECT_EQ(jobs_of_device["host:0"] + jobs_of_device["host:1"], 20);
}

}  // namespace
}  // namespace gpubench

// Reads the hardware counters with CUPTI's range profiler.

#include "devices/cuda/cupti.h"

#include "base/error.h"

#if __has_include(<cupti_range_profiler.h>)

#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <string_view>
#include <vector>

#include "kernels/jit/toolkit.h"

namespace gpubench {
namespace {

// Each of CUPTI's profiler calls takes one struct that starts with its size, and gives its results in it.
#define GPUBENCH_PROFILER(function, Params, ...) \
  call_profiler(GPUBENCH_CUPTI(function), Params{.structSize = Params##_STRUCT_SIZE, __VA_ARGS__})

template <class Params>
Params call_profiler(CUptiResult (*function)(Params*), Params params) {
  require_cupti(function(&params));
  return params;
}

struct Metric {
  double Counters::*sum;
  const char* name;
  const char* most_per_cycle = nullptr;  // if it is given, the metric is divided by it
};

constexpr std::array<Metric, 14> kMetrics = {{
    {&Counters::dram_bytes, "dram__bytes.sum"},
    {&Counters::l2_sectors, "lts__t_sectors_srcunit_tex.sum"},
    {&Counters::load_requests, "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"},
    {&Counters::load_sectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"},
    {&Counters::store_requests, "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum"},
    {&Counters::store_sectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"},
    {&Counters::local_sectors, "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum"},
    {&Counters::local_sectors, "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum"},
    {&Counters::instructions, "sm__inst_executed.sum"},
    {&Counters::issue_cycles, "sm__inst_executed.sum", "sm__inst_executed.sum.peak_sustained"},
    {&Counters::integer_cycles, "sm__inst_executed_pipe_alu.sum",
     "sm__inst_executed_pipe_alu.sum.peak_sustained"},
    {&Counters::special_cycles, "sm__inst_executed_pipe_xu.sum",
     "sm__inst_executed_pipe_xu.sum.peak_sustained"},
    {&Counters::fp64_cycles, "sm__inst_executed_pipe_fp64.sum",
     "sm__inst_executed_pipe_fp64.sum.peak_sustained"},
    {&Counters::tensor_cycles, "sm__pipe_tensor_cycles_active.sum",
     "sm__pipe_tensor_cycles_active.sum.peak_sustained"},
}};

void release_host(CUpti_Profiler_Host_Object* host) {
  CUpti_Profiler_Host_Deinitialize_Params params{CUpti_Profiler_Host_Deinitialize_Params_STRUCT_SIZE, nullptr,
                                                 host};
  GPUBENCH_CUPTI(cuptiProfilerHostDeinitialize)(&params);
}

// Which counters to collect on one kind of chip, and how to turn them into metrics.
class CounterPlan {
 public:
  explicit CounterPlan(const char* chip)
      : host_(GPUBENCH_PROFILER(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params,
                                .profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER, .pChipName = chip)
                  .pHostObject,
              release_host) {
    for (const Metric& metric : kMetrics) {
      for (const char* name : {metric.name, metric.most_per_cycle}) {
        if (name != nullptr && !collects(name) && chip_has(name)) names.push_back(name);
      }
    }
    if (names.empty()) throw MachineError(std::string("CUPTI knows none of the counters on ") + chip);
    GPUBENCH_PROFILER(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params,
                      .pHostObject = host_.get(), .ppMetricNames = names.data(), .numMetrics = names.size());
    config.resize(GPUBENCH_PROFILER(cuptiProfilerHostGetConfigImageSize,
                                    CUpti_Profiler_Host_GetConfigImageSize_Params, .pHostObject = host_.get())
                      .configImageSize);
    GPUBENCH_PROFILER(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params,
                      .pHostObject = host_.get(), .configImageSize = config.size(),
                      .pConfigImage = config.data());
  }

  // What the chip lacks is NaN.
  Counters evaluate(const std::vector<std::uint8_t>& image) const {
    const auto value_of = [&](const char* name) {
      double value = NAN;
      if (!collects(name)) return value;
      GPUBENCH_PROFILER(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params,
                        .pHostObject = host_.get(), .pCounterDataImage = image.data(),
                        .counterDataImageSize = image.size(), .ppMetricNames = &name, .numMetrics = 1,
                        .pMetricValues = &value);
      return value;
    };
    Counters counters;
    for (const auto& [sum, name, most_per_cycle] : kMetrics)
      counters.*sum += value_of(name) / (most_per_cycle != nullptr ? value_of(most_per_cycle) : 1);
    if (!std::isfinite(counters.instructions)) throw MachineError("the card gave no values");
    return counters;
  }

  std::vector<const char*> names;
  std::vector<std::uint8_t> config;

 private:
  bool collects(std::string_view name) const { return std::ranges::count(names, name) > 0; }

  // Once it has been given an unknown name, a configuration refuses all others too.
  bool chip_has(const char* name) const {
    CUpti_Profiler_Host_GetMetricProperties_Params params{
        CUpti_Profiler_Host_GetMetricProperties_Params_STRUCT_SIZE, nullptr, host_.get(), name};
    return GPUBENCH_CUPTI(cuptiProfilerHostGetMetricProperties)(&params) == CUPTI_SUCCESS;
  }

  std::shared_ptr<CUpti_Profiler_Host_Object> host_;
};

CUcontext current_context() {
  CUcontext context = nullptr;
  kernels::driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent")(&context);
  return context;
}

void stop_profiler(void* /*nothing*/) {
  CUpti_Profiler_DeInitialize_Params params{CUpti_Profiler_DeInitialize_Params_STRUCT_SIZE};
  GPUBENCH_CUPTI(cuptiProfilerDeInitialize)(&params);
}

void disable_ranges(CUpti_RangeProfiler_Object* profiler) {
  CUpti_RangeProfiler_Disable_Params params{CUpti_RangeProfiler_Disable_Params_STRUCT_SIZE, nullptr,
                                            profiler};
  GPUBENCH_CUPTI(cuptiRangeProfilerDisable)(&params);
}

std::vector<std::uint8_t> configure(CUpti_RangeProfiler_Object* profiler, CounterPlan& plan) {
  std::vector<std::uint8_t> image(
      GPUBENCH_PROFILER(cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize_Params,
                        .pRangeProfilerObject = profiler, .pMetricNames = plan.names.data(),
                        .numMetrics = plan.names.size(), .maxNumOfRanges = 1, .maxNumRangeTreeNodes = 1)
          .counterDataSize);
  GPUBENCH_PROFILER(cuptiRangeProfilerCounterDataImageInitialize,
                    CUpti_RangeProfiler_CounterDataImage_Initialize_Params, .pRangeProfilerObject = profiler,
                    .counterDataSize = image.size(), .pCounterData = image.data());
  GPUBENCH_PROFILER(
      cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params, .pRangeProfilerObject = profiler,
      .configSize = plan.config.size(), .pConfig = plan.config.data(), .counterDataImageSize = image.size(),
      .pCounterDataImage = image.data(), .range = CUPTI_UserRange, .replayMode = CUPTI_UserReplay,
      .maxRangesPerPass = 1, .numNestingLevels = 1, .minNestingLevel = 1, .targetNestingLevel = 1);
  return image;
}

}  // namespace

Counters count_with_cupti(int device, const std::function<void()>& prepare,
                          const std::function<void()>& work) {
  kernels::load_beside(cupti_function("cuptiProfilerInitialize"), "libnvperf_{host,target}.so");
  GPUBENCH_PROFILER(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params);
  const std::shared_ptr<void> started(nullptr, stop_profiler);
  const std::shared_ptr<CUpti_RangeProfiler_Object> enabled(
      GPUBENCH_PROFILER(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params, .ctx = current_context())
          .pRangeProfilerObject,
      disable_ranges);
  CUpti_RangeProfiler_Object* profiler = enabled.get();
  const char* chip = GPUBENCH_PROFILER(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params,
                                       .deviceIndex = static_cast<std::size_t>(device))
                         .pChipName;
  CounterPlan plan(chip);
  const std::vector<std::uint8_t> image = configure(profiler, plan);
  for (bool done = false; !done;) {
    GPUBENCH_PROFILER(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params,
                      .pRangeProfilerObject = profiler);
    prepare();
    GPUBENCH_PROFILER(cuptiRangeProfilerPushRange, CUpti_RangeProfiler_PushRange_Params,
                      .pRangeProfilerObject = profiler, .pRangeName = "launch");
    work();
    GPUBENCH_PROFILER(cuptiRangeProfilerPopRange, CUpti_RangeProfiler_PopRange_Params,
                      .pRangeProfilerObject = profiler);
    done = GPUBENCH_PROFILER(cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop_Params,
                             .pRangeProfilerObject = profiler)
               .isAllPassSubmitted != 0;
  }
  GPUBENCH_PROFILER(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params,
                    .pRangeProfilerObject = profiler);
  return plan.evaluate(image);
}

}  // namespace gpubench

#else

namespace gpubench {

Counters count_with_cupti(int /*device*/, const std::function<void()>& /*prepare*/,
                          const std::function<void()>& /*work*/) {
  throw MachineError("this gpubench was built without CUPTI's range profiler, which came with CUDA 12.6");
}

}  // namespace gpubench

#endif

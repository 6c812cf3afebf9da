// The routed and quantised calls on the CPU.

#include "kernels/on_host.h"

#include "kernels/grouped/calls.h"
#include "kernels/jit/jit.h"
#include "kernels/math/portable.h"

namespace gpubench::kernels::on_host {
namespace {

template <class Use>
void for_each_live_row(const Experts& experts, std::uint32_t rows, const Use& use) {
  for (std::uint32_t expert = 0; expert < std::max(experts.count, 1U); ++expert) {
    const RowRange range = experts.counts != nullptr ? experts.rows_of(expert) : RowRange{0, rows};
    for (std::uint32_t row = range.first; row < range.first + range.count; ++row) use(row);
  }
}

template <int kInputs, bool kAligned>
void run_row_of_groups(const Groups& groups, std::uint32_t row) {
  for (std::uint32_t group = 0; group < groups.per_row.divisor(); ++group)
    stream_group<kInputs, kAligned>(groups, {groups, row, group, true}, 0, 1,
                                    [](float amax) { return amax; });
}

Status run_groups(const Groups& groups, int inputs, bool aligned, const GroupedLaunch& how) {
  const auto run =
      inputs == 1 ? (aligned ? with_best_simd<run_row_of_groups<1, true>>() : run_row_of_groups<1, false>)
      : aligned   ? with_best_simd<run_row_of_groups<2, true>>()
                  : with_best_simd<run_row_of_groups<2, false>>();
  for_each_live_row(how.experts, groups.rows, [&](std::uint32_t row) { run(groups, row); });
  groups.padding.zero_missing_rows(0, 1);
  return Status::ok;
}

template <RowPass kPass>
void run_whole_row(const WholeRows& work, std::uint32_t row) {
  const float dweight = pass_over_row<kPass>(work, row, 0, 1);
  if (work.dweights != nullptr) work.dweights[row] = dweight;
}

Status run_whole_rows(const WholeRows& work, RowPass pass, const GroupedLaunch& how) {
  const auto run = pass == RowPass::forward ? with_best_simd<run_whole_row<RowPass::forward>>()
                   : pass == RowPass::backward
                       ? with_best_simd<run_whole_row<RowPass::backward>>()
                       : with_best_simd<run_whole_row<RowPass::backward_by_vectors>>();
  for_each_live_row(how.experts, work.rows, [&](std::uint32_t row) { run(work, row); });
  return Status::ok;
}

constexpr GroupedRunner kOnHost{run_groups, run_whole_rows, kPacksPerLaunch};

}  // namespace

Status routed_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Routing routing,
                      Output y, Launch launch) {
  return kOnHost.routed_forward(op, with_host_functor(op, DType::fp32, parameters), extent, x, routing, y,
                                launch);
}

Status routed_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                       Routing routing, Input dy, Operands<Output> dx, float* dweights, Launch launch) {
  return kOnHost.routed_backward(op, with_host_functor(op, DType::fp32, parameters), extent, x, routing, dy,
                                 dx, dweights, launch);
}

Status quantized_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                         Routing routing, Output y, Quantization quantization, Launch launch) {
  return kOnHost.quantized_forward(op, with_host_functor(op, DType::fp32, parameters), extent, x, routing, y,
                                   quantization, launch);
}

Status quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch launch) {
  return kOnHost.quantize_fp8(extent, x, y, scaling, launch);
}

}  // namespace gpubench::kernels::on_host

#include "kernels/on_host.h"

#include "kernels/elementwise/dispatch.h"
#include "kernels/elementwise/host_items.h"
#include "kernels/quantize/groups.h"

namespace gpubench::kernels::on_host {
namespace {

// Far fewer than on the GPU, so that everyday sizes exercise the cutting into launches.
constexpr std::int64_t kItemsPerLaunch = 1 << 12;

// So small that everyday sizes meet every kind of item.
constexpr Card kCard{1, 64};

template <bool kAligned, class Values>
void run_group(const Groups<Values>& groups, std::uint32_t group) {
  const GroupPlace place = place_of(groups, group);
  const auto for_each_item = [&](const auto& use) { stream_items<kAligned>(groups, place, 0, 1, use); };
  if (groups.fixed_scale == nullptr) {
    float amax = 0;
    for_each_item([&](auto& /*item*/, float largest) { amax = fmaxf(amax, largest); });
    groups.scales[group] = fp8_scale(amax);
  }
  const float scale = groups.fixed_scale != nullptr ? *groups.fixed_scale : groups.scales[group];
  for_each_item([&](auto& item, float /*largest*/) { item.store(groups, place, 1 / scale); });
}

struct Run {
  template <class Pass>
  static Status aligned(const Items<AnyShape>& items, const Card& /*card*/, Launch /*launch*/) {
    run_aligned_items<typename Pass::Shape>(items, HostPass::of<Pass>());
    return Status::ok;
  }

  template <class Pass, class Item>
  static Status unaligned(const Items<AnyShape>& items, const Card& /*card*/, Launch /*launch*/) {
    run_unaligned_items<typename Pass::Shape, Item>(items, HostPass::of<Pass>());
    return Status::ok;
  }

  Status operator()(const Work& work, const Launchers& launchers) const {
    return launch_work(work, launchers, kCard, kItemsPerLaunch, {});
  }

  template <class Values>
  Status operator()(const Groups<Values>& groups, bool aligned) const {
    const auto run = aligned ? quickest<run_group<true, Values>>() : quickest<run_group<false, Values>>();
    for (std::uint32_t group = 0; group < groups.count; ++group) run(groups, group);
    return Status::ok;
  }
};

}  // namespace

Status forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Output y,
               Launch /*launch*/) {
  return dispatch_forward(op, parameters, extent, x, y, Run{});
}

Status backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x, Input dy,
                Operands<Output> dx, Launch /*launch*/) {
  return dispatch_backward(op, parameters, extent, x, dy, dx, Run{});
}

Status silu_and_mul_fp8(Extent extent, Operands<Input> x, Output y, Scaling scaling, Launch /*launch*/) {
  return dispatch_fp8<SiluAndMulValues>(Form::gate_then_up, extent, x, y, scaling, Run{});
}

Status quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch /*launch*/) {
  return dispatch_fp8<StoredValues>(Form::unary, extent, {x}, y, scaling, Run{});
}

Status clamp_position(DType dtype, std::int64_t count, const void* x, void* y, Launch /*launch*/) {
  return dispatch_clamp_position(dtype, count, x, y, Run{});
}

}  // namespace gpubench::kernels::on_host

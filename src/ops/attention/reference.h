#pragma once

#include <algorithm>
#include <vector>

#include "core/device.h"
#include "ops/attention/scans.h"

namespace gpubench::attention {

// Computes a case's outputs in fp64, a sequence at a time, in the device's memory.
class Reference {
 public:
  Reference(Device& device, const Case& problem, const Tensors& tensors)
      : device_(device), problem_(problem), offsets_(sequence_offsets(problem)) {
    const auto allocate = [&](std::int64_t count) {
      buffers_.push_back(device.allocate(std::max<std::int64_t>(count, 1) * std::int64_t{sizeof(Bounded)}));
      return reinterpret_cast<Bounded*>(buffers_.back().get());
    };
    std::int64_t longest = 1;
    for (std::size_t b = 0; b + 1 < offsets_.size(); ++b)
      longest = std::max(longest, offsets_[b + 1] - offsets_[b]);
    constexpr std::int64_t kScoresAtOnce = 1 << 24;
    heads_at_once_ = std::clamp<std::int64_t>(kScoresAtOnce / (longest * longest), 1, problem.shape[1]);
    weights_ = allocate(heads_at_once_ * longest * longest);
    if (problem.mode != Mode::fwd) dscores_ = allocate(heads_at_once_ * longest * longest);
    for (const TensorView& output : tensors.outputs) outputs_.push_back(allocate(output.elements()));
  }

  // Contiguous, and in the order of the case's outputs.
  const Bounded* output(std::size_t index) const { return outputs_[index]; }

  void compute(const Tensors& tensors) const {
    const Operands o = operands_of(problem_, tensors);
    const std::size_t dq = problem_.mode == Mode::bwd ? 0 : 1;
    for (std::size_t table = dq + 3; table < outputs_.size(); ++table)
      enqueue_scan(device_, tensors.outputs[table].elements(), ClearScan{outputs_[table]});
    Bounded* dposition = o.dposition != nullptr ? outputs_[dq + 3] : nullptr;
    const double alpha = o.alpha;

    for (std::int64_t b = 0; b < o.sequences; ++b) {
      const std::int64_t length = offsets_[b + 1] - offsets_[b];
      for (std::int64_t head = 0; head < o.heads && length > 0; head += heads_at_once_) {
        const ScoreBlock block{b,        offsets_[b], length, head, std::min(heads_at_once_, o.heads - head),
                               weights_, dscores_};
        enqueue_scan(device_, block.heads * length * length,
                     ScoreScan{o, block, dposition, outputs_.back(), format_of(problem_.dtype)});
        const auto multiply = [&](const ProductScan& scan) { enqueue_scan(device_, scan.count(), scan); };
        if (problem_.mode != Mode::bwd) multiply({o, block, weights_, false, o.v, 1, outputs_[0]});
        if (problem_.mode == Mode::fwd) continue;
        multiply({o, block, dscores_, false, o.k, alpha, outputs_[dq]});
        multiply({o, block, dscores_, true, o.q, alpha, outputs_[dq + 1]});
        multiply({o, block, weights_, true, o.dy, 1, outputs_[dq + 2]});
      }
    }
  }

 private:
  Device& device_;
  Case problem_;
  std::vector<std::int64_t> offsets_;
  std::int64_t heads_at_once_ = 1;
  std::vector<Buffer> buffers_;
  Bounded* weights_ = nullptr;
  Bounded* dscores_ = nullptr;
  std::vector<Bounded*> outputs_;
};

}  // namespace gpubench::attention

#include "ops/attention/naive.h"

namespace gpubench::attention {
namespace {

struct HostPasses {
  Stream stream;

  void multiply(const Operands& o, const Product& product) const {
    for (std::int64_t index = 0; index < o.sequences * o.heads; ++index) {
      const Pair pair(o, index);
      const auto at = [&](const Factor& factor, std::int64_t i, std::int64_t j) {
        return factor.transposed ? factor.load(o, pair, j, i) : factor.load(o, pair, i, j);
      };
      for (std::int64_t i = 0; i < pair.length; ++i) {
        for (std::int64_t j = 0; j < product.result.width(o, pair); ++j) {
          float sum = 0;
          for (std::int64_t k = 0; k < product.left.width(o, pair); ++k)
            sum += at(product.left, i, k) * at(product.right, k, j);
          product.result.store(o, pair, i, j, product.scale * sum);
        }
      }
    }
  }

  void each_score(const Operands& o, const Activate& step) const {
    for (std::int64_t index = 0; index < o.sequences * o.heads; ++index) {
      const Pair pair(o, index);
      for (std::int64_t at = 0; at < pair.length * pair.length; ++at)
        step(pair, at / pair.length, at % pair.length);
    }
  }

  void clear(float* values, std::int64_t count) const { std::fill_n(values, count, 0.0F); }
};

}  // namespace

Prepared prepare_naive(const Problem& problem, Device& device) {
  if constexpr (kHasCuda) {
    if (device.info().id.kind == DeviceKind::cuda) return prepare_naive_on_cuda(problem, device);
  }
  return prepare_with<HostPasses>(problem, device);
}

}  // namespace gpubench::attention

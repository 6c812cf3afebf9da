#include "providers/baselines.h"
#include "providers/naive.h"

namespace gpubench {
namespace {

struct HostPasses {
  Stream stream;

  template <class Number, class Step>
  void map(const Matrix& out, std::int64_t rows, std::int64_t columns, const Step& step) const {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        const typename Number::Bits bits = Number::encode(step(row, column));
        std::memcpy(out.at(row, column), &bits, sizeof(bits));
      }
    }
  }

  void group_scales(const Operands& o, const Matrix& values) const {
    map<kernels::Fp32>(o.scales, o.rows, kernels::divide_up(o.columns, o.group),
                       [&](std::int64_t row, std::int64_t group) {
                         float amax = 0;
                         for (std::int64_t column = group * o.group;
                              column < std::min((group + 1) * o.group, o.columns); ++column) {
                           amax = fmaxf(amax, fabsf(naive::read<kernels::Fp32>(values, row, column)));
                         }
                         return kernels::fp8_scale(amax);
                       });
  }
};

}  // namespace

Prepared prepare_naive_on_host(const Case& problem, Device& device) {
  return naive::prepare<HostPasses>(problem, device);
}

}  // namespace gpubench

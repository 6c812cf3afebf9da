// The product with the activation on the CPU. It takes the tiles that an H100 would, in the same order.

#include "kernels/on_host.h"

#include "kernels/grouped/formula.h"
#include "kernels/jit/jit.h"
#include "kernels/linear/call.h"
#include "kernels/linear/tuning.h"

namespace gpubench::kernels::on_host {
namespace {

// The gate (half 0) or the up (half 1) of `count` columns of a row.
template <class Number>
void sum_products(const Product& product, int half, int row, int first_column, int count, float* sums) {
  const char* x = product.x.data + row * product.x.row_bytes;
  for (int column = first_column; column < first_column + count; ++column) {
    const char* weights = product.weights[half].data + column * product.weights[half].row_bytes;
    float parts[8] = {};
    for (int byte = 0; byte < 2 * product.hidden; byte += 16) {
      float factors[2][8];
      decode_vector<Number, 16>(load_aligned<16>(x + byte), factors[0]);
      decode_vector<Number, 16>(load_aligned<16>(weights + byte), factors[1]);
      for (int i = 0; i < 8; ++i) parts[i] += factors[0][i] * factors[1][i];
    }
    float sum = product.bias[0].data != nullptr ? product.bias_of<Number>(half, column) : 0;
    for (const float part : parts) sum += part;
    *sums++ = sum;
  }
}

void finish_row(Activation op, DType dtype, const Product& product, int row, int first_column, int count) {
  const auto sum =
      dtype == DType::bf16 ? with_best_simd<sum_products<Bf16>>() : with_best_simd<sum_products<Fp16>>();
  float sums[2][kWidestTile];
  for (int half = 0; half < 2; ++half) sum(product, half, row, first_column, count, sums[half]);
  float* y = sums[0];
  Formula{product.p, op}.visit([&]<class Functor>(Functor, bool /*may_interleave*/) {
    for (int i = 0; i < count; ++i) y[i] = Functor::template value<Fp32>(y[i], sums[1][i], product.p);
  });
  char* to = product.y.data + row * product.y.row_bytes;
  if (!product.rule.is_computed()) {
    for (int i = 0; i < count; i += 8)
      store_aligned<16>(to + 2L * (first_column + i), encode_pack(dtype, y + i));
    return;
  }
  float amax = 0;
  for (int i = 0; i < count; ++i) amax = fmaxf(amax, fabsf(y[i]));
  const Scale scale = product.rule.of(amax, 1);
  product.scales.store(row, first_column / kLinearGroup, scale.stored);
  for (int i = 0; i < count; ++i)
    store_piece<std::uint8_t>(to + first_column + i, E4m3::encode(y[i] * scale.factor));
}

}  // namespace

Status linear_forward(Activation op, Parameters parameters, Extent extent, Linear linear, Output y,
                      const Quantization* quantization, Launch /*launch*/) {
  Product product{};
  const Status status = make_product(op, with_host_functor(op, DType::fp32, parameters), extent, linear, y,
                                     quantization, product);
  if (product.rows == 0) return status;
  const auto [shape, tiling, blocks, microseconds] = plan_tiles({.sm_count = 132}, product);
  for (int patch = 0; patch < tiling.patch_count(); ++patch) {
    for (int rank = 0; rank < tiling.blocks_of_cluster(); ++rank) {
      const TileIndex corner = tiling.corner(shape, patch, rank);
      for (int row = corner.row; row < corner.row + tiling.x_rows; ++row)
        finish_row(op, extent.dtype, product, row, corner.column,
                   std::min(shape.columns, product.width - corner.column));
    }
  }
  return Status::ok;
}

}  // namespace gpubench::kernels::on_host

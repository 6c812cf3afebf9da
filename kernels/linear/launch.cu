// Launches the product with the activation on the GPU.

#include <cuda.h>
#include <cuda_runtime.h>

#include "kernels/jit/jit.h"
#include "kernels/jit/toolkit.h"
#include "kernels/launch.cuh"
#include "kernels/linear/call.h"
#include "kernels/linear/tuning.h"

namespace gpubench::kernels {
namespace {

// For copies of one slice of `box_rows` rows.
bool map_matrix(TensorMap& map, Source matrix, int rows, int hidden, int box_rows) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(hidden), static_cast<cuuint64_t>(rows)};
  const auto stride = static_cast<cuuint64_t>(matrix.row_bytes);
  const cuuint32_t box[] = {kSliceDepth, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  return encode != nullptr &&
         encode(reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
                const_cast<char*>(matrix.data), sizes, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

Status launch_tiled(Activation op, DType dtype, const Product& product, const Card& card, Launch launch) {
  const TilePlan plan = plan_tiles(card, product);
  const auto& [shape, tiling, blocks, microseconds] = plan;
  const void* kernel =
      kernel_for(op, "kernels/linear/tiled.cuh",
                 "tiled_linear_kernel<TiledKernel<Functor, DType(%), %, %, Schedule(%), %, %, %>>",
                 {static_cast<int>(dtype), product.bias[0].data != nullptr, product.rule.is_computed(),
                  static_cast<int>(shape.schedule), shape.rows, shape.columns, shape.slices});
  if (kernel == nullptr) return Status::compile_failed;
  TiledProduct call{.tiling = tiling, .product = product};
  // The attribute comes first, since it makes the device's context current, which the driver needs.
  bool ready = allow_shared_bytes(kernel, kMostBlockSharedBytes) == cudaSuccess &&
               map_matrix(call.maps[2], product.x, product.rows, product.hidden, tiling.x_part);
  for (int half = 0; half < 2; ++half)
    ready = ready &&
            map_matrix(call.maps[half], product.weights[half], product.width, product.hidden, shape.columns);
  if (!ready) return Status::launch_failed;
  const Grid grid{static_cast<std::uint32_t>(blocks), shape.threads(), tiling.blocks_of_cluster(),
                  static_cast<std::size_t>(plan.shared_bytes())};
  return launch_kernel(as_kernel<TiledProduct, Overlap>(kernel), card, grid, launch, call);
}

Status launch_streamed(Activation op, DType dtype, const Product& product, const Card& card, Launch launch) {
  const int warps = streaming_warps(card, product);
  const void* kernel =
      kernel_for(op, "kernels/linear/streamed.cuh", "streamed_linear_kernel<Functor, DType(%), %, %, %, %>",
                 {static_cast<int>(dtype), product.bias[0].data != nullptr,
                  product.hidden % kStreamedDepth != 0, divide_up(product.rows, 8), warps});
  return launch_kernel(as_kernel<Product, Overlap>(kernel), card,
                       {static_cast<std::uint32_t>(product.width / 8), kWarp * warps}, launch, product);
}

}  // namespace

Status linear_forward(Activation op, Parameters parameters, Extent extent, Linear linear, Output y,
                      const Quantization* quantization, Launch launch) {
  Product product{};
  const Status status = make_product(op, parameters, extent, linear, y, quantization, product);
  if (product.rows == 0) return status;
  const Card card = current_card();
  if (card.major != kHopperMajor) return Status::needs_hopper;
  return (is_streamed(product) ? launch_streamed : launch_tiled)(op, extent.dtype, product, card, launch);
}

bool is_worth_fusing(Extent extent, std::int64_t hidden, bool quantized) {
  const Card card = current_card();
  if (card.major != kHopperMajor || extent.rows <= 0 || extent.width <= 0 ||
      !are_linear_sizes(extent, hidden))
    return false;
  return beats_separate(card, {.rows = static_cast<int>(extent.rows),
                               .width = static_cast<int>(extent.width),
                               .hidden = static_cast<int>(hidden),
                               .rule = {.kind = quantized ? ScaleRule::Kind::ratio : ScaleRule::Kind::none}});
}

}  // namespace gpubench::kernels

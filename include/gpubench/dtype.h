#pragma once

namespace gpubench {

enum class DType { bf16, fp16, fp32, int32, int64, fp8_e4m3 };

// Bytes of one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::fp8_e4m3:
      return 1;
    case DType::bf16:
    case DType::fp16:
      return 2;
    case DType::fp32:
    case DType::int32:
      return 4;
    case DType::int64:
      return 8;
  }
  return 0;
}

}  // namespace gpubench

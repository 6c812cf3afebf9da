#include "core/dtype.h"

#include <map>

namespace gpubench {

std::optional<DType> find_dtype(std::string_view text) {
  static const std::map<std::string, DType> short_names = {
      {"half", DType::fp16},   {"f16", DType::fp16}, {"float", DType::fp32}, {"f32", DType::fp32},
      {"double", DType::fp64}, {"f64", DType::fp64}, {"int", DType::int32},  {"i32", DType::int32},
      {"long", DType::int64},  {"i64", DType::int64}};
  std::string name = canonical_name(text);
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (short_names.contains(name)) return short_names.at(name);
  for (const DTypeInfo& info : kDTypes) {
    if (name == info.name || name == info.torch_name) return static_cast<DType>(&info - kDTypes);
  }
  return std::nullopt;
}

}  // namespace gpubench

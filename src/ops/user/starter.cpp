// Fills in the starter kernel for a user's op from an example of its tensors.

#include "ops/common/starter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "ops/user/family.h"

namespace gpubench::user {
namespace {

std::string element_type(DType dtype) {
  if (dtype == DType::fp32) return "float";
  if (dtype == DType::fp64) return "double";
  if (dtype == DType::bf16 || dtype == DType::fp16 || dtype == DType::boolean) return name_of(dtype);
  if (info_of(dtype).exponent_bits == 0) return name_of(dtype) + "_t";
  return fmt::format("Bytes<{}>", size_of(dtype));
}

void add_tensor_fields(const OpInfo& op, const Problem& example, StarterFields& fields) {
  for (const bool inputs : {true, false}) {
    int index = 0;
    for (const TensorSpec& tensor : inputs ? example.inputs : example.outputs) {
      const bool follows_case = !op.dtypes.empty() && tensor.dtype == example.dtype;
      const std::string type = follows_case ? "T" : element_type(tensor.dtype);
      const std::string name = identifier(tensor.name);
      const std::string place = fmt::format("{}[{}]", inputs ? "inputs" : "outputs", index++);
      fields["members"] += fmt::format("  Tensor<{}{}, {}> {};  // such as {} [{}]{}{}\n",
                                       tensor.role == Role::input ? "const " : "", type, tensor.shape.size(),
                                       name, name_of(tensor.dtype), to_text(tensor.shape),
                                       tensor.role == Role::in_place ? "; it is changed in place" : "",
                                       tensor.partly_specified ? "; only a part of it is judged" : "");
      fields["values"] += fmt::format("      call.{},\n", place);
      if (follows_case) fields.try_emplace("typed", place);
      if (tensor.role == Role::input) continue;
      fields.try_emplace("result", name);
      fields.try_emplace("zero", type + (type.starts_with("Bytes") ? "{}" : "(0.0f)"));
    }
  }
}

// A plug-in gets the parameters in the order of their names.
void add_param_fields(std::vector<ParamInfo> params, StarterFields& fields) {
  std::ranges::sort(params, {}, &ParamInfo::name);
  int index = 0;
  for (const ParamInfo& param : params) {
    const std::string name = identifier(param.name);
    const char* type = param.kind == ParamKind::whole     ? "int64_t"
                       : param.kind == ParamKind::boolean ? "bool"
                                                          : "float";
    if (param.kind == ParamKind::text) {
      fields["members"] += fmt::format("  // The host has {} as call.params[{}].text.\n", name, index++);
      continue;
    }
    fields["members"] += fmt::format("  {} {};\n", type, name);
    fields["values"] += fmt::format("      {}(call.params[{}].number),\n", type, index++);
  }
}

}  // namespace

// A Python name may be a word of C++, and a dictionary's key may be anything.
std::string identifier(std::string name) {
  static const std::vector<std::string> reserved = split(
      "auto bool case char const default do double float int long new operator register short signed static "
      "switch template this union unsigned void T",
      ' ');
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  const bool allowed = !name.empty() && std::isdigit(name[0]) == 0 && std::ranges::count(reserved, name) == 0;
  return allowed ? name : "the_" + name;
}

std::string starter_for(const OpInfo& op, const Problem& example, DeviceKind device) {
  StarterFields fields;
  add_tensor_fields(op, example, fields);
  add_param_fields(op.params, fields);
  const bool floats = info_of(example.dtype).exponent_bits > 0;
  fields["dispatch"] = !fields.contains("typed")
                           ? "  return launch<float>(*call);"
                           : starter_text(floats ? "float_dispatch.txt" : "integer_dispatch.txt", fields);
  return starter_from("user_op.txt", fields, op, device);
}

std::string example_op() { return starter_text("example_op.txt", {}); }

}  // namespace gpubench::user

// What `gpubench new FILE --fused` prints: a formula's kernel, with only the parts of the library that it
// uses.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <set>
#include <sstream>

#include "base/error.h"
#include "kernels/grouped/calls.h"
#include "kernels/jit/jit.h"
#include "ops/quantize/family.h"
#include "ops/user/family.h"

namespace gpubench::user {
namespace {

std::vector<std::string> words_in(std::string code) {
  std::ranges::replace_if(
      code, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }, ' ');
  std::vector<std::string> words = split(code, ' ');
  std::erase(words, "");
  return words;
}

// One that stands in a namespace, or a group of macros.
struct Declaration {
  std::string text;
  std::string code;  // without its comments
  std::vector<std::string> names;
  bool is_in_ops = false;
};

// It relies on the layout that clang-format gives the library's headers.
std::vector<Declaration> declarations_in(const std::string& source, std::set<std::string>& includes) {
  std::vector<Declaration> all;
  Declaration next;
  std::int64_t depth = 0;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with("// GPU only")) continue;  // a guard that always holds in a .cu file
    if (line.starts_with("#include <")) includes.insert(line + '\n');
    if (line.starts_with("namespace ")) next.is_in_ops = line.ends_with("::ops {");
    if (next.code.empty() && (line.empty() || line.starts_with("#include") || line.starts_with("#undef") ||
                              line.starts_with("namespace ") || line.starts_with("}"))) {
      next.text.clear();
      continue;
    }
    if (!line.starts_with("// clang-format")) next.text += line + '\n';
    std::string code = line.substr(0, line.find("//"));
    code.erase(code.find_last_not_of(' ') + 1);
    if (code.empty()) continue;
    if (code.starts_with("#define ")) next.names.push_back(words_in(code)[1]);
    const std::size_t attribute = std::min(code.find("alignas("), code.find("__launch_bounds__("));
    const std::string bare = attribute == std::string::npos ? code : code.substr(code.find(')', attribute));
    const std::vector<std::string> head =
        words_in(bare.substr(0, std::min(bare.find_first_of("({="), bare.find(" : "))));
    if (depth == 0 && next.names.empty() && code[0] != '#' && !code.starts_with("template") && !head.empty())
      next.names.push_back(head.back());
    next.code += code + '\n';
    depth += std::ranges::count(code, '{') + (code.starts_with("#if") ? 1 : 0);
    depth -= std::ranges::count(code, '}') + (code.starts_with("#endif") ? 1 : 0);
    if (depth == 0 && (code.ends_with(';') || code.ends_with('}') || code.starts_with("#endif")))
      all.push_back(std::exchange(next, {.is_in_ops = next.is_in_ops}));
  }
  return all;
}

// The declarations of `source` and its headers that `user` needs. It opens an unnamed namespace, so that a
// program can take the files of several formulas.
std::string needed_by(const std::string& user, const std::string& source) {
  std::set<std::string> includes;
  const std::vector<Declaration> all = declarations_in(kernels::with_headers(source), includes);
  std::set<std::string> used;
  const auto use = [&](const std::string& code) {
    std::ranges::copy(words_in(code), std::inserter(used, used.end()));
  };
  for (const std::string& line : split(user, '\n')) use(line.substr(0, line.find("//")));
  std::string kept;
  for (auto at = all.rbegin(); at != all.rend(); ++at) {
    if (std::ranges::none_of(at->names, [&](const std::string& name) { return used.contains(name); }))
      continue;
    use(at->code);
    kept.insert(0,
                at->is_in_ops ? "\nnamespace ops {\n" + at->text + "}  // namespace ops\n" : '\n' + at->text);
  }
  return join({includes.begin(), includes.end()}, "") + "\nnamespace {\n" + kept;
}

StarterFields common_fields(const OpInfo& op, const Case& point) {
  StarterFields fields = {{"title", printable(op.name + ": " + op.summary) + " (from gpubench new --fused)"},
                          {"name", identifier(op.name)},
                          {"params", ""},
                          {"library", ""}};
  for (const auto& [name, value] : point.params) {
    const bool* truth = std::get_if<bool>(&value);
    const std::string given = std::holds_alternative<std::string>(value) ? "0, " + Json(to_text(value)).text
                              : truth != nullptr                         ? std::to_string(*truth ? 1 : 0)
                                                                         : to_text(value);
    fields["params"] += fmt::format("{{{}, {}}}, ", Json(name).text, given);
  }
  return fields;
}

void add_plain_fields(StarterFields& fields) {
  fields["kernels"] = starter_text("fused_plain.txt", fields);
  fields["calls"] = fmt::format(R"(  cudaError_t error = cudaSuccess;
  if (strcmp(call->mode, "bwd") != 0)
    error = {0}_forward(dtype, x->data, gate_stride, up_of(x), up_stride, out++->data, rows, d, stream);
  if (strcmp(call->mode, "fwd") != 0 && error == cudaSuccess)
    error = {0}_backward(dtype, x->data, gate_stride, up_of(x), up_stride, last->data, last->strides[0],
        out->data, up_of(out), out->strides[0], rows, d, stream);)",
                                fields["name"]);
}

void add_code_fields(const Case& twin, StarterFields& fields) {
  const quantize::Storage storage(twin);
  kernels::Quantization how = storage.quantization;
  const bool per_token = twin.params.contains("scale") && twin.param<std::string>("scale") == "token";
  const std::int64_t group = storage.groups == 0 ? 8 : how.group;
  if (per_token || group < 8 || group > 256 || !std::has_single_bit(static_cast<std::uint64_t>(group)) ||
      how.layout != kernels::ScaleLayout::rows)
    throw UsageError(
        "--fused prints a static scale, or groups of 8, 16, ... 256 columns with scale_layout=rows");
  const float any = 0;
  if (storage.has_given()) how.given = &any;
  const kernels::ScaleRule rule = kernels::scale_rule(how);
  fields["rule"] =
      fmt::format("ScaleRule::Kind::{}, {:#}F, {:#}F, {:#x}, {:#x}, {}",
                  name_list("none", "given", "ratio", "power_of_two", "e4m3")[static_cast<int>(rule.kind)],
                  rule.per_amax, rule.least, rule.carry, rule.mask, rule.code_exponent);
  const bool is_e2m1 = storage.code() == DType::fp4_e2m1x2;
  fields["group"] = std::to_string(group);
  fields["bits"] = is_e2m1 ? "4" : "8";
  fields["scale_type"] = rule.kind == kernels::ScaleRule::Kind::ratio ? "uint32_t" : "uint8_t";
  fields["encode"] =
      is_e2m1 ? "  uint32_t word = E2m1::encode_scaled(y, scale.factor);"
              : fmt::format(
                    "  for (int i = 0; i < 8; ++i) y[i] *= scale.factor;\n"
                    "  uint64_t word = {0}::encode_word(y) | uint64_t{{{0}::encode_word(y + 4)}} << 32;",
                    storage.code() == DType::int8 ? "Int8" : "E4m3");
  fields["kernels"] = starter_text("fused_codes.txt", fields);
  fields["calls"] =
      fmt::format(R"(  const cudaError_t error = {}_forward(dtype, x->data, gate_stride, up_of(x), up_stride,
      out->data, out[call->output_count - 1].data, static_cast<const float*>(last->data), rows, d, stream);)",
                  fields["name"]);
}

}  // namespace

std::string standalone_kernel(const OpInfo& op, const Case& point, const Case& twin,
                              const std::string& functor) {
  if (!activation::RoutedRows(twin).is_plain())
    throw UsageError("--fused prints no kernel for experts or routing weights");
  StarterFields fields = common_fields(op, point);
  fields["gated"] = op.layouts.size() > 1 ? "true" : "false";
  twin.op.ends_with("_mul") || op.layouts.size() == 1 ? add_plain_fields(fields)
                                                      : add_code_fields(twin, fields);
  fields["library"] =
      needed_by(starter_text("fused.txt", fields),
                "#include \"gpubench/kernels.h\"\n#include \"kernels/grouped/scales.h\"\n" + functor);
  return starter_text("fused.txt", fields);
}

std::string standalone_row_kernel(const OpInfo& op, const Case& point, const JsonValue& traced) {
  StarterFields fields = common_fields(op, point);
  fields["segments"] = traced["segments"].text();
  for (const JsonValue& tensor : traced["tensors"].items()) {
    const auto sizes = [&](const char* key) {
      std::vector<std::string> texts;
      for (const JsonValue& size : tensor[key].items()) texts.push_back(size.text());
      return join(texts, ", ");
    };
    const DTypeInfo& type = info_of(tensor["dtype"].named<DType>());
    fields["described"] += fmt::format("//   {}: {} [{}], strides [{}]\n", identifier(tensor["name"].text()),
                                       type.name, sizes("shape"), sizes("strides"));
    fields["expected"] += fmt::format("      {{{}, {}, {}}},\n", type.dlpack_code, type.bits,
                                      sizes("shape").empty() ? "" : sizes("shape") + ", " + sizes("strides"));
  }
  fields["library"] = needed_by(starter_text("fused_rows.txt", fields), traced["functor"].text());
  return starter_text("fused_rows.txt", fields);
}

}  // namespace gpubench::user

#include <fmt/core.h>

#include "ops/activation/family.h"

namespace gpubench::activation {
namespace {

using kernels::Form;

std::string operand_lines(Form form) {
  if (form == Form::unary) return "  const auto x = operand<const T>(in[0]);";
  const char* gate = form == Form::interleaved ? ", 0, 2" : form == Form::up_then_gate ? ", d" : "";
  const char* up = form == Form::interleaved ? ", 1, 2" : form == Form::up_then_gate ? "" : ", d";
  return fmt::format(
      "  const bool packed = std::strcmp(call.layout, \"packed\") == 0;\n"
      "  const auto gate = {};\n  const auto up = packed ? operand<const T>(in[0]{}) : operand<const "
      "T>(in[1]);",
      *gate == 0 ? "operand<const T>(in[0])"
                 : fmt::format("packed ? operand<const T>(in[0]{}) : operand<const T>(in[0])", gate),
      up);
}

}  // namespace

StarterFields starter_fields(const Case& point) {
  const Form form = form_of(point);
  StarterFields fields = {{"scalars", ""}, {"members", ""}, {"values", ""}};
  fields["formula"] = traits_of(activation_of(point)).formula;
  const bool unary = form == Form::unary;
  fields["operand_lines"] = operand_lines(form);
  fields["operand_names"] = unary ? "x" : "gate, up";
  fields["operand_parameters"] = unary ? "Operand<const T> x" : "Operand<const T> gate, Operand<const T> up";
  fields["arguments"] =
      unary ? "float(x.at(row, column))" : "float(gate.at(row, column)), float(up.at(row, column))";
  for (const kernels::ParameterInfo& parameter : traits_of(activation_of(point)).parameters) {
    if (parameter.name.empty()) continue;
    fields["scalars"] += fmt::format(", float {}", parameter.name);
    fields["arguments"] += fmt::format(", {}", parameter.name);
    fields["members"] += fmt::format("  float {};\n", parameter.name);
    fields["values"] += fmt::format(", float(param(call, \"{}\").number)", parameter.name);
  }
  fields["parameters"] = (unary ? "float x" : "float g, float u") + fields["scalars"];
  return fields;
}

}  // namespace gpubench::activation

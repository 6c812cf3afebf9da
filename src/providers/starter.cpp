#include "providers/starter.h"

#include <fmt/core.h>

#include <map>
#include <sstream>

#include "kernels/op_list.h"
#include "ops/families.h"
#include "providers/compiler.h"

namespace gpubench {
namespace {

using kernels::Form;
using Fields = std::map<std::string, std::string>;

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

Fields activation_fields(kernels::Activation activation, const Params& params) {
  Form form{};
  Fields fields = {{"scalars", ""}, {"values", ""}};
  kernels::visit_op(activation, [&]<class Kernel>(Kernel) {
    form = Kernel::kForm;
    fields["formula"] = Kernel::kFormula;
  });
  const bool unary = form == Form::unary;
  fields["operand_lines"] = operand_lines(form);
  fields["operand_names"] = unary ? "x" : "gate, up";
  fields["operand_parameters"] = unary ? "Operand<const T> x" : "Operand<const T> gate, Operand<const T> up";
  fields["arguments"] =
      unary ? "float(x.at(row, column))" : "float(gate.at(row, column)), float(up.at(row, column))";
  int index = 0;
  for (const auto& [name, unused] : params) {
    fields["scalars"] += ", float " + name;
    fields["arguments"] += ", " + name;
    fields["values"] += fmt::format(", call.params[{}].number", index++);
  }
  fields["parameters"] = (unary ? "float x" : "float g, float u") + fields["scalars"];
  return fields;
}

// Replaces each @name@ with a field, or with the starter file of that name.
std::string filled(std::string text, const Fields& fields) {
  for (std::size_t at = text.find('@'); at != std::string::npos; at = text.find('@', at)) {
    const std::string name = text.substr(at + 1, text.find('@', at + 1) - at - 1);
    std::string value = fields.contains(name) ? fields.at(name) : text_of(plugin_files(), name);
    if (value.ends_with('\n')) value.pop_back();
    text.replace(at, name.size() + 2, value);
  }
  return text;
}

// Keeps one side of each `#ifdef __CUDACC__`.
std::string for_device(const std::string& text, bool cuda) {
  std::string kept;
  bool keeping = true;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line == "#ifdef __CUDACC__" || line == "#else" || line == "#endif") {
      keeping = line == "#endif" || cuda == (line != "#else");
    } else if (keeping) {
      kept += line + '\n';
    }
  }
  return kept;
}

}  // namespace

std::string starter_source(const Op& op, DeviceKind device) {
  const bool cuda = device == DeviceKind::cuda;
  const std::string& name = op.info().name;
  const std::optional<kernels::Activation> activation = activation_of({name});
  Fields fields = activation ? activation_fields(*activation, op.default_params()) : Fields{};
  fields["op"] = name;
  fields["device"] = cuda ? "__device__ " : "";
  return fmt::format(
             "// {0}: {1}. Save it as mine.{2}, and run\n//   gpubench --op {0} --providers "
             "fused,mine.{2}{3}\n\n",
             name, op.info().summary, cuda ? "cu" : "cpp", cuda ? "" : " --device host") +
         for_device(filled(activation ? "@activation.txt@\n" : "@" + name + ".txt@\n", fields), cuda);
}

}  // namespace gpubench

// Users' formulas, and the source of a kernel as one text.

#include <algorithm>
#include <deque>
#include <mutex>
#include <set>

#include "kernels/jit/jit.h"
#include "kernels/op_list.h"

namespace gpubench::kernels {
namespace {

constexpr std::size_t kFirstAdded = kActivationNames.size();

// A deque never moves its elements.
struct AddedFormulas {
  std::mutex mutex;
  std::deque<UserFormula> all;
};

AddedFormulas& added_formulas() {
  static AddedFormulas formulas;
  return formulas;
}

thread_local std::string last_compile_error;

// NOLINTNEXTLINE(misc-no-recursion): headers include headers
void append_with_headers(std::string_view source, bool keep_system_includes, std::set<std::string_view>& seen,
                         std::string& text) {
  constexpr std::string_view kInclude = "#include \"";
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    const std::string_view name =
        line.starts_with(kInclude) ? line.substr(kInclude.size(), line.rfind('"') - kInclude.size()) : "";
    if (const char* header = name.empty() ? nullptr : header_text(name)) {
      if (seen.insert(name).second) append_with_headers(header, keep_system_includes, seen, text);
    } else if (line != "#pragma once" && (keep_system_includes || !line.starts_with("#include <"))) {
      (text += line) += '\n';
    }
  }
}

}  // namespace

Activation add_formula(UserFormula formula) {
  auto& [mutex, all] = added_formulas();
  const std::scoped_lock lock(mutex);
  const auto known = std::ranges::find_if(all, [&](const UserFormula& other) {
    return other.gated == formula.gated && other.source == formula.source;
  });
  const auto op = static_cast<Activation>(kFirstAdded + (known - all.begin()));
  if (known == all.end()) all.push_back(std::move(formula));
  return op;
}

const UserFormula* added_formula(Activation op) {
  if (static_cast<std::size_t>(op) < kFirstAdded) return nullptr;
  auto& [mutex, all] = added_formulas();
  const std::scoped_lock lock(mutex);
  const std::size_t index = static_cast<std::size_t>(op) - kFirstAdded;
  return index < all.size() ? &all[index] : nullptr;
}

Parameters with_host_functor(Activation op, DType accuracy, Parameters parameters) {
  const UserFormula* formula = added_formula(op);
  const bool is_float = visit_float(accuracy, [](auto /*number*/) {});
  return formula != nullptr && is_float ? bits_as<Parameters>(formula->on_host(accuracy)) : parameters;
}

std::string functor_source(Activation op) {
  if (const UserFormula* formula = added_formula(op)) return formula->source;
  return "#include \"kernels/op_list.h\"\nnamespace gpubench::kernels {\nusing Functor = FunctorOf<ops::" +
         std::string(kActivationNames.at(static_cast<std::size_t>(op))) + ">;\n}\n";
}

std::string with_headers(std::string_view source, bool keep_system_includes) {
  std::set<std::string_view> seen;
  std::string text;
  append_with_headers(source, keep_system_includes, seen, text);
  return text;
}

const char* compile_error() { return last_compile_error.c_str(); }

void set_compile_error(std::string error) { last_compile_error = std::move(error); }

}  // namespace gpubench::kernels

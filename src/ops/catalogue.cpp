#include "ops/catalogue.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "kernels/op_list.h"
#include "ops/attention.h"
#include "ops/families.h"

namespace gpubench {

const std::vector<const Op*>& all_ops() {
  static const std::vector<std::unique_ptr<Op>> owned = [] {
    std::vector<std::unique_ptr<Op>> made;
    for (std::size_t i = 0; i < kernels::kActivationNames.size(); ++i) {
      made.push_back(make_activation_op(static_cast<kernels::Activation>(i)));
    }
    made.push_back(make_fp8_op());
    made.push_back(make_clamp_op());
    made.push_back(make_attention_op());
    return made;
  }();
  static const std::vector<const Op*> ops = [] {
    std::vector<const Op*> pointers(owned.size());
    std::ranges::transform(owned, pointers.begin(), &std::unique_ptr<Op>::get);
    return pointers;
  }();
  return ops;
}

const Op* find_op(std::string_view name) {
  const std::string wanted = canonical_name(name);
  for (const Op* op : all_ops()) {
    if (op->info().name == wanted || std::ranges::count(op->info().aliases, wanted) > 0) return op;
  }
  return nullptr;
}

const Op& op_of(const Case& problem) {
  const Op* op = find_op(problem.op);
  if (op == nullptr) throw UsageError(fmt::format("unknown op '{}'", problem.op));
  return *op;
}

std::string case_id(const Case& problem) {
  std::string id = fmt::format("{}/{}/{}/{}", problem.op, name_of(problem.mode), name_of(problem.dtype),
                               to_text(problem.shape));
  if (problem.layout != Layout::packed) id += "/" + name_of(problem.layout);
  if (problem.row_pad != 0) id += fmt::format("/pad={}", problem.row_pad);
  if (problem.offset != 0) id += fmt::format("/offset={}", problem.offset);
  for (const ParamInfo& param : op_of(problem).info().params) {
    const ParamValue& value = problem.params.at(param.name);
    if (value != param.default_value) id += fmt::format("/{}={}", param.name, to_text(value));
  }
  if (problem.inputs != Inputs{}) id += "/inputs=" + to_text(problem.inputs);
  return id;
}

}  // namespace gpubench

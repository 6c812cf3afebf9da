#include "core/op.h"

#include <fmt/core.h>
#include <algorithm>

#include "base/error.h"

namespace gpubench {

bool OpInfo::takes_hidden() const {
  return !makes_own_inputs() && std::ranges::count(params, kHidden, &ParamInfo::name) > 0;
}

Case Op::default_case() const {
  Case point{.op = info_.name};
  if (!info_.dtypes.empty()) point.dtype = info_.dtypes[0];
  for (const ParamInfo& param : info_.params) {
    if (param.default_value) point.params[param.name] = *param.default_value;
  }
  return point;
}

std::string Op::case_id(const Case& point) const {
  std::string id = info_.name + "/" + name_of(point.mode);
  if (!info_.dtypes.empty()) id += "/" + name_of(point.dtype);
  if (!info_.dimensions.empty()) id += "/" + to_text(point.shape);
  if (point.layout != Layout::packed) id += "/" + name_of(point.layout);
  if (point.row_pad != 0) id += fmt::format("/pad={}", point.row_pad);
  if (point.offset != 0) id += fmt::format("/offset={}", point.offset);
  for (const ParamInfo& param : info_.params) {
    const auto given = point.params.find(param.name);
    if (given != point.params.end() && given->second != param.default_value)
      id += fmt::format("/{}={}", param.name, to_text(given->second));
  }
  if (point.values != InputValues{}) id += "/inputs=" + to_text(point.values);
  return id;
}

Problem Op::resolve(const Case& point) const {
  Problem problem{point, case_id(point), info_.family, info_.digest};
  add_tensors(problem);
  problem.traffic = traffic_of(problem);
  return problem;
}

std::string Op::fused_source(const Case& /*point*/, Catalogue& /*catalogue*/) const {
  throw UsageError(
      fmt::format("--fused needs the file of an activation or an op, but {} is built in", info_.name));
}

const Op& Catalogue::op_of(const Problem& problem) const {
  const auto resolves_it = [&](const std::shared_ptr<const Op>& op) {
    return op->info().name == problem.op && op->info().digest == problem.op_digest;
  };
  for (const Ops* ops : {&named_, &loaded_}) {
    if (const auto found = std::ranges::find_if(*ops, resolves_it); found != ops->end()) return **found;
  }
  throw Declined("it has only the built-in ops");
}

const Op* Catalogue::find(std::string_view name) const {
  const std::string wanted = canonical_name(name);
  for (const auto& op : named_) {
    if (op->info().name == wanted || std::ranges::count(op->info().aliases, wanted) > 0) return op.get();
  }
  return nullptr;
}

const Op& Catalogue::load(const std::string& source) {
  for (const auto& op : loaded_) {
    if (op->info().source == source) return *op;
  }
  if (!loader_) throw UsageError(source + ": a user's op cannot be loaded here");
  return *loaded_.emplace_back(loader_(source));
}

void Catalogue::add(const std::string& source) { named_.insert(named_.begin(), loader_(source)); }

}  // namespace gpubench

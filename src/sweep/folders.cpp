#include "sweep/folders.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "sweep/cases.h"
#include "sweep/params.h"

namespace gpubench {
namespace {

void add_members(const OpInfo& folder, const Options& sweep,
                 std::vector<std::pair<const Op*, Options>>& ops) {
  const Given& given = sweep.find_or_empty("param");
  std::set<std::string> all_names;
  for (const auto& member : folder.members) {
    for (const ParamInfo& param : member->info().params) all_names.insert(param.name);
  }
  const std::vector<std::string> names(all_names.begin(), all_names.end());
  const auto assignments = parse_assignments(given, names);
  for (const auto& [name, values] : assignments) {
    if (!all_names.contains(name))
      given.fail(fmt::format("no problem in {} has a parameter '{}'", folder.file(), shortened(name)));
  }
  for (const auto& member : folder.members) {
    Given own{{}, given.origin + " for " + member->info().name};
    for (const auto& [name, values] : assignments) {
      if (std::ranges::count(member->info().params, name, &ParamInfo::name) > 0)
        own.values.push_back(name + "=" + join(values, ","));
    }
    ops.emplace_back(member.get(), sweep).second.set("param", own);
  }
}

}  // namespace

std::vector<std::pair<const Op*, Options>> ops_with_options(const Options& sweep, Catalogue& catalogue,
                                                            std::set<std::string>& problem_files) {
  std::vector<std::pair<const Op*, Options>> ops;
  for (const Op* op : parse_ops(*sweep.find("op"), catalogue, sweep.find("workload"))) {
    if (op->info().is_problem_file) problem_files.insert(op->info().file());
    if (op->info().members.empty()) {
      ops.emplace_back(op, sweep);
    } else {
      add_members(op->info(), sweep, ops);
    }
  }
  return ops;
}

}  // namespace gpubench

// Finds the ops that --op names: built-in ones, users' files, and the problems of a folder.

#include "plan/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "plan/values.h"

namespace gpubench {
namespace {

using Assignments = std::map<std::string, std::vector<std::string>>;

std::optional<std::string> path_of_op(const Given& given, const std::string& name) {
  if (std::optional<std::string> folder = given.folder_named(name)) return folder;
  std::error_code ignored;
  const bool is_file = canonical_name(name).ends_with(".py") || canonical_name(name).ends_with(".json") ||
                       std::filesystem::exists(given.path(name), ignored);
  return is_file ? std::optional(given.readable_file(name).lexically_normal().string()) : std::nullopt;
}

const ParamInfo* param_without_value(const OpInfo& op, const Assignments& assignments) {
  const auto found = std::ranges::find_if(op.params, [&](const ParamInfo& param) {
    return !param.default_value && param.if_absent.empty() && !assignments.contains(param.name);
  });
  return found == op.params.end() || !op.workload.empty() ? nullptr : &*found;
}

void add_members(const OpInfo& folder, const Options& sweep, SweepOps& into) {
  const Given& given = sweep.find_or_empty("param");
  std::set<std::string> all_names;
  for (const auto& member : folder.members) {
    for (const ParamInfo& param : member->info().params) all_names.insert(param.name);
  }
  const std::vector<std::string> names(all_names.begin(), all_names.end());
  const Assignments assignments = parse_assignments(given, names);
  for (const auto& [name, values] : assignments) {
    if (!all_names.contains(name))
      given.fail(fmt::format("no problem in {} has a parameter '{}'", folder.file(), shortened(name)));
  }
  std::vector<std::string> needs;
  for (const auto& member : folder.members) {
    // A problem whose file could not be read declares no options, so it gets none.
    if (member->info().unreadable) {
      into.ops.emplace_back(SweptOp{member.get(), Options()});
      continue;
    }
    if (const ParamInfo* param = param_without_value(member->info(), assignments)) {
      needs.push_back(
          fmt::format("{} needs a workload or --param {}=VALUE", member->info().name, param->name));
      continue;
    }
    Given own{{}, given.origin + " for " + member->info().name};
    for (const auto& [name, values] : assignments) {
      if (std::ranges::count(member->info().params, name, &ParamInfo::name) > 0)
        own.values.push_back(name + "=" + join(values, ","));
    }
    into.ops.emplace_back(SweptOp{member.get(), sweep}).options.set("param", own);
  }
  if (needs.size() == folder.members.size()) throw UsageError(needs[0]);
  for (const std::string& need : needs) into.notices.push_back("left out a problem with no case: " + need);
}

}  // namespace

std::vector<std::string> op_names(const Catalogue& catalogue) {
  return names_in(catalogue.named(), [](const auto& op) { return op->info().name; });
}

bool names_all_ops(const Given& given) {
  return std::ranges::count(given.entries(), "all", canonical_name) > 0;
}

std::vector<const Op*> parse_ops(const Given& given, Catalogue& catalogue, const Given* workload) {
  std::vector<const Op*> ops;
  const auto add = [&](const Op* op) {
    if (std::ranges::count(ops, op) == 0) ops.push_back(op);
  };
  // The linear ops share neither providers nor a baseline with the others.
  for (const auto& op : names_all_ops(given) ? catalogue.named() : Ops{}) {
    if (!op->info().takes_hidden()) add(op.get());
  }
  for (const std::string& name : given.entries_with_paths()) {
    if (const Op* op = catalogue.find(name)) {
      add(op);
    } else if (canonical_name(name) == "all") {
      continue;
    } else if (const std::optional<std::string> path = path_of_op(given, name)) {
      add(&catalogue.load(
          workload != nullptr ? *path + '\t' + workload->readable_file(workload->single()).string() : *path));
    } else {
      given.fail(unknown_name_message("op", name, op_names(catalogue)) + ", all, FILE.py, FILE.json, FOLDER");
    }
  }
  if (workload != nullptr && std::ranges::all_of(ops, &OpInfo::built_in, &Op::info))
    workload->fail("it needs a definition's JSON file as --op");
  return ops;
}

SweepOps ops_of_sweep(const Options& sweep, Catalogue& catalogue) {
  SweepOps found;
  for (const Op* op : parse_ops(*sweep.find("op"), catalogue, sweep.find("workload"))) {
    if (op->info().is_problem_file) found.problem_files.insert(op->info().file());
    std::ranges::copy(op->info().notices, std::back_inserter(found.notices));
    if (op->info().members.empty()) {
      found.ops.emplace_back(SweptOp{op, sweep});
    } else {
      add_members(op->info(), sweep, found);
    }
  }
  return found;
}

}  // namespace gpubench

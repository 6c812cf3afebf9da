#pragma once

// What `compare` and `history` share.

#include <functional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/outputs.h"
#include "results/compare.h"

namespace gpubench {

// `allowed` is the help of --allow.
std::vector<OptionInfo> gate_options(std::string_view allowed);

CompareRules read_rules(const Options& options);

// As choose_targets(), with only the formats that a verdict has. `what` is "a comparison", say.
std::vector<Target> verdict_targets(const Options& options, const std::vector<std::string>& inputs,
                                    const std::string& what);

// Writes every target, names the obstacles on standard error, and returns the exit status.
int deliver(const std::vector<Target>& targets, const std::function<std::string(const Target&)>& render,
            CompareVerdict verdict, const std::vector<std::string>& obstacles);

}  // namespace gpubench

#include <algorithm>
#include <array>

#include "cli/command.h"
#include "cli/outputs.h"
#include "results/json.h"

namespace gpubench {
namespace {

CompareRules read_rules(const Options& options) {
  CompareRules rules;
  if (const Given* given = options.find("threshold")) {
    std::string percent = given->single();
    const bool marked = percent.ends_with('%');
    if (marked) percent.pop_back();
    rules.threshold = given->number(percent, 0, 1e6) / 100;
    if (!marked && rules.threshold > 0 && rules.threshold < 0.01)
      notice("--threshold is in percent, so " + percent + " means " + percent + "%");
  }
  if (const Given* given = options.find("normalize")) {
    rules.by_limit = canonical_name(given->single()) == "limit";
    if (!rules.by_limit && canonical_name(given->single()) != "none")
      given->fail(unknown_name_message("value", given->single(), {"limit", "none"}));
  }
  if (const Given* given = options.find("allow")) {
    for (const std::string& name : given->entries())
      rules.allowed.insert(given->named<Obstacle>("cause", name));
  }
  return rules;
}

int compare(const Invocation& invocation) {
  const CompareRules rules = read_rules(invocation.options);
  const std::vector<Target> targets = choose_targets(invocation.options, Format::table, invocation.operands);
  for (const Target& target : targets) {
    if (std::ranges::count(std::array{Format::table, Format::markdown, Format::json, Format::html},
                           target.format) > 0)
      continue;
    Given{{}, target.path.empty() ? "--format" : "--output"}.fail(
        "a comparison has no " + name_of(target.format) + " format; it has table, markdown, json, html");
  }
  std::vector<Results> runs(invocation.operands.size());
  std::ranges::transform(invocation.operands, runs.begin(), read_results);
  const Results after = std::move(runs.back());
  runs.pop_back();

  const Comparison comparison = compare_runs(runs, after, rules);
  std::vector<Destination> destinations;
  destinations.reserve(targets.size());
  for (const Target& target : targets) {
    destinations.push_back({target.open(), [&](const Results& run) {
                              return render(comparison, runs.back(), run, target.format,
                                            target.options.colour);
                            }});
  }
  write_all(destinations, after);
  if (!comparison.obstacles.empty()) notice("cannot judge: " + join(comparison.obstacles, "; "));
  return comparison.verdict == CompareVerdict::pass         ? kDone
         : comparison.verdict == CompareVerdict::regression ? kRegression
                                                            : kCannotJudge;
}

}  // namespace

Command compare_command() {
  std::vector<OptionInfo> options = {
      {"threshold", "", Arity::one, Scope::run, "PERCENT",
       "Fail on a slowdown that exceeds this beyond the noise (5)"},
      {"normalize", "", Arity::one, Scope::run, "limit", "Compare shares of the limit in place of times"},
      {"allow", "", Arity::list, Scope::run, "A,B",
       "Judge despite: missing, noisy, incomplete, device, timer, cache, op"},
      {"format", "", Arity::one, Scope::run, "FORMAT", "table, markdown, json, html (table)"}};
  std::ranges::copy(run_options({"json", "output"}), std::back_inserter(options));
  return {"compare",
          "The regression gate: a new run against one or more old ones",
          options,
          compare,
          "OLD.json... NEW.json",
          2,
          SIZE_MAX};
}

}  // namespace gpubench

#include "run/properties.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstring>

namespace gpubench {
namespace {

bool is_required(Property property, const Settings& settings) {
  return std::ranges::count(settings.required, property) > 0;
}

// These are the words with which a worker ends after a failed assert(), on the host or in a kernel.
bool is_assertion(const std::string& cause) {
  return cause.find(strsignal(SIGABRT)) != std::string::npos ||
         cause.find("cudaErrorAssert") != std::string::npos;
}

}  // namespace

bool is_wanted(Property property, const Settings& settings) {
  return settings.all_properties || is_required(property, settings);
}

void record_property(PendingRow& row, Property property, const Observation& observation,
                     const Settings& settings) {
  if (!row.running() || !is_wanted(property, settings)) return;
  if (observation.holds) row.properties[property] = observation;
  if (!is_required(property, settings) || observation.holds == true) return;
  if (observation.holds) {
    row.fail(Status::wrong, fmt::format("it lacks the required {}: {}", name_of(property), observation.seen),
             FailureKind::property);
  } else {
    row.warnings.push_back(
        fmt::format("the required {} could not be measured: {}", name_of(property), observation.seen));
  }
}

void try_properties(PendingRow& row, Trials& trials, Oracle& oracle, const Settings& settings) {
  const auto observe = [&](Property property, Step step, const std::function<Observation()>& trial) {
    if (!is_wanted(property, settings)) return;
    Observation observation;
    if (oracle.random_launches() > 0) {
      observation.seen = "the op draws random numbers";
    } else if (row.fatal_trials.contains(property)) {
      observation.seen = row.fatal_trials.at(property);
      // An assertion declines a layout, and any other crash misreads it. Neither says anything of a row's
      // bits.
      if (property == Property::any_strides)
        observation =
            is_assertion(observation.seen) ? Observation{true} : Observation{false, observation.seen};
    } else {
      row.attempt(step, [&] {
        try {
          observation = trial();
        } catch (const OutOfMemory& error) {
          observation.seen = error.what();
        } catch (const Declined& error) {
          observation.seen = error.what();
        }
      });
    }
    record_property(row, property, observation, settings);
  };
  observe(Property::deterministic, Step::checking, [&] { return trials.deterministic(); });
  observe(Property::batch_invariant, Step::fewer_rows, [&] {
    std::optional<RowAxes> axes;
    row.log->during({.step = Step::reference}, [&] { axes = oracle.row_axes(); });
    return trials.batch_invariant(axes);
  });
  observe(Property::any_strides, Step::other_strides, [&] { return trials.any_strides(); });
}

}  // namespace gpubench

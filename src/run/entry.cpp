#include "run/entry.h"

#include <fmt/core.h>

#include "core/error.h"

namespace gpubench {

void Entry::fail(Status status, const std::string& message) {
  row.status = status;
  row.message = message;
}

void Entry::record(const Finding& finding) {
  merge(row.accuracy ? *row.accuracy : row.accuracy.emplace(), finding.accuracy);
  if (!finding.declined.empty()) {
    row.warnings.push_back(
        fmt::format("it declined {} hard cases, such as {}", finding.declined.size(), finding.declined[0]));
  }
  if (!finding.passed()) fail(Status::wrong, finding.fault);
}

void Entry::attempt(Step step, const std::function<void()>& work) {
  if (!running()) return;
  (*activity)(index, step, {});
  try {
    work();
  } catch (const DeviceLost&) {
    throw;
  } catch (const MachineError&) {
    throw;
  } catch (const Declined& error) {
    fail(Status::unsupported, error.what());
  } catch (const OutOfMemory& error) {
    fail(Status::skipped, error.what());
  } catch (const std::exception& error) {
    fail(Status::error, error.what());
  }
  if (!running()) {
    // A provider may report its own fault as an ordinary error. The next one must not be the first to meet
    // it.
    try {
      synchronize();
    } catch (const ProviderError&) {  // NOLINT(bugprone-empty-catch): the row has its cause already
    }
  }
  (*activity)(std::nullopt, step, {});
}

}  // namespace gpubench

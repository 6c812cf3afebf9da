#include "results/near_zero.h"

#include "core/device.h"

namespace gpubench {

// A difference that came out negative is recorded as one tick.
bool is_near_zero(const Row& row) {
  return row.timing && row.timing->in_context && row.timing->latency_us.ci_low <= kOneTickUs;
}

std::set<const Row*> rows_without_ratio(const std::vector<const Row*>& rows, const std::string& baseline) {
  std::set<std::string> cases;
  for (const Row* row : rows) {
    if (row->provider == baseline && is_near_zero(*row)) cases.insert(row->problem.id);
  }
  std::set<const Row*> found;
  for (const Row* row : rows) {
    if (is_near_zero(*row) || cases.contains(row->problem.id)) found.insert(row);
  }
  return found;
}

}  // namespace gpubench

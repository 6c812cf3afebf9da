#pragma once

#include <string>
#include <vector>

#include "report/grid.h"
#include "report/report.h"

namespace gpubench {

// Rows whose cases differ only in their shape.
struct RowGroup {
  std::string title;  // "gelu_and_mul fwd bf16 split"
  std::vector<const Row*> rows;
};

std::vector<RowGroup> groups_of(const Results& results);

// A section for each group, in that order, and then the summary.
Page results_page(const Results& results, const std::vector<Metric>& metrics);

// The unit of each measurement that any of the rows has, by its name.
std::map<std::string, std::string> measured_units(const std::vector<const Row*>& rows);

// ", host_time 4.20 us", to follow other figures; empty if the row has no measurements.
std::string measurements_text(const Row& row);

// "NVIDIA H100: graph timer, cold cache"
std::string run_title(const DeviceInfo& device, const Settings& settings);

// Three or four significant digits, and no exponent.
std::string figure(double value);

}  // namespace gpubench

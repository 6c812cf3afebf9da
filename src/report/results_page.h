#pragma once

#include <string>
#include <vector>

#include "report/grid.h"
#include "report/report.h"

namespace gpubench {

// Rows whose cases differ only in their shape.
struct Family {
  std::string title;  // "gelu_and_mul fwd bf16 split"
  std::vector<const Row*> rows;
};

std::vector<Family> families_of(const Results& results);

// A section for each family, in that order, and then the summary.
Page results_page(const Results& results, const std::vector<Metric>& metrics);

// "NVIDIA H100: graph timer, cold cache"
std::string run_title(const DeviceInfo& device, const Settings& settings);

// Three or four significant digits, and no exponent.
std::string figure(double value);

}  // namespace gpubench

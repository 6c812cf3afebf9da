#pragma once

// The notes under a table that say where the errors of its right rows lie.

#include <vector>

#include "report/grid.h"
#include "results/result.h"

namespace gpubench {

// A note for each element at which some provider is worst, with all the providers that are.
std::vector<Cell> worst_element_notes(const std::vector<const Row*>& rows);

// A note for each provider that is right, although its error in ULP looks as if it could not be.
std::vector<Cell> huge_error_notes(const std::vector<const Row*>& rows);

}  // namespace gpubench

#pragma once

#include "report/grid.h"
#include "results/compare.h"

namespace gpubench {

// Its title is the verdict.
Page comparison_page(const Comparison& comparison, const Results& after);

}  // namespace gpubench

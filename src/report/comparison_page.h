#pragma once

#include "report/grid.h"
#include "results/compare.h"

namespace gpubench {

// Its title is the verdict.
Page comparison_page(const Comparison& comparison, const Results& after);

// The same with only the rows that matter most, so that it fits a screen. It counts the others.
Page short_comparison_page(const Comparison& comparison, const Results& after);

}  // namespace gpubench

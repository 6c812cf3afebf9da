#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/catalogue.h"
#include "sweep/options.h"

namespace gpubench {

// A sweep's ops, with each folder's problems in its place. A problem of a folder gets only the parameters
// that it has, and a parameter that none has is refused. `problem_files` gains the files and folders named.
std::vector<std::pair<const Op*, Options>> ops_with_options(const Options& sweep, Catalogue& catalogue,
                                                            std::set<std::string>& problem_files);

}  // namespace gpubench

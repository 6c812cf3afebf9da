#pragma once

// The parts of an offline page. `style` and `script` are added to those that every page has.

#include <string>
#include <vector>

#include "report/grid.h"

namespace gpubench {

std::string html_opening(const Cell& title, const std::vector<Cell>& preamble, const std::string& style = "");
std::string section_html(const Section& section);
std::string html_closing(const std::string& script = "");

}  // namespace gpubench

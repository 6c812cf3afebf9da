#pragma once

#include <string>

#include "history/findings.h"
#include "report/grid.h"
#include "report/report.h"

namespace gpubench {

// As a table, Markdown, JSON or HTML.
std::string render(const History& history, const Findings& findings, Format format, bool colour);

// Its title is the verdict. It names no path, so that it can be published.
Page history_page(const History& history, const Findings& findings);

std::string history_json(const History& history, const Findings& findings);
std::string history_html(const History& history, const Findings& findings);

// "3f9a1c2e7b4d", or the run's time if it records no commit.
std::string run_name(const Run& run);

// "+3.1%", of a logarithm.
std::string percent_text(double size);

}  // namespace gpubench

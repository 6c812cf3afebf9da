#include "report/formats.h"
namespace gpubench {
std::string to_html(const Results&, const ReportOptions&) { return ""; }
}  // namespace gpubench

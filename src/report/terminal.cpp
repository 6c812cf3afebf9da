#include <algorithm>

#include "base/names.h"
#include "report/grid.h"

namespace gpubench {
namespace {

constexpr std::size_t kPageWidth = 120;
constexpr std::size_t kLeastColumnWidth = 12;  // to which one is cut

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// Keeps the end, which is where paths and variants differ.
std::string last_characters(std::string text, std::size_t width) {
  if (width_of(text) <= width) return text;
  while (width_of(text) >= width || (text[0] & 0xC0) == 0x80)
    text.erase(0, width_of(text) > width ? width_of(text) - width : 1);
  return "…" + text;
}

class Terminal {
 public:
  explicit Terminal(bool colour) : colour_(colour) {}

  std::string draw(const Page& page) {
    paragraph({page.title});
    for (const Cell& line : page.preamble) paragraph(line);
    for (const Section& section : page.sections) {
      if (!text_.empty()) text_ += '\n';
      paragraph({section.title});
      if (!section.rows.empty()) table(section);
      for (const Cell& note : section.notes) paragraph(note);
    }
    return std::move(text_);
  }

 private:
  std::string painted(const std::string& text, Tone tone) const {
    if (!colour_ || tone == Tone::plain) return text;
    return (tone == Tone::good  ? "\x1b[32m"
            : tone == Tone::bad ? "\x1b[1;31m"
                                : "\x1b[2m") +
           text + "\x1b[0m";
  }

  // Wraps at spaces. Later lines are indented, and keep their own indentation, as a compiler's caret needs.
  void paragraph(const Cell& cell) {
    std::string indent;
    for (std::size_t start = 0; start < cell.text.size();) {
      const std::size_t end = std::min(cell.text.find('\n', start), cell.text.size());
      std::string line = indent + printable(cell.text.substr(start, end - start));
      indent = "    ";
      for (std::size_t cut = line.rfind(' ', kPageWidth);
           width_of(line) > kPageWidth && cut != std::string::npos && cut > indent.size();
           cut = line.rfind(' ', kPageWidth)) {
        text_ += painted(line.substr(0, cut), cell.tone) + '\n';
        line.replace(0, cut + 1, indent);
      }
      text_ += painted(line, cell.tone) + '\n';
      start = end + 1;
    }
  }

  // If the page is too narrow, the widest column gives way. A figure is never cut, since it would read as
  // another.
  static std::vector<std::size_t> column_widths(const Section& section) {
    std::vector<std::size_t> widths;
    std::vector<std::size_t> least;
    std::size_t total = 0;
    for (const Column& column : section.columns) {
      const std::size_t i = widths.size();
      std::size_t cells = 0;
      for (const std::vector<Cell>& row : section.rows) cells = std::max(cells, width_of(row[i].text));
      least.push_back(std::max(column.numeric ? cells : 0, kLeastColumnWidth));
      total += widths.emplace_back(std::min(std::max(cells, width_of(column.heading)), kPageWidth)) +
               (i > 0 ? 2 : 0);
    }
    for (; total > kPageWidth; --total) {
      std::size_t* widest = nullptr;
      for (std::size_t i = 0; i < widths.size(); ++i) {
        if (widths[i] > least[i] && (widest == nullptr || widths[i] > *widest)) widest = &widths[i];
      }
      if (widest == nullptr) break;
      --*widest;
    }
    return widths;
  }

  void table(const Section& section) {
    const std::vector<std::size_t> widths = column_widths(section);
    const auto line = [&](const std::vector<Cell>& cells, std::size_t hidden) {
      for (std::size_t i = 0; i < cells.size(); ++i) {
        const std::string text = i < hidden ? "" : last_characters(printable(cells[i].text), widths[i]);
        const std::string padding(widths[i] - width_of(text), ' ');
        text_ += i > 0 ? "  " : "";
        text_ += section.columns[i].numeric ? padding + painted(text, cells[i].tone)
                                            : painted(text, cells[i].tone) + padding;
      }
      text_.erase(text_.find_last_not_of(' ') + 1);
      text_ += '\n';
    };
    std::vector<Cell> headings;
    for (const Column& column : section.columns) headings.push_back({column.heading, Tone::faint});
    line(headings, 0);
    const std::vector<Cell>* above = &headings;
    for (const std::vector<Cell>& row : section.rows) {
      const auto same_text = [](const Cell& a, const Cell& b) { return a.text == b.text; };
      line(row, std::equal(row.begin(), row.begin() + section.repeated_columns, above->begin(), same_text)
                    ? section.repeated_columns
                    : 0);
      above = &row;
    }
  }

  bool colour_;
  std::string text_;
};

}  // namespace

std::string to_terminal(const Page& page, bool colour) { return Terminal(colour).draw(page); }

}  // namespace gpubench

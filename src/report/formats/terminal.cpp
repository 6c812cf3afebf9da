#include "report/formats/terminal.h"

#include <algorithm>
#include <numeric>

#include "base/names.h"

namespace gpubench {
namespace {

// In characters, of UTF-8.
std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

using Widths = std::vector<std::size_t>;

constexpr std::size_t kColumnGap = 2;
constexpr std::size_t kReadableText = 24;  // a spare column goes before a label is cut below this
constexpr std::size_t kLeastText = 13;

// What each column needs if its heading wraps and its text has at most `text_width`.
Widths narrowed_widths(const Section& section, std::size_t text_width) {
  Widths widths;
  for (const Column& column : section.columns) {
    std::size_t width = 0;
    for (const std::vector<Cell>& row : section.rows)
      width = std::max(width, width_of(row[widths.size()].text));
    if (!column.numeric) width = std::min(width, text_width);
    for (const std::string& word : split(printable(column.heading), ' '))
      width = std::max(width, width_of(word));
    widths.push_back(width);
  }
  return widths;
}

bool is_too_wide(const Widths& widths) {
  return std::reduce(widths.begin(), widths.end()) + kColumnGap * widths.size() > kTerminalWidth + kColumnGap;
}

void shrink_towards(Widths& widths, const Widths& least) {
  while (is_too_wide(widths)) {
    std::size_t* widest = nullptr;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] > least[i] && (widest == nullptr || widths[i] > *widest)) widest = &widths[i];
    }
    if (widest == nullptr) return;
    --*widest;
  }
}

std::string last_characters(std::string text, std::size_t width) {
  if (width_of(text) <= width) return text;
  while (width_of(text) >= width || (text[0] & 0xC0) == 0x80)
    text.erase(0, width_of(text) > width ? width_of(text) - width : 1);
  return "…" + text;
}

// Removes spare columns until the table fits with its labels still readable.
void drop_spare_columns(Section& section) {
  while (is_too_wide(narrowed_widths(section, kReadableText))) {
    const auto column = std::ranges::max_element(section.columns, {}, &Column::spare);
    if (column->spare == 0) return;
    const std::ptrdiff_t place = column - section.columns.begin();
    section.columns.erase(column);
    for (std::vector<Cell>& row : section.rows) row.erase(row.begin() + place);
    if (place < section.repeated_columns) --section.repeated_columns;
  }
}

// Headings wrap before cells do, and the widest column gives way first. A heading or a figure is never cut,
// since it would read as another.
std::vector<std::size_t> column_widths(const Section& section) {
  const Widths whole_cells = narrowed_widths(section, kTerminalWidth);
  Widths widths = whole_cells;
  for (std::size_t i = 0; i < widths.size(); ++i)
    widths[i] = std::max(widths[i], std::min(width_of(section.columns[i].heading), kTerminalWidth));
  shrink_towards(widths, whole_cells);
  shrink_towards(widths, narrowed_widths(section, kLeastText));
  return widths;
}

// Text wraps at spaces and slashes. A word that is still too long keeps its end, where paths and variants
// differ.
std::vector<std::string> cell_lines(const std::string& text, std::size_t width) {
  std::vector<std::string> lines = wrapped(printable(text), width, width, " /");
  for (std::string& line : lines) line = last_characters(std::move(line), width);
  return lines;
}

class Terminal {
 public:
  explicit Terminal(bool colour) : colour_(colour) {}

  std::string draw(Page page) {
    paragraph({page.title});
    for (const Cell& line : page.preamble) paragraph(line);
    for (Section& section : page.sections) {
      drop_spare_columns(section);
      draw(section);
    }
    if (const Section legend = legend_of(page.sections); !legend.notes.empty()) draw(legend);
    return std::move(text_);
  }

 private:
  void draw(const Section& section) {
    if (!text_.empty()) text_ += '\n';
    paragraph({section.title});
    for (const Cell& line : section.preamble) paragraph(line);
    if (!section.rows.empty()) table(section);
    for (const Cell& note : section.notes) paragraph(note);
    for (const RowAsides& row : section.asides) {
      if (row.asides.empty()) continue;
      text_ += '\n';
      paragraph({row.row_name});
      for (const Aside& aside : row.asides) {
        indented(aside.heading, 2, 4);
        for (const std::string& line : aside.lines) {
          // What follows a comma keeps its space, which adds to the indentation.
          aside.has_lists ? indented({line}, 4, 5, ",") : indented({line}, 4, 4);
        }
      }
    }
  }

  std::string painted(const std::string& text, Tone tone) const {
    if (!colour_ || tone == Tone::plain || text.empty()) return text;
    return (tone == Tone::good  ? "\x1b[32m"
            : tone == Tone::bad ? "\x1b[1;31m"
                                : "\x1b[2m") +
           text + "\x1b[0m";
  }

  void indented(const Cell& cell, std::size_t indent, std::size_t later_indent,
                std::string_view breaks = " ") {
    for (const std::string& line :
         wrapped(printable(cell.text), kTerminalWidth - indent, kTerminalWidth - later_indent, breaks)) {
      text_ += std::string(indent, ' ') + painted(line, cell.tone) + '\n';
      indent = later_indent;
    }
  }

  // Later lines are indented, and keep their own indentation, as a compiler's caret needs.
  void paragraph(const Cell& cell) {
    constexpr std::size_t kIndent = 4;
    for (std::size_t start = 0; start < cell.text.size();) {
      const std::size_t end = std::min(cell.text.find('\n', start), cell.text.size());
      indented({cell.text.substr(start, end - start), cell.tone}, start == 0 ? 0 : kIndent, kIndent);
      start = end + 1;
    }
  }

  // The short cells of a row stand on its first line, and short headings on their last.
  void table_row(const std::vector<Cell>& cells, const Section& section,
                 const std::vector<std::size_t>& widths, bool is_heading) {
    std::vector<std::vector<std::string>> lines;
    std::size_t height = 0;
    for (std::size_t i = 0; i < cells.size(); ++i)
      height = std::max(height, lines.emplace_back(cell_lines(cells[i].text, widths[i])).size());
    for (std::vector<std::string>& column : lines)
      column.insert(is_heading ? column.begin() : column.end(), height - column.size(), "");
    for (std::size_t line = 0; line < height; ++line) {
      for (std::size_t i = 0; i < cells.size(); ++i) {
        const std::string text = painted(lines[i][line], cells[i].tone);
        const std::string padding(widths[i] - width_of(lines[i][line]), ' ');
        text_.append(i > 0 ? kColumnGap : 0, ' ');
        text_ += section.columns[i].numeric ? padding + text : text + padding;
      }
      text_.erase(text_.find_last_not_of(' ') + 1);
      text_ += '\n';
    }
  }

  void table(const Section& section) {
    const std::vector<std::size_t> widths = column_widths(section);
    std::vector<Cell> headings;
    headings.reserve(section.columns.size());
    for (const Column& column : section.columns) headings.push_back({column.heading, Tone::faint});
    table_row(headings, section, widths, true);
    const std::vector<Cell>* above = &headings;
    for (const std::vector<Cell>& row : section.rows) {
      const auto same_text = [](const Cell& a, const Cell& b) { return a.text == b.text; };
      std::vector<Cell> shown = row;
      if (std::equal(row.begin(), row.begin() + section.repeated_columns, above->begin(), same_text))
        std::fill_n(shown.begin(), section.repeated_columns, Cell{});
      table_row(shown, section, widths, false);
      above = &row;
    }
  }

  bool colour_;
  std::string text_;
};

}  // namespace

std::vector<std::string> wrapped(std::string_view text, std::size_t width, std::size_t later_width,
                                 std::string_view breaks) {
  std::vector<std::string> lines(1);
  std::size_t used = 0;
  while (!text.empty()) {
    const std::size_t end =
        std::min(text.find_first_of(breaks, text.find_first_not_of(' ')), text.size() - 1);
    const std::string_view word = text.substr(0, end + 1);
    if (used > 0 && used + width_of(word) - (word.ends_with(' ') ? 1 : 0) > width) {
      lines.emplace_back();
      used = 0;
      width = later_width;
    }
    lines.back() += word;
    used += width_of(word);
    text.remove_prefix(word.size());
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return lines;
}

std::string to_terminal(Page page, bool colour) { return Terminal(colour).draw(std::move(page)); }

}  // namespace gpubench

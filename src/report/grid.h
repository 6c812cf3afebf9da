#pragma once

// A document of headings, tables and notes, which the terminal, Markdown and HTML all draw.

#include <string>
#include <vector>

namespace gpubench {

enum class Tone { plain, good, bad, faint };

struct Cell {
  std::string text;
  Tone tone = Tone::plain;
  double order = 0;  // what a numeric column sorts by
};

struct Column {
  std::string heading;
  bool numeric = false;
};

struct Section {
  std::string title;
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
  std::vector<Cell> notes;   // may have several lines
  int repeated_columns = 0;  // the first ones, which a terminal shows only when they change
};

struct Page {
  std::string title;
  std::vector<Cell> preamble;
  std::vector<Section> sections;
};

std::string to_terminal(const Page& page, bool colour);
std::string to_markdown(const Page& page);

}  // namespace gpubench

#include <cctype>

#include "base/names.h"
#include "report/grid.h"

namespace gpubench {
namespace {

// Labels and messages must stay text: no markup, no HTML, no mention of a user.
std::string escaped(const std::string& text) {
  const std::string plain = printable(text);
  const auto is_word = [&](std::size_t at) {
    return at < plain.size() && std::isalnum(static_cast<unsigned char>(plain[at])) != 0;
  };
  std::string safe;
  for (std::size_t at = 0; at < plain.size(); ++at) {
    const char letter = plain[at];
    const bool inside_word = letter == '_' && is_word(at - 1) && is_word(at + 1);
    if (!inside_word && std::string_view("\\`*_[]|#~!$").find(letter) != std::string_view::npos) safe += '\\';
    safe += letter == '<'   ? "&lt;"
            : letter == '>' ? "&gt;"
            : letter == '&' ? "&amp;"
            : letter == '@' ? "@&#8203;"
                            : std::string(1, letter);
  }
  return safe;
}

std::string marked(const Cell& cell) {
  return cell.tone == Tone::bad && !cell.text.empty()
             ? "**" + join(split(escaped(cell.text), '\0'), "") + "**"
             : escaped(cell.text);
}

std::string table(const Section& section) {
  std::string headings = "|";
  std::string rule = "|";
  for (const Column& column : section.columns) {
    headings += " " + escaped(column.heading) + " |";
    rule += column.numeric ? " ---: |" : " --- |";
  }
  std::string text = "\n" + headings + "\n" + rule + "\n";
  for (const std::vector<Cell>& row : section.rows) {
    for (const Cell& cell : row) text += "| " + marked(cell) + " ";
    text += "|\n";
  }
  return text;
}

}  // namespace

std::string to_markdown(const Page& page) {
  std::string text = "## " + escaped(page.title) + "\n";
  for (const Cell& line : page.preamble) text += "\n" + marked(line) + "\n";
  for (const Section& section : page.sections) {
    text += "\n### " + escaped(section.title) + "\n";
    if (!section.rows.empty()) text += table(section);
    if (!section.notes.empty()) text += '\n';
    for (const Cell& note : section.notes) text += "- " + escaped(note.text) + "\n";
  }
  return text;
}

}  // namespace gpubench

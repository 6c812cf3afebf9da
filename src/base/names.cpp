#include "base/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>

namespace gpubench {
namespace {

// Two neighbours that are swapped count as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<std::size_t>> costs(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  std::iota(costs[0].begin(), costs[0].end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    costs[i][0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replace = costs[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      costs[i][j] = std::min({replace, costs[i - 1][j] + 1, costs[i][j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        costs[i][j] = std::min(costs[i][j], costs[i - 2][j - 2] + 1);
    }
  }
  return costs.back().back();
}

// A flag's dashes would make any two flags look alike.
std::string letters_of(std::string_view name) {
  return canonical_name(name.substr(std::min(name.find_first_not_of('-'), name.size())));
}

}  // namespace

std::string canonical_name(std::string_view name) {
  std::string canonical(name);
  for (char& letter : canonical) {
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return canonical;
}

std::string did_you_mean(std::string_view name, const std::vector<std::string>& valid) {
  const std::string typed = letters_of(name);
  std::size_t fewest_edits = SIZE_MAX;
  std::string guess;
  for (const std::string& candidate : valid) {
    const std::string letters = letters_of(candidate);
    const std::size_t edits = edit_distance(typed, letters);
    const bool mistyped = 3 * edits <= std::max(typed.size(), letters.size());
    const bool cut_or_extended = std::min(typed.size(), letters.size()) >= 3 &&
                                 (letters.starts_with(typed) || typed.starts_with(letters));
    if (edits >= fewest_edits || !(mistyped || cut_or_extended)) continue;
    fewest_edits = edits;
    guess = fmt::format("did you mean '{}'? ", candidate);
  }
  return guess;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  constexpr std::string_view kSpaces = " \t\n";
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    const std::size_t first = part.find_first_not_of(kSpaces);
    if (first != std::string_view::npos)
      parts.emplace_back(part.substr(first, part.find_last_not_of(kSpaces) + 1 - first));
  }
  return parts;
}

std::string printable(std::string_view text) {
  std::string plain(text);
  std::ranges::replace_if(
      plain, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return plain;
}

std::string shortened(std::string_view text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return printable(text);
  while (most_bytes > 0 && (text[most_bytes] & 0xC0) == 0x80) --most_bytes;  // not inside a character
  return printable(text.substr(0, most_bytes)) + "...";
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string bytes_to_text(double bytes) {
  constexpr auto kUnits = name_list("B", "kB", "MB", "GB", "TB", "PB", "EB");
  std::size_t unit = 0;
  for (; bytes >= 999.95 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string digest_of(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

std::string unknown_name_message(std::string_view kind, std::string_view name,
                                 const std::vector<std::string>& valid) {
  const std::string shown = shortened(name);
  if (valid.empty()) return fmt::format("unknown {} '{}'; there are none", kind, shown);
  return fmt::format("unknown {} '{}'; {}Valid: {}", kind, shown, did_you_mean(shown, valid),
                     join(valid, ", "));
}

}  // namespace gpubench

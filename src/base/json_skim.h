#pragma once

// Cutting JSON text into pieces without parsing it. A parsed tree takes ten times the memory of its text, so
// a large file is parsed a piece at a time. Nothing here reports an error: the parser does, for each piece.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpubench {

struct JsonPiece {
  std::string_view text;
  int line = 1;  // on which it starts
};

struct SplitJson {
  std::string rest;  // with that list empty, and all else on the line where it was
  std::vector<JsonPiece> items;
};

// Takes the items out of the list that an object has under `key`.
SplitJson split_list(std::string_view object, std::string_view key);

// An object, and the objects in it, with only these keys, and with their lists cut to `most_items`.
std::string abridged(std::string_view object, std::span<const std::string_view> keys, std::size_t most_items);

// The JSON library accepts them only from version 3.12.1. Spaces keep every line and column in its place.
void blank_trailing_commas(std::string& text);

}  // namespace gpubench

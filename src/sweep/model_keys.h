#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sweep/model_layer.h"

namespace gpubench {

// A config's keys as transformers sees them: under their older names too, and with their defaults.
class ModelKeys {
 public:
  // `entry` is the model type's, in the table. Each default that gives a result is added to `assumptions`.
  ModelKeys(const ModelSection& section, JsonValue entry, std::vector<std::string>& assumptions)
      : section_(section), entry_(std::move(entry)), assumptions_(assumptions) {}

  // A dotted key reaches into an object or a list.
  std::optional<JsonValue> value(const std::string& key);
  bool has_default_value(const std::string& key) const;

  // The key as the config spells it, with its prefix.
  std::string name(const std::string& key) const;

  // Whether a rule of the table applies.
  bool meet(const JsonValue& rule) const;

  // The widths that an expression of the table gives, such as "hidden_size * 8 / 3 up 256".
  std::vector<ModelActivation::Width> widths(const std::string& expression);

 private:
  std::string spelling(const std::string& key) const;
  std::optional<JsonValue> given(const std::string& key) const;
  std::optional<JsonValue> default_of(const std::string& key) const;
  std::optional<JsonValue> given_or_default(const std::string& key) const;
  bool is_null(const std::string& key) const;
  std::string share_of_layers(const JsonValue& chosen) const;
  std::vector<double> numbers(const std::string& word, bool whole);

  const ModelSection& section_;
  JsonValue entry_;
  std::vector<std::string>& assumptions_;
};

}  // namespace gpubench

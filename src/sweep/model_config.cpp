#include "sweep/model_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/json_input.h"
#include "base/text_file.h"
#include "core/op.h"

namespace gpubench {
namespace {

constexpr std::int64_t kMaxConfigBytes = 16 << 20;  // some list every quantised module
using Names = std::vector<std::string>;

struct OpPair {
  std::string gated;
  std::string plain;
};

const std::map<std::string, OpPair>& ops_by_activation() {
  static const std::map<std::string, OpPair> ops = {
      {"silu", {"silu_and_mul", "silu_and_mul"}},  // no language model uses it ungated
      {"swish", {"silu_and_mul", "silu_and_mul"}},
      {"swiglu", {"silu_and_mul", "silu_and_mul"}},
      {"gated_silu", {"silu_and_mul", "silu_and_mul"}},
      {"geglu", {"gelu_and_mul", "gelu_and_mul"}},
      {"gated_gelu", {"gelu_tanh_and_mul", "gelu_tanh_and_mul"}},  // T5 means the tanh form
      {"gelu", {"gelu_and_mul", "gelu"}},
      {"gelu_pytorch_tanh", {"gelu_tanh_and_mul", "gelu_new"}},
      {"gelu_new", {"gelu_tanh_and_mul", "gelu_new"}},
      {"gelu_fast", {"gelu_tanh_and_mul", "gelu_fast"}},
      {"quick_gelu", {"quick_gelu", "quick_gelu"}},
      {"relu2", {"relu2", "relu2"}}};
  return ops;
}

// A config does not say whether its MLP is gated; the architecture does. These use GELU with no gate.
bool is_ungated(const std::string& model_type) {
  static const Names prefixes = {"gpt",     "bert",   "roberta", "xlm",  "distilbert", "albert",  "deberta",
                                 "electra", "bloom",  "falcon",  "mpt",  "starcoder",  "codegen", "vit",
                                 "clip",    "siglip", "whisper", "bart", "dinov2",     "mpnet"};
  return model_type == "phi" || std::ranges::any_of(prefixes, [&](const std::string& prefix) {
           return model_type.starts_with(prefix);
         });
}

// Python writes numbers that JSON lacks, as in Mamba's "time_step_limit": [0.0, Infinity]. They become null.
std::string without_non_finite_numbers(std::string_view text) {
  std::string plain;
  for (bool quoted = false; !text.empty();) {
    const auto words = {"NaN", "Infinity", "-Infinity"};
    const auto* word = std::ranges::find_if(words, [&](const char* one) { return text.starts_with(one); });
    const bool replaced = !quoted && word != words.end();
    const std::string_view piece = replaced ? *word : text.substr(0, quoted && text[0] == '\\' ? 2 : 1);
    plain += replaced ? "null" : piece;
    quoted = quoted != (piece == "\"");
    text.remove_prefix(piece.size());
  }
  return plain;
}

void read_widths(const JsonValue& config, const std::string& prefix, ModelActivation& model) {
  static const Names keys = {"intermediate_size",
                             "moe_intermediate_size",
                             "shared_expert_intermediate_size",
                             "intermediate_size_mlp",
                             "n_inner",
                             "ffn_hidden_size",
                             "ffn_dim",
                             "d_ff"};
  for (const std::string& key : keys) {
    const std::optional<JsonValue> value = config.find(key);
    if (!value) continue;
    // Some give a width for each layer, and 0 for a part that they lack.
    for (const JsonValue& width : value->is_array() ? value->items() : std::vector{*value}) {
      const std::int64_t size = width.integer(0, kMaxElements);
      if (size > 0 && std::ranges::count(model.widths, size, &ModelActivation::Width::size) == 0)
        model.widths.push_back({size, prefix + key});
    }
  }
  if (!model.widths.empty()) return;
  const std::optional<JsonValue> embedding = config.find("n_embd");
  if (!embedding) config.fail("it has no width: none of the keys " + join(keys, ", ") + ", n_embd");
  model.widths.push_back({4 * embedding->integer(1, kMaxElements / 4), "4 * " + prefix + "n_embd"});
}

void read_op(const JsonValue& config, const std::string& prefix, ModelActivation& model) {
  // Gemma's hidden_activation overrides its hidden_act, so it comes first.
  static const Names keys = {"hidden_activation", "hidden_act",     "activation_function",
                             "feed_forward_proj", "mlp_hidden_act", "activation"};
  const std::optional<JsonValue> type_value = config.find("model_type");
  const std::string type = type_value ? type_value->text() : "";
  const auto key =
      std::ranges::find_if(keys, [&](const std::string& name) { return config.find(name).has_value(); });
  const std::string by_type = fmt::format("{}model_type = {}", prefix, shortened(type));
  if (const std::optional<JsonValue> limit = config.find("swiglu_limit"); type == "gpt_oss") {
    model.op = "swigluoai_and_mul";
    model.op_source = by_type;
    if (limit) model.params["limit"] = limit->number();
  } else if (type.starts_with("gemma") && !config.find("hidden_activation")) {
    // Gemma always uses the tanh form, even where an old config says "gelu".
    model.op = "gelu_tanh_and_mul";
    model.op_source = by_type;
  } else if (key == keys.end()) {
    model.op_source = config.place() + ": it names no activation: none of the keys " + join(keys, ", ");
  } else if (const auto ops = ops_by_activation().find(canonical_name(config[*key].text()));
             ops == ops_by_activation().end()) {
    model.op_source =
        fmt::format("{}: gpubench has no op for '{}'", config[*key].place(), shortened(config[*key].text()));
  } else {
    const bool ungated = is_ungated(type) || *key == "activation_function" || config.find("n_embd");
    model.op = ungated ? ops->second.plain : ops->second.gated;
    model.op_source =
        fmt::format("{}{} = {}{}", prefix, *key, ops->first, type.empty() ? "" : ", " + by_type);
  }
}

}  // namespace

ModelActivation read_model_config(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path file =
      std::filesystem::is_directory(path, ignored) ? path / "config.json" : path;
  const JsonDocument document(without_non_finite_numbers(read_text_file(file, kMaxConfigBytes)),
                              file.string());
  JsonValue config = document.root();
  std::string prefix;
  for (const char* key : {"text_config", "llm_config", "language_config"}) {
    if (const std::optional<JsonValue> nested = config.find(key)) {
      config = *nested;
      prefix += key + std::string(".");
    }
  }
  ModelActivation model;
  read_widths(config, prefix, model);
  read_op(config, prefix, model);
  return model;
}

}  // namespace gpubench

// Turns what a model's config says into sweeps, with notices of what was taken from it.

#include "plan/models/model.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "plan/values.h"

namespace gpubench {
namespace {

// As --op, it stands for the model's own activation with its first product.
constexpr const char* kLinear = "linear";

bool names_linear_op(const Options& sweep) {
  const Given* ops = sweep.find("op");
  return ops != nullptr && std::ranges::any_of(ops->entries(), [](const std::string& name) {
           return canonical_name(name).starts_with(kLinear) && name.find_first_of("./") == std::string::npos;
         });
}

bool needs_hidden_size(const Options& sweep) {
  const Given* context = sweep.find("context");
  const bool in_mlp = context != nullptr && from_name<ContextKind>(context->single()) == ContextKind::mlp;
  const bool has_param = parse_assignments(sweep.find_or_empty("param"), {kHidden}).contains(kHidden);
  return (in_mlp || (names_linear_op(sweep) && !has_param)) && sweep.find("hidden") == nullptr;
}

// One --model, with the rest of its sweep.
class ModelSweeps {
 public:
  ModelSweeps(const Options& sweep, const Catalogue& catalogue, std::vector<std::string>& notices)
      : sweep_(sweep),
        given_(*sweep.find("model")),
        catalogue_(catalogue),
        notices_(notices),
        model_(read_model_config(given_.path(given_.single()), needs_hidden_size(sweep))) {}

  Options of_layers(bool op_chosen) const {
    const bool with_product = op_chosen && canonical_name(sweep_.find("op")->single()) == kLinear;
    op_chosen = op_chosen && !with_product;
    const std::string op = with_product ? fmt::format("{}_{}", kLinear, model_.op) : model_.op;
    Given sizes{{}, given_.origin};
    std::vector<std::string> taken;
    for (const ModelSize& width : model_.widths) {
      if (op_chosen || width.other_activation.empty()) {
        add_sizes(width, sizes, taken);
      } else {
        taken.push_back(
            fmt::format("left out the layers with {} at d = {}", width.other_activation, width.size));
      }
    }
    if (!op_chosen && model_.op.empty()) throw UsageError(model_.op_source + "; choose one with --op");
    if (with_product && catalogue_.find(op) == nullptr)
      given_.fail(fmt::format("its activation is {}, and only a gated one has a linear op", model_.op));
    if (!op_chosen) taken.insert(taken.begin(), fmt::format("{} from {}", op, model_.op_source));
    Options sweep = op_chosen ? sweep_ : with_op(op, model_.params);
    add_hidden_size(sweep, taken);
    if (!model_.other_parts.empty())
      taken.push_back("left out " + shortened(join(model_.other_parts, ", "), 400));
    report(taken, model_.assumptions);
    sweep.set("sizes", sizes);
    return sweep;
  }

  std::optional<Options> of_experts(bool op_chosen) const {
    if (!model_.experts) return std::nullopt;
    ModelExperts experts = *model_.experts;
    if (const std::string reason = op_chosen ? "since --op is given" : why_left_out(experts);
        !reason.empty()) {
      report({"left out the case of its experts, " + reason}, {});
      return std::nullopt;
    }
    const bool quantised = !experts.format.empty() && suits_quantised();
    if (quantised) {
      experts.op += "_" + experts.format;
      experts.params.merge(experts.format_params);
    }
    experts.params["experts"] = experts.count.size;
    const auto own = parse_assignments(sweep_.find_or_empty("param"), {"experts"});
    const std::string count = own.contains("experts")
                                  ? join(own.at("experts"), " or ") + " experts from --param"
                                  : fmt::format("{} experts from {}", experts.count.size, experts.count.key);
    Given sizes{{}, given_.origin};
    std::vector<std::string> taken = {fmt::format("{} for {}, with {} for each token", experts.op, count,
                                                  counted(experts.per_token, "row"))};
    if (!quantised && !experts.format.empty())
      taken.push_back(fmt::format("not in {}, which needs a sweep of forwards in 16 bits", experts.format));
    add_sizes(experts.width, sizes, taken);
    report(taken, experts.assumptions);
    Options sweep = with_op(experts.op, experts.params);
    sweep.set("sizes", sizes);
    sweep.set(kRowsPerToken, {{std::to_string(experts.per_token)}, given_.origin});
    return sweep;
  }

  // The dense layers keep only the parameters of their formula.
  void drop_params_of_experts(Options& sweep) const {
    Given params = sweep.find_or_empty("param");
    const auto assignments = parse_assignments(params, {});
    const Params formula = catalogue_.find(model_.op)->default_case().params;
    params.values.clear();
    for (const auto& [name, values] : assignments) {
      if (formula.contains(canonical_name(name))) params.values.push_back(name + "=" + join(values, ","));
    }
    sweep.set("param", params);
  }

 private:
  std::vector<std::string> entries_of(const char* option) const {
    return sweep_.find(option) != nullptr ? sweep_.find(option)->entries() : std::vector<std::string>{};
  }

  void add_hidden_size(Options& sweep, std::vector<std::string>& taken) const {
    if (!needs_hidden_size(sweep)) return;
    if (!model_.hidden) given_.fail("it has no hidden_size; give one with --hidden");
    sweep.set("hidden", {{std::to_string(model_.hidden->size)}, given_.origin});
    taken.push_back(fmt::format("a hidden size of {} from {}", model_.hidden->size, model_.hidden->key));
  }

  std::string why_left_out(const ModelExperts& experts) const {
    if (experts.count.size == 0) return "since no key such as num_experts counts them";
    if (experts.width.size == 0) return "since none of its widths is theirs";
    const Op* op = catalogue_.find(experts.op);
    if (op == nullptr) return "for whose activation gpubench has no op";
    const auto count = std::ranges::find(op->info().params, "experts", &ParamInfo::name);
    if (count == op->info().params.end()) return "since only a gated op takes experts";
    const auto assigned = parse_assignments(sweep_.find_or_empty("param"), {"experts", "rows", "routing"});
    if (!assigned.contains("experts") && static_cast<double>(experts.count.size) > count->maximum)
      return fmt::format("which are more than {}; give those of one GPU as --param experts=E",
                         count->maximum);
    // A user's kernel for the dense layers may not know to decline the experts' case.
    const std::vector<std::string> providers = entries_of("providers");
    const bool any_own = std::ranges::any_of(
        providers, [](const std::string& name) { return name.find_first_of(".:/") != std::string::npos; });
    const bool is_asked_for =
        assigned.contains("experts") || assigned.contains("rows") || assigned.contains("routing");
    if (!is_asked_for && (any_own || (!providers.empty() && sweep_.is_true("require-all"))))
      return "which these providers may not take; --param rows=masked adds it";
    return "";
  }

  bool suits_quantised() const {
    const auto only = [&](const char* option, const std::vector<std::string>& names) {
      return std::ranges::all_of(entries_of(option), [&](const std::string& entry) {
        const std::optional<DType> dtype = find_dtype(entry);
        return std::ranges::count(names, dtype ? name_of(*dtype) : canonical_name(entry)) > 0;
      });
    };
    return only("mode", {"fwd", "forward"}) && only("dtype", {"bf16", "fp16"});
  }

  Options with_op(const std::string& op, const Params& params) const {
    Given assignments{{}, given_.origin};
    for (const auto& [name, value] : params) assignments.values.push_back(name + "=" + to_text(value));
    const auto own = parse_assignments(sweep_.find_or_empty("param"), {});
    std::erase_if(assignments.values,
                  [&](const std::string& text) { return own.contains(split(text, '=').front()); });
    Options from_model;
    from_model.set("param", assignments);
    Options sweep = from_model.overridden_by(sweep_);
    sweep.set("op", {{op}, given_.origin});
    return sweep;
  }

  void add_sizes(const ModelSize& width, Given& sizes, std::vector<std::string>& taken) const {
    const Given* tp = sweep_.find("tp");
    for (const std::string& text : tp != nullptr ? tp->entries() : std::vector<std::string>{"1"}) {
      const std::int64_t parts = tp != nullptr ? tp->integer(text, 1, 1 << 20) : 1;
      if (width.size % parts != 0)
        tp->fail(fmt::format("{} does not divide {} = {}", parts, width.key, width.size));
      sizes.values.push_back(std::to_string(width.size / parts));
      taken.push_back(fmt::format("d = {} from {}{}", width.size / parts, width.key,
                                  parts > 1 ? fmt::format(" = {} over {}", width.size, parts) : ""));
    }
  }

  void report(const std::vector<std::string>& taken, const std::vector<std::string>& assumptions) const {
    notices_.push_back(fmt::format("{}: {}", given_.single(), join(taken, "; ")));
    for (const std::string& assumption : assumptions)
      notices_.push_back(fmt::format("{}: assumed {}", given_.single(), assumption));
  }

  const Options& sweep_;
  const Given& given_;
  const Catalogue& catalogue_;
  std::vector<std::string>& notices_;
  ModelActivation model_;
};

}  // namespace

std::vector<Options> apply_model(const Options& sweep, const Options& flags, const Catalogue& catalogue,
                                 std::vector<std::string>& notices) {
  const Given* given = sweep.find("model");
  if (const Given* tp = sweep.find("tp"); given == nullptr && tp != nullptr) tp->fail("it needs --model");
  if (given == nullptr) return {sweep};
  if (sweep.find("sizes") != nullptr || sweep.find("shape") != nullptr)
    given->fail("it gives the sizes, so leave out --sizes and --shape; --tokens gives the rows");
  // A model named on the command line overrides the op of a spec, as any flag would.
  const bool op_chosen =
      flags.find("model") != nullptr ? flags.find("op") != nullptr : sweep.find("op") != nullptr;
  const ModelSweeps model(sweep, catalogue, notices);
  std::vector<Options> sweeps = {model.of_layers(op_chosen)};
  if (std::optional<Options> of_experts = model.of_experts(op_chosen)) {
    model.drop_params_of_experts(sweeps.front());
    sweeps.push_back(std::move(*of_experts));
  }
  return sweeps;
}

}  // namespace gpubench

// Crosses a sweep's options into the cases of one op.

#include "plan/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "plan/values.h"

namespace gpubench {
namespace {

DType parse_dtype(const Given& given, const std::string& text) {
  if (const std::optional<DType> dtype = find_dtype(text)) return *dtype;
  given.fail(unknown_name_message("dtype", text, all_names<DType>()));
}

Mode parse_mode(const Given& given, const std::string& text) {
  static const std::map<std::string, Mode> other_names = {
      {"forward", Mode::fwd},     {"backward", Mode::bwd},   {"forward_backward", Mode::fwd_bwd},
      {"fwd+bwd", Mode::fwd_bwd}, {"fwdbwd", Mode::fwd_bwd}, {"forward+backward", Mode::fwd_bwd}};
  const auto found = other_names.find(canonical_name(text));
  return found != other_names.end() ? found->second : given.named<Mode>("mode", text);
}

InputValues parse_inputs(const Given& given, const std::string& text) {
  const std::string name = canonical_name(text);
  if (name == "normal") return {};
  if (name == "zeros") return {Distribution::zeros};
  const bool scaled = name.starts_with("normal:");
  if (!scaled && name.find_first_of("0123456789.") != 0)
    given.fail(unknown_name_message("inputs", text, {"normal", "normal:SCALE", "zeros"}));
  return {Distribution::normal, given.number(scaled ? text.substr(text.find(':') + 1) : text, 1e-30, 1e30)};
}

[[noreturn]] void refuse_as_too_many() {
  throw UsageError(fmt::format(
      "the sweep is over the limit of {} cases; narrow it, or split it into several runs", kMaxCases));
}

// Builds one op's cases by crossing them with one option after another. The last one varies fastest.
class OpCases {
 public:
  OpCases(const Options& sweep, const Op& op, CaseRules rules, Expansion& into)
      : sweep_(sweep), op_(op), info_(op.info()), rules_(rules), into_(into), cases_{op.default_case()} {}

  void expand() {
    if (info_.makes_own_inputs()) refuse_options_of_built_in_ops();
    cross_enum("mode", &Case::mode, info_.modes, parse_mode);
    cross_enum("dtype", &Case::dtype, info_.dtypes, parse_dtype);
    cross_enum("layout", &Case::layout, info_.layouts, [](const Given& given, const std::string& text) {
      return given.named<Layout>("layout", text);
    });
    if (!info_.workload.empty()) {
      cross(info_.workload, [](Case& point, const Params& line) {
        for (const auto& [name, value] : line) point.params[name] = value;
      });
    }
    cross_params();
    set_hidden_size();
    const auto count = [](const Given& given, const std::string& text) {
      return given.integer(text, 0, 1 << 30);
    };
    cross_option("row-pad", &Case::row_pad, count);
    cross_option("offset", &Case::offset, count);
    cross_option("inputs", &Case::values, parse_inputs);
    if (rules_.traced != nullptr) {
      cross_traced_calls();
    } else {
      cross(shapes(), [](Case& point, const Shape& shape) { point.shape = shape; });
    }
    std::optional<UsageError> first_error;
    for (Case& point : cases_) {
      if (point.shape.size() == 1) point.row_pad = 0;  // it has no rows to pad
      if (!point.shape.empty()) require_size_in_range(point);
      try {
        note_use_of_params(point);
        op_.settle(point);
        into_.cases.push_back(std::move(point));
      } catch (const UsageError& error) {
        if (!first_error) first_error = error;
      }
    }
    // Lists of values may cross into some cases that do not exist.
    if (first_error && into_.cases.empty() && !rules_.lenient) throw UsageError(first_error->what());
    if (first_error) into_.left_out.push_back(fmt::format("{} where {}", info_.name, first_error->what()));
  }

 private:
  template <class Value, class Set>
  void cross(const std::vector<Value>& values, const Set& set) {
    if (std::ssize(into_.cases) + std::ssize(cases_) * std::ssize(values) > kMaxCases) refuse_as_too_many();
    std::vector<Case> crossed;
    for (const Case& point : cases_) {
      for (const Value& value : values) set(crossed.emplace_back(point), value);
    }
    cases_ = std::move(crossed);
  }

  template <class Value, class Parse>
  void cross_option(const std::string& name, Value Case::*field, const Parse& parse) {
    const Given* given = sweep_.find(name);
    if (given == nullptr) return;
    std::vector<Value> values;
    for (const std::string& text : given->entries()) values.push_back(parse(*given, text));
    cross(values, [&](Case& point, const Value& value) { point.*field = value; });
  }

  template <class Enum, class Parse>
  void cross_enum(const std::string& name, Enum Case::*field, const std::vector<Enum>& valid,
                  const Parse& parse) {
    const Given* given = sweep_.find(name);
    if (given == nullptr) return;
    std::vector<Enum> values;
    for (const std::string& text : given->entries()) {
      const Enum value = parse(*given, text);
      if (std::ranges::count(valid, value) == 0) {
        lacks(*given, name + " " + name_of(value), join(names_in(valid, name_of<Enum>), ", "));
      } else if (std::ranges::count(values, value) == 0) {
        values.push_back(value);
      }
    }
    cross(values, [&](Case& point, Enum value) { point.*field = value; });
  }

  void cross_params() {
    const Given& given = sweep_.find_or_empty("param");
    const std::vector<std::string> names = names_in(info_.params, &ParamInfo::name);
    for (const auto& [key, texts] : parse_assignments(given, names)) {
      const auto param = std::ranges::find(info_.params, key, &ParamInfo::name);
      std::vector<ParamValue> values;
      if (param == info_.params.end()) {
        lacks(given, "parameter '" + shortened(key) + "'", names.empty() ? "none" : join(names, ", "));
      } else {
        for (const std::string& text : texts) values.push_back(parse_param(given, *param, text));
        given_params_.push_back(&*param);
      }
      cross(values, [&](Case& point, const ParamValue& value) { point.params[param->name] = value; });
    }
    for (const ParamInfo& param : info_.params) {
      const auto has_it = [&](const Case& point) { return point.params.contains(param.name); };
      if (param.if_absent.empty() && !std::ranges::all_of(cases_, has_it))
        throw UsageError(
            fmt::format("{0} has no default for {1}; give --param {1}=VALUE", info_.name, param.name));
    }
  }

  // In a context, --hidden sizes the products round the op.
  void set_hidden_size() {
    const Given* given = sweep_.find(kHidden);
    const Given* context = sweep_.find("context");
    if (given == nullptr || !info_.takes_hidden() ||
        (context != nullptr && canonical_name(context->single()) != "none"))
      return;
    const ParamValue size =
        parse_param(*given, *std::ranges::find(info_.params, kHidden, &ParamInfo::name), given->single());
    for (Case& point : cases_) point.params[kHidden] = size;
  }

  // A case does not depend on a parameter if Op::settle gives the same case for another value of it.
  bool depends_on(const ParamInfo& param, Case point) const {
    Case other = point;
    ParamValue& value = other.params.at(param.name);
    if (param.choices.size() > 1) {
      value = param.choices[value == ParamValue(param.choices[0]) ? 1 : 0];
    } else if (param.kind == ParamKind::whole && !info_.makes_own_inputs()) {
      ++std::get<std::int64_t>(value);
    } else {
      return true;
    }
    try {
      op_.settle(point);
      op_.settle(other);
      return point != other;
    } catch (const UsageError&) {
      return true;
    }
  }

  void note_use_of_params(const Case& point) {
    for (const ParamInfo* param : given_params_) {
      const auto [at, added] = into_.unused_params.try_emplace(param->name);
      if ((!added && at->second.empty()) || depends_on(*param, point)) {
        at->second.clear();
      } else if (added) {
        std::vector<std::string> others;
        for (const auto& [name, value] : point.params) {
          if (name != param->name) others.push_back(name + "=" + to_text(value));
        }
        at->second = fmt::format("{} does not use it with {}", info_.name, join(others, ", "));
      }
    }
  }

  void cross_traced_calls() {
    if (sweep_.find("mode") != nullptr) into_.other_modes = calls_of_other_modes(*rules_.traced, cases_);
    for (const Case& point : std::exchange(cases_, {})) {
      std::ranges::move(traced_cases(*rules_.traced, sweep_, info_, point), std::back_inserter(cases_));
      if (std::ssize(cases_) > kMaxCases)
        sweep_.find("trace")->fail(fmt::format(
            "it is over the limit of {} cases; --trace-bins N merges nearby token counts", kMaxCases));
    }
    if (sweep_.find("tokens") == nullptr) return;
    into_.used_tokens = true;
    const auto rows = std::ranges::find(info_.dimensions, "rows") - info_.dimensions.begin();
    cross(row_counts(), [&](Case& point, std::int64_t count) { point.shape[rows] = count; });
  }

  // A user's `inputs` function decides all that these options would.
  void refuse_options_of_built_in_ops() {
    const auto refuse = [&](const char* option, const char* advice) {
      if (const Given* given = sweep_.find(option))
        given->fail(fmt::format("it does not apply to {}; {}", info_.name, advice));
    };
    if (info_.is_problem_file) {
      for (const char* option : {"sizes", "shape", "tokens", "row-pad", "offset", "inputs"})
        refuse(option, "its file makes the tensors, and --param changes their sizes");
      if (info_.dtypes.empty()) refuse("dtype", "its definition fixes the dtypes");
    }
    for (const char* option : {"row-pad", "offset", "inputs"})
      refuse(option, "its `inputs` function makes the tensors, and may take a parameter for --param");
    if (info_.dtypes.empty()) refuse("dtype", "its `inputs` function has no parameter named dtype");
    if (std::ranges::count(info_.dimensions, "rows") == 0)
      refuse("tokens", "its `inputs` function has no parameter named rows");
    if (std::ranges::count(info_.dimensions, "d") == 0)
      refuse("sizes", "its `inputs` function has no parameter named d");
  }

  std::vector<std::int64_t> row_counts() const {
    std::vector<std::int64_t> counts = token_counts();
    if (const Given* each = sweep_.find(kRowsPerToken)) {
      const std::int64_t rows = each->integer(each->single(), 1, 1 << 14);
      for (std::int64_t& count : counts) count = std::min(count, kMaxElements) * rows;
    }
    return counts;
  }

  std::vector<std::int64_t> token_counts() const {
    const Given* given = sweep_.find("tokens");
    if (given == nullptr)
      return rules_.device == DeviceKind::host ? Shape{1, 16, 128} : Shape{1, 16, 128, 1024, 4096};
    std::vector<std::int64_t> counts;
    for (const std::string& text : given->entries())
      std::ranges::copy(parse_sizes(*given, text), std::back_inserter(counts));
    return counts;
  }

  std::vector<Shape> shapes() {
    const std::vector<std::int64_t> rows = row_counts();
    std::vector<Shape> shapes;
    std::set<Shape> seen;
    const auto add = [&](const Given& given, const Shape& shape) {
      if (shape.size() != info_.dimensions.size())
        return lacks(given, "shape " + to_text(shape),
                     info_.dimensions.empty() ? "no choice of shape"
                                              : "shapes of the form " + join(info_.dimensions, " x "));
      if (seen.insert(shape).second) shapes.push_back(shape);
      if (std::ssize(shapes) > kMaxCases) refuse_as_too_many();
    };
    const auto add_size = [&](const Given& given, const Shape& size) {
      if (size.size() != 1 || info_.dimensions.size() != 2) return add(given, size);
      into_.used_tokens = true;
      for (const std::int64_t count : rows) add(given, {count, size[0]});
    };
    const Given* sizes = sweep_.find("sizes");
    const Given* whole = sweep_.find("shape");
    if (sizes != nullptr) {
      for (const std::string& text : sizes->entries())
        for (const Shape& size : parse_shapes(*sizes, text)) add_size(*sizes, size);
    }
    if (whole != nullptr) {
      for (const std::string& text : whole->values)
        for (const Shape& shape : parse_whole_shapes(*whole, text)) add(*whole, shape);
    }
    if (sizes == nullptr && whole == nullptr) {
      if (info_.dimensions.empty()) return {{}};
      if (info_.dimensions == std::vector<std::string>{"rows"}) {
        into_.used_tokens = true;
        for (const std::int64_t count : rows) add({}, {count});
        return shapes;
      }
      for (const Shape& size : rules_.device == DeviceKind::host && !info_.host_sizes.empty()
                                   ? info_.host_sizes
                                   : info_.default_sizes)
        add_size({}, size);
    }
    return shapes;
  }

  void require_size_in_range(const Case& point) const {
    auto elements = static_cast<double>(point.shape.back() + point.row_pad);
    for (std::size_t i = 0; i + 1 < point.shape.size(); ++i) elements *= static_cast<double>(point.shape[i]);
    const bool within = info_.largest_shape.empty() ||
                        std::ranges::equal(point.shape, info_.largest_shape, std::less_equal());
    if (within && elements <= static_cast<double>(kMaxElements)) return;
    const Given* given = sweep_.find("sizes") != nullptr ? sweep_.find("sizes") : sweep_.find("shape");
    const std::string limit = within ? "2^48 elements" : to_text(info_.largest_shape);
    const std::string cause = fmt::format("{} is over the limit of {}", to_text(point.shape), limit);
    (given != nullptr ? *given : Given{{}, "--tokens"}).fail(cause);
  }

  void lacks(const Given& given, const std::string& what, const std::string& has) {
    if (!rules_.lenient) given.fail(fmt::format("{} has no {}; it has {}", info_.name, what, has));
    into_.left_out.push_back(info_.name + " with " + what);
  }

  const Options& sweep_;
  const Op& op_;
  const OpInfo& info_;
  CaseRules rules_;
  Expansion& into_;
  std::vector<Case> cases_;
  std::vector<const ParamInfo*> given_params_;
};

}  // namespace

Expansion expand_cases(const Options& sweep, const Op& op, CaseRules rules) {
  Expansion expansion;
  OpCases(sweep, op, rules, expansion).expand();
  return expansion;
}

}  // namespace gpubench

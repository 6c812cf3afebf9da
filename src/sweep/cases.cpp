#include "sweep/cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/error.h"
#include "ops/catalogue.h"
#include "sweep/sizes.h"

namespace gpubench {
namespace {

DType parse_dtype(const Given& given, const std::string& text) {
  static const std::map<std::string, DType> others = {
      {"bfloat16", DType::bf16}, {"half", DType::fp16},    {"float16", DType::fp16}, {"f16", DType::fp16},
      {"float", DType::fp32},    {"float32", DType::fp32}, {"f32", DType::fp32},     {"int", DType::int32},
      {"i32", DType::int32},     {"long", DType::int64},   {"i64", DType::int64}};
  std::string name = canonical_name(text);
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (others.contains(name)) return others.at(name);
  if (const std::optional<DType> dtype = from_name<DType>(name)) return *dtype;
  given.fail(unknown_name_message("dtype", text, {"bf16", "fp16", "fp32", "int32", "int64"}));
}

Inputs parse_inputs(const Given& given, const std::string& text) {
  const std::string name = canonical_name(text);
  if (name == "normal") return {};
  if (name == "zeros") return {Distribution::zeros};
  const bool scaled = name.starts_with("normal:");
  if (!scaled && name.find_first_of("0123456789.") != 0)
    given.fail(unknown_name_message("inputs", text, {"normal", "normal:SCALE", "zeros"}));
  return {Distribution::normal, given.number(scaled ? text.substr(text.find(':') + 1) : text, 1e-30, 1e30)};
}

// "a=1,2,b=3" gives a the values 1 and 2.
std::map<std::string, std::vector<std::string>> parse_assignments(const Given& given) {
  std::map<std::string, std::vector<std::string>> assignments;
  for (const std::string& value : given.values) {
    std::string key;
    for (const std::string& entry : split(value, ',')) {
      const std::vector<std::string> sides = split(entry, '=');
      const bool assigns = entry.find('=') != std::string::npos;
      if (assigns ? sides.size() != 2 : key.empty())
        given.fail(fmt::format("'{}' is not NAME=VALUE", shortened(entry)));
      if (assigns) key = canonical_name(sides[0]);
      assignments[key].push_back(sides.back());
    }
  }
  return assignments;
}

ParamValue parse_param(const Given& given, const ParamInfo& info, const std::string& text) {
  const Given named{{}, given.origin + " " + info.name};
  if (info.whole)
    return static_cast<double>(named.integer(text, static_cast<std::int64_t>(info.minimum),
                                             static_cast<std::int64_t>(info.maximum)));
  if (info.choices.empty()) return named.number(text, info.minimum, info.maximum);
  if (std::ranges::count(info.choices, canonical_name(text)) == 0)
    given.fail(unknown_name_message(info.name, text, info.choices));
  return canonical_name(text);
}

[[noreturn]] void refuse_as_too_many() {
  throw UsageError(fmt::format(
      "the sweep is over the limit of {} cases; narrow it, or split it into several runs", kMaxCases));
}

// Builds one op's cases by crossing them with one option after another. The last one varies fastest.
class OpCases {
 public:
  OpCases(const Options& sweep, const Op& op, CaseRules rules, Expansion& into)
      : sweep_(sweep),
        info_(op.info()),
        rules_(rules),
        into_(into),
        cases_{{.op = info_.name, .dtype = info_.dtypes[0], .params = op.default_params()}} {}

  void expand() {
    cross_enum("mode", &Case::mode, info_.modes,
               [](const Given& given, const std::string& text) { return given.named<Mode>("mode", text); });
    cross_enum("dtype", &Case::dtype, info_.dtypes, parse_dtype);
    cross_enum("layout", &Case::layout, info_.layouts, [](const Given& given, const std::string& text) {
      return given.named<Layout>("layout", text);
    });
    cross_params();
    const auto count = [](const Given& given, const std::string& text) {
      return given.integer(text, 0, 1 << 30);
    };
    cross_option("row-pad", &Case::row_pad, count);
    cross_option("offset", &Case::offset, count);
    cross_option("inputs", &Case::inputs, parse_inputs);
    cross(shapes(), [](Case& problem, const Shape& shape) { problem.shape = shape; });
    for (Case& problem : cases_) {
      if (problem.shape.size() == 1) problem.row_pad = 0;  // it has no rows to pad
      require_size_in_range(problem);
      into_.cases.push_back(std::move(problem));
    }
  }

 private:
  template <class Value, class Set>
  void cross(const std::vector<Value>& values, const Set& set) {
    if (std::ssize(into_.cases) + std::ssize(cases_) * std::ssize(values) > kMaxCases) refuse_as_too_many();
    std::vector<Case> crossed;
    for (const Case& problem : cases_) {
      for (const Value& value : values) set(crossed.emplace_back(problem), value);
    }
    cases_ = std::move(crossed);
  }

  template <class Value, class Parse>
  void cross_option(const std::string& name, Value Case::*field, const Parse& parse) {
    const Given* given = sweep_.find(name);
    if (given == nullptr) return;
    std::vector<Value> values;
    for (const std::string& text : given->entries()) values.push_back(parse(*given, text));
    cross(values, [&](Case& problem, const Value& value) { problem.*field = value; });
  }

  template <class Enum, class Parse>
  void cross_enum(const std::string& name, Enum Case::*field, const std::vector<Enum>& valid,
                  const Parse& parse) {
    const Given* given = sweep_.find(name);
    if (given == nullptr) return;
    std::vector<std::string> names(valid.size());
    std::ranges::transform(valid, names.begin(), name_of<Enum>);
    std::vector<Enum> values;
    for (const std::string& text : given->entries()) {
      const Enum value = parse(*given, text);
      if (std::ranges::count(valid, value) == 0) {
        lacks(*given, name + " " + name_of(value), join(names, ", "));
      } else if (std::ranges::count(values, value) == 0) {
        values.push_back(value);
      }
    }
    cross(values, [&](Case& problem, Enum value) { problem.*field = value; });
  }

  void cross_params() {
    const Given* given = sweep_.find("param");
    if (given == nullptr) return;
    std::vector<std::string> names(info_.params.size());
    std::ranges::transform(info_.params, names.begin(), &ParamInfo::name);
    for (const auto& [key, texts] : parse_assignments(*given)) {
      const auto param = std::ranges::find(info_.params, key, &ParamInfo::name);
      std::vector<ParamValue> values;
      if (param == info_.params.end()) {
        lacks(*given, "parameter '" + shortened(key) + "'", names.empty() ? "none" : join(names, ", "));
      } else {
        for (const std::string& text : texts) values.push_back(parse_param(*given, *param, text));
      }
      cross(values, [&](Case& problem, const ParamValue& value) { problem.params[param->name] = value; });
    }
  }

  std::vector<std::int64_t> row_counts() const {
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
        return lacks(given, "shape " + to_text(shape), "shapes of the form " + join(info_.dimensions, " x "));
      if (seen.insert(shape).second) shapes.push_back(shape);
      if (std::ssize(shapes) > kMaxCases) refuse_as_too_many();
    };
    const auto add_size = [&](const Given& given, const Shape& size) {
      if (size.size() != 1 || info_.dimensions.size() != 2) return add(given, size);
      for (const std::int64_t count : rows) add(given, {count, size[0]});
    };
    const Given* sizes = sweep_.find("sizes");
    const Given* whole = sweep_.find("shape");
    for (const std::string& text : sizes != nullptr ? sizes->entries() : std::vector<std::string>{}) {
      for (const Shape& size : parse_shapes(*sizes, text)) add_size(*sizes, size);
    }
    for (const std::string& text : whole != nullptr ? whole->values : std::vector<std::string>{}) {
      for (const Shape& shape : parse_shapes(*whole, join(split(text, ','), "x"))) add(*whole, shape);
    }
    if (sizes == nullptr && whole == nullptr) {
      for (const Shape& size : rules_.device == DeviceKind::host && !info_.host_sizes.empty()
                                   ? info_.host_sizes
                                   : info_.default_sizes)
        add_size({}, size);
    }
    return shapes;
  }

  void require_size_in_range(const Case& problem) const {
    auto elements = static_cast<double>(problem.shape.back() + problem.row_pad);
    for (std::size_t i = 0; i + 1 < problem.shape.size(); ++i)
      elements *= static_cast<double>(problem.shape[i]);
    const bool within = info_.largest_shape.empty() ||
                        std::ranges::equal(problem.shape, info_.largest_shape, std::less_equal());
    if (within && elements <= static_cast<double>(kMaxElements)) return;
    const Given* given = sweep_.find("sizes") != nullptr ? sweep_.find("sizes") : sweep_.find("shape");
    const std::string limit = within ? "2^48 elements" : to_text(info_.largest_shape);
    const std::string cause = fmt::format("{} is over the limit of {}", to_text(problem.shape), limit);
    (given != nullptr ? *given : Given{{}, "--tokens"}).fail(cause);
  }

  void lacks(const Given& given, const std::string& what, const std::string& has) {
    if (!rules_.lenient) given.fail(fmt::format("{} has no {}; it has {}", info_.name, what, has));
    into_.left_out.push_back(info_.name + " with " + what);
  }

  const Options& sweep_;
  const OpInfo& info_;
  CaseRules rules_;
  Expansion& into_;
  std::vector<Case> cases_;
};

}  // namespace

bool names_all_ops(const Given& given) {
  return std::ranges::count(given.entries(), "all", canonical_name) > 0;
}

std::vector<const Op*> parse_ops(const Given& given) {
  std::vector<const Op*> ops;
  for (const std::string& name : given.entries()) {
    const Op* op = find_op(name);
    if (op == nullptr && canonical_name(name) != "all") {
      std::vector<std::string> names;
      for (const Op* known : all_ops()) names.push_back(known->info().name);
      names.emplace_back("all");
      given.fail(unknown_name_message("op", name, names));
    }
    if (std::ranges::count(ops, op) == 0) ops.push_back(op);
  }
  return names_all_ops(given) ? all_ops() : ops;
}

Expansion expand_cases(const Options& sweep, const std::vector<const Op*>& ops, CaseRules rules) {
  Expansion expansion;
  for (const Op* op : ops) OpCases(sweep, *op, rules, expansion).expand();
  return expansion;
}

}  // namespace gpubench

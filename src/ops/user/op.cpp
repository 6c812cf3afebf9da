// A user's op and its oracle, which forward each question to Python.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/user/family.h"
#include "providers/python/callbacks.h"
#include "results/json.h"

namespace gpubench::user {
namespace {

class PythonOracle : public Oracle {
 public:
  PythonOracle(const Callbacks& interpreter, const OpInfo& op, Problem problem, Device& device,
               const Settings& settings)
      : oracle_(interpreter), problem_(std::move(problem)) {
    JsonObject request = request_for(problem_, device);
    request.append("settings", Json::verbatim(to_json_line(settings)));
    request.append("free_bytes", device.free_bytes());
    const JsonDocument document(
        oracle_.ask(&Callbacks::open_oracle, op.source.c_str(), request.line().c_str()), op.source);
    const JsonValue reply = document.root();
    add_tensors_from_json(reply, problem_);
    problem_.traffic = {reply["read_bytes"].integer(0, kMaxElements),
                        reply["write_bytes"].integer(0, kMaxElements)};
    for (const JsonValue& set : reply["varied_inputs"].items())
      varied_.push_back({set["name"].text(), set["description"].text()});
    random_launches_ = static_cast<int>(reply["random_launches"].integer(0, INT32_MAX));
    if (reply["in_own_process"].boolean()) device.share_with_judge();

    // An op that fixes its own dtype or shape is shown with those of its first input.
    if (problem_.inputs.empty()) return;
    if (op.dtypes.empty()) problem_.dtype = problem_.inputs[0].dtype;
    if (op.dimensions.empty()) problem_.shape = problem_.inputs[0].shape;
  }

  const Problem& problem() const override { return problem_; }
  std::vector<InputSet> varied_inputs() const override { return varied_; }

  bool choose_inputs(const std::string& name) override {
    return JsonDocument(oracle_.ask(&Callbacks::choose_inputs, name.c_str()), name).root().boolean();
  }

  void fill(const Slots& slots) override { oracle_.ask(&Callbacks::fill, oracle_.addresses_of(slots)); }

  std::int64_t changed_elements(const Slots& slots, std::size_t input) override {
    const std::string count = oracle_.ask(&Callbacks::changed_elements, oracle_.addresses_of(slots),
                                          static_cast<std::int64_t>(input));
    return JsonDocument(count, "count").root().integer();
  }

  std::optional<Accuracy> grade(const Slots& slots) override {
    const JsonDocument grades(oracle_.ask(&Callbacks::grade, oracle_.addresses_of(slots)), "grades");
    std::optional<Accuracy> total;
    for (const JsonValue& slot : grades.root().items())
      merge(total ? *total : total.emplace(), accuracy_from_json(slot));
    return total;
  }

  int random_launches() const override { return random_launches_; }

  void observe(const Slots& slots, int launch) override {
    oracle_.ask(&Callbacks::observe, oracle_.addresses_of(slots), std::int64_t{launch});
  }

  std::optional<CheckResolution> resolution() override {
    const JsonDocument document(oracle_.ask(&Callbacks::resolution), "resolution");
    const JsonValue reply = document.root();
    if (!reply.find("doubt")) return std::nullopt;
    const std::optional<JsonValue> error = reply.find("relative_error");
    return CheckResolution{error && error->is_number() ? error->number() : INFINITY, reply["doubt"].text()};
  }

  std::optional<RowAxes> row_axes() override {
    const JsonDocument document(oracle_.ask(&Callbacks::row_axes), "row axes");
    if (!document.root().find("inputs")) return std::nullopt;
    const auto axes = [&](const char* side) {
      std::vector<std::optional<int>> read;
      for (const JsonValue& axis : document.root()[side].items())
        read.push_back(axis.is_integer() ? std::optional(static_cast<int>(axis.integer())) : std::nullopt);
      return read;
    };
    return RowAxes{axes("inputs"), axes("outputs")};
  }

 private:
  PythonObject oracle_;
  Problem problem_;
  std::vector<InputSet> varied_;
  int random_launches_ = 0;
};

std::vector<JsonValue> items_of(const JsonValue& json, const char* key) {
  const std::optional<JsonValue> list = json.find(key);
  return list ? list->items() : std::vector<JsonValue>{};
}

OpInfo read_info(const std::string& source, const JsonValue& json, Ops members) {
  OpInfo info{.name = json["name"].text(),
              .summary = json["summary"].text(),
              .family = "python",
              .source = source,
              .digest = json["digest"].text(),
              .modes = {Mode::fwd, Mode::bwd, Mode::fwd_bwd},
              .default_providers = "torch,torch_compile",
              .default_baseline = "torch",
              .is_problem_file = json.find("problem_format").has_value(),
              .members = std::move(members),
              .unreadable = json.find("unreadable").has_value()};
  for (const JsonValue& notice : items_of(json, "notices")) info.notices.push_back(notice.text());
  for (const JsonValue& axis : json["dimensions"].items()) info.dimensions.push_back(axis.text());
  for (std::size_t i = 0; json["takes_dtype"].boolean() && i < std::size(kDTypes); ++i)
    info.dtypes.push_back(static_cast<DType>(i));
  if (const std::optional<JsonValue> usual = json.find("default_dtype"))
    std::stable_partition(info.dtypes.begin(), info.dtypes.end(),
                          [first = usual->named<DType>()](DType d) { return d == first; });
  for (const JsonValue& line : items_of(json, "workload")) {
    Params& params = info.workload.emplace_back();
    for (const auto& [name, value] : line.members()) params[name] = param_from_json(value);
  }
  for (const JsonValue& item : json["params"].items()) {
    ParamInfo& param =
        info.params.emplace_back(ParamInfo{item["name"].text(), item["kind"].named<ParamKind>()});
    if (const std::optional<JsonValue> value = item.find("default"))
      param.default_value = param_from_json(*value);
  }
  return info;
}

class PythonOp : public Op {
 public:
  PythonOp(const std::string& source, const JsonValue& json, const Callbacks* interpreter, Ops members,
           std::string description)
      : Op(read_info(source, json, std::move(members))),
        interpreter_(interpreter),
        description_(std::move(description)) {
    if (const std::optional<JsonValue> example = json.find("example")) {
      example_.dtype = (*example)["dtype"].named<DType>();
      add_tensors_from_json(*example, example_);
    }
  }

  std::unique_ptr<Oracle> oracle(Problem problem, Device& device, const Settings& settings) const override {
    if (interpreter_ == nullptr) throw MachineError("a user's op can only run in a Python worker");
    return std::make_unique<PythonOracle>(*interpreter_, info(), std::move(problem), device, settings);
  }

  // The oracle varies the values, so these vary only the sizes that the op takes.
  std::vector<Case> hard_cases(const Case& point) const override {
    const std::vector<std::string>& dimensions = info().dimensions;
    std::vector<Case> cases;
    for (const auto& [rows, width] : {std::pair{1, 8}, {5, 7}, {33, 1024}, {3, 3420}, {3, 3421}}) {
      Case hard = resized(point, rows, width);
      if (!dimensions.empty() && std::ranges::count(cases, hard) == 0) cases.push_back(std::move(hard));
    }
    return cases;
  }

  // The reference of 2^31 elements would not fit, so this case only has more rows than a grid's y can count.
  std::optional<Case> huge_case(const Case& point) const override {
    const std::vector<std::string>& dimensions = info().dimensions;
    if (std::ranges::count(dimensions, "rows") == 0) return std::nullopt;
    return resized(point, 66000, 8);
  }

  Prepared prepare(const std::string& provider, const Problem& problem, Device& device) const override {
    if (provider != "fused") return Unsupported{"it has only the activations"};
    return python_provider(*interpreter_, provider, JsonObject{}, true)(problem, device);
  }

  std::string starter(DeviceKind device) const override { return starter_for(info(), example_, device); }

  std::string fused_source(const Case& point, Catalogue& catalogue) const override {
    const Op& traced = catalogue.load(info().source + "\t\t\t" + to_json_line(resolve(point)));
    const JsonDocument document(dynamic_cast<const PythonOp&>(traced).description_, info().source);
    return standalone_row_kernel(info(), point, document.root()["row_kernel"]);
  }

 private:
  void add_tensors(Problem& /*problem*/) const override {}

  Case resized(Case point, std::int64_t rows, std::int64_t width) const {
    for (std::size_t i = 0; i < info().dimensions.size(); ++i)
      point.shape[i] = info().dimensions[i] == "rows" ? rows : width;
    return point;
  }

  const Callbacks* interpreter_;
  std::string description_;
  Problem example_;
};

std::shared_ptr<const Op> op_from(const std::string& source, const JsonValue& json,
                                  const Callbacks* interpreter, const std::string& description) {
  if (json.find("operands")) return make_formula_op(read_info(source, json, {}), json, interpreter);
  Ops members;
  for (const JsonValue& member : items_of(json, "members"))
    members.push_back(op_from(member["source"].text(), member, interpreter, ""));
  return std::make_shared<PythonOp>(source, json, interpreter, std::move(members), description);
}

}  // namespace

std::shared_ptr<const Op> make_op(const std::string& source, const std::string& description,
                                  const Callbacks* interpreter) {
  const JsonDocument document(description, source);
  if (const std::optional<JsonValue> error = document.root().find("error")) throw UsageError(error->text());
  return op_from(source, document.root(), interpreter, description);
}

}  // namespace gpubench::user

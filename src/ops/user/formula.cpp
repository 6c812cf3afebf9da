// A user's `activation` as a member of the built-in families. Each of its cases has a twin, the same case of
// SiLU's op, which gives it its tensors, hard cases, graders and `fused`. Only the arithmetic is the user's.

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/shared_library.h"
#include "kernels/jit/jit.h"
#include "ops/activation/family.h"
#include "ops/builtin.h"
#include "ops/linear/family.h"
#include "ops/quantize/family.h"
#include "ops/user/family.h"
#include "providers/compiled.h"

namespace gpubench::user {
namespace {

constexpr const char* kFormat = "format";
constexpr const char* kOwnPrefix = "activation.";  // of the user's parameters, beside those of a twin

const Op& twin_named(const std::string& name) {
  static const Catalogue built_in(builtin_ops());
  return *built_in.find(name);
}

bool has_param(const std::vector<ParamInfo>& params, const std::string& name) {
  return std::ranges::count(params, name, &ParamInfo::name) > 0;
}

// A parameter of the user's hides one of the family's that has its name.
OpInfo as_member(OpInfo info, const OpInfo& twin) {
  info.family = twin.family;
  info.dtypes = twin.dtypes;
  info.layouts = twin.layouts;
  info.default_providers = "fused,torch,torch_compile";
  if (twin.layouts.size() == 1) return info;
  std::vector<ParamInfo> added = {{kFormat, ParamKind::text, "none", {"none"}}};
  for (const kernels::FormatInfo& format : kernels::kFormats) {
    added[0].choices.emplace_back(format.name);
    std::ranges::copy(twin_named(twin.name + "_" + format.name).info().params, std::back_inserter(added));
  }
  for (ParamInfo param : twin_named(std::string(linear::kPrefix) + twin.name).info().params) {
    if (param.name == kHidden)
      std::tie(param.default_value, param.if_absent) = std::pair(std::nullopt, "no product");
    added.push_back(param);
  }
  for (const ParamInfo& param : added) {
    if (!has_param(info.params, param.name)) info.params.push_back(param);
  }
  return info;
}

// The twin's oracle, with truths from Python.
class FormulaOracle : public Oracle {
 public:
  FormulaOracle(const Callbacks& interpreter, Problem problem, std::unique_ptr<Oracle> twin)
      : python_(interpreter), problem_(std::move(problem)), twin_(std::move(twin)) {}

  void open(const std::string& source, const Problem& for_python, Device& device, const Settings& settings) {
    JsonObject request = request_for(for_python, device);
    request.append("settings", Json::verbatim(to_json_line(settings)));
    request.append("free_bytes", device.free_bytes());
    const JsonDocument reply(python_.ask(&Callbacks::open_oracle, source.c_str(), request.line().c_str()),
                             source);
    if (reply.root()["in_own_process"].boolean()) device.share_with_judge();
    const auto compute = [this](float* operands, activation::Truth* truths, std::int64_t count) {
      const Tensors piece{.outputs = {{{}, operands}, {{}, truths}}};
      python_.ask(&Callbacks::observe, python_.addresses_of(piece), count);
    };
    dynamic_cast<activation::GradedByFormula&>(*twin_).grade_by(
        {reply.root()["outputs"].items()[0]["shape"].items()[0].integer(), compute});
  }

  const Problem& problem() const override { return problem_; }
  std::vector<InputSet> varied_inputs() const override { return twin_->varied_inputs(); }
  bool choose_inputs(const std::string& name) override { return twin_->choose_inputs(name); }
  void fill(const Slots& slots) override { twin_->fill(slots); }
  std::optional<Accuracy> grade(const Slots& slots) override { return twin_->grade(slots); }
  std::optional<RowAxes> row_axes() override { return twin_->row_axes(); }
  std::int64_t changed_elements(const Slots& slots, std::size_t input) override {
    return twin_->changed_elements(slots, input);
  }

 private:
  PythonObject python_;
  Problem problem_;
  std::unique_ptr<Oracle> twin_;
};

class FormulaOp : public Op {
 public:
  FormulaOp(OpInfo own, const Op& plain_twin, std::string functor, const Callbacks* interpreter)
      : Op(as_member(own, plain_twin.info())),
        own_params_(std::move(own.params)),
        plain_twin_(plain_twin),
        functor_(std::move(functor)),
        interpreter_(interpreter) {}

  const OpInfo& compared_as(const Case& point) const override {
    return has(point, kHidden) ? twin_op(point).info() : info();
  }

  void settle(Case& point) const override {
    if (has(point, kHidden) && format_of(point) != "none" && format_of(point) != "fp8")
      throw UsageError("with a hidden size, the format must be none or fp8");
    if (!has(point, kHidden) && has(point, "bias") && point.param<bool>("bias"))
      throw UsageError("bias=true is for the product, so it needs --hidden");
    const Op& op = twin_op(point);
    if (std::ranges::count(op.info().modes, point.mode) == 0 ||
        std::ranges::count(op.info().dtypes, point.dtype) == 0)
      throw UsageError(fmt::format("{} is for a forward pass in bf16 or fp16",
                                   has(point, kHidden) ? "a hidden size" : "format=" + format_of(point)));
    Case twin = twin_of(point);
    op.settle(twin);
    point = like(point, twin);
  }

  std::unique_ptr<Oracle> oracle(Problem problem, Device& device, const Settings& settings) const override {
    if (interpreter_ == nullptr) throw MachineError("a user's op can only run in a Python worker");
    Problem twin = twin_of(problem);
    auto oracle = std::make_unique<FormulaOracle>(*interpreter_, problem,
                                                  twin_op(problem).oracle(twin, device, settings));
    for (const ParamInfo& param : own_params_)
      twin.params[kOwnPrefix + param.name] = problem.params[param.name];
    twin.params[kFormat] = format_of(problem);
    twin.family = twin_op(problem).info().family;
    oracle->open(info().source, twin, device, settings);
    return oracle;
  }

  std::vector<Case> hard_cases(const Case& point) const override {
    std::vector<Case> cases = twin_op(point).hard_cases(twin_of(point));
    for (Case& hard : cases) hard = like(point, hard);
    return cases;
  }

  std::optional<Case> huge_case(const Case& point) const override {
    return like(point, twin_op(point).huge_case(twin_of(point)).value_or(Case{}));
  }

  Prepared prepare(const std::string& provider, const Problem& problem, Device& device) const override {
    const JsonDocument traced(ask(interpreter_->describe_op, traced_source(problem, {problem.dtype}).c_str()),
                              info().source);
    if (const std::optional<JsonValue> cause = traced.root().find("error")) return Unsupported{cause->text()};
    Problem twin = twin_of(problem);
    twin.params[activation::kAddedFormula] =
        static_cast<std::int64_t>(added_formula(traced.root()["functor"].text(), info().layouts.size() > 1));
    Prepared prepared = twin_op(problem).prepare(provider, twin, device);
    if (auto* launcher = std::get_if<Launcher>(&prepared)) launcher->compiles_at_first_launch = true;
    return prepared;
  }

  std::string starter(DeviceKind device) const override {
    StarterFields fields = activation::starter_fields(plain_twin_.default_case());
    fields["formula"] =
        "0.0f /* Write the formula here. `gpubench new FILE --fused` prints a finished kernel. */";
    return starter_from("activation.txt", fields, info(), device);
  }

  std::string fused_source(const Case& point, Catalogue& catalogue) const override {
    if (has(point, kHidden))
      throw UsageError("--fused prints the activation's kernel alone, so leave out the hidden size");
    const auto& traced =
        dynamic_cast<const FormulaOp&>(catalogue.load(traced_source(point, twin_op(point).info().dtypes)));
    return standalone_kernel(info(), point, twin_of(point), traced.functor_);
  }

 private:
  void add_tensors(Problem& problem) const override {
    Problem twin = twin_op(problem).resolve(twin_of(Case(problem)));
    problem.inputs = std::move(twin.inputs);
    problem.outputs = std::move(twin.outputs);
    problem.flops = twin.flops;
  }

  Traffic traffic_of(const Problem& problem) const override {
    return twin_op(problem).resolve(twin_of(Case(problem))).traffic;
  }

  // Whether the case has this parameter of the family's.
  bool has(const Case& point, const std::string& name) const {
    return point.params.contains(name) && !has_param(own_params_, name);
  }

  std::string format_of(const Case& point) const {
    return has(point, kFormat) ? point.param<std::string>(kFormat) : "none";
  }

  const Op& twin_op(const Case& point) const {
    return twin_named(fmt::format("{}{}{}", has(point, kHidden) ? linear::kPrefix : "",
                                  plain_twin_.info().name,
                                  format_of(point) == "none" ? "" : "_" + format_of(point)));
  }

  // For a case or a problem.
  template <class Point>
  Point twin_of(const Point& point) const {
    const Op& op = twin_op(point);
    Point twin = point;
    twin.op = op.info().name;
    twin.params = op.default_case().params;
    for (const auto& [name, value] : point.params) {
      if (has_param(op.info().params, name) && !has_param(own_params_, name)) twin.params[name] = value;
    }
    return twin;
  }

  // The case that has this twin, with the formula's parameters and the format of `point`.
  Case like(const Case& point, Case twin) const {
    twin.op = point.op;
    for (const auto& [name, value] : point.params) {
      if (name == kFormat || has_param(own_params_, name)) twin.params[name] = value;
    }
    return twin;
  }

  // The source of an op whose description has the functor for this case's parameters.
  std::string traced_source(const Case& point, const std::vector<DType>& dtypes) const {
    JsonObject params;
    for (const ParamInfo& param : own_params_)
      params.append(param.name, to_text(point.params.at(param.name)));
    return info().file() + "\t\t\t" +
           JsonObject{{"dtypes", json_of_each(dtypes, name_of<DType>)}, {"params", params}}.line();
  }

  std::vector<ParamInfo> own_params_;
  const Op& plain_twin_;
  std::string functor_;
  const Callbacks* interpreter_;
};

kernels::HostFunctor compiled_for_host(const std::string& functor, DType accuracy) {
  const char* number = accuracy == DType::bf16   ? "Bf16"
                       : accuracy == DType::fp16 ? "Fp16"
                       : accuracy == DType::fp32 ? "Fp32"
                                                 : "ForCodes";
  const std::string source =
      kernels::with_headers(fmt::format("{}\nusing namespace gpubench::kernels;\nextern \"C\" "
                                        "[[gnu::visibility(\"default\")]] const HostFunctor "
                                        "gpubench_functor{{Functor::value<{}>, Functor::gradients}};\n",
                                        functor, number));
  const Compiled compiled = compile_cached(cached_file(source, ".cpp"), {"-std=c++20", "-ffp-contract=off"},
                                           {.id = {DeviceKind::host}});
  return *SharedLibrary({compiled.library}).find<const kernels::HostFunctor>("gpubench_functor");
}

}  // namespace

std::shared_ptr<const Op> make_formula_op(OpInfo info, const JsonValue& description,
                                          const Callbacks* interpreter) {
  const std::optional<JsonValue> functor = description.find("functor");
  return std::make_shared<FormulaOp>(
      std::move(info), twin_named(description["operands"].integer() == 2 ? "silu_and_mul" : "silu"),
      functor ? functor->text() : "", interpreter);
}

kernels::Activation added_formula(const std::string& functor, bool gated) {
  const auto on_host = [functor](DType accuracy) {
    static std::mutex mutex;
    static std::map<std::pair<std::string, DType>, kernels::HostFunctor> built;
    const std::scoped_lock lock(mutex);
    const auto found = built.find({functor, accuracy});
    return found != built.end() ? found->second
                                : built[{functor, accuracy}] = compiled_for_host(functor, accuracy);
  };
  return kernels::add_formula({functor, gated, on_host});
}

}  // namespace gpubench::user

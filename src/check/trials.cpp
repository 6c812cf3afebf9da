// The trials of determinism, batch invariance and strides.

#include "check/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kernels/math/portable.h"

namespace gpubench {
namespace {

// A row is padded by once or twice this, so that rows stay aligned, and two inputs differ in their stride.
constexpr std::int64_t kPadBytes = 16;

// The specs of the tensors that a provider gets, and then of its outputs.
std::vector<TensorSpec> all_specs(const Problem& problem) {
  std::vector<TensorSpec> specs = as_provided(problem.inputs);
  specs.insert(specs.end(), problem.outputs.begin(), problem.outputs.end());
  return specs;
}

const TensorView& tensor_at(const Tensors& tensors, std::size_t index) {
  return index < tensors.inputs.size() ? tensors.inputs[index]
                                       : tensors.outputs[index - tensors.inputs.size()];
}

Problem without_slices(Problem problem) {
  problem.inputs = as_provided(problem.inputs);
  return problem;
}

// The leading part of a tensor.
TensorView cut_to(TensorView tensor, const Shape& shape) {
  tensor.shape = shape;
  return tensor;
}

void keep_rows(TensorSpec& tensor, int axis, std::int64_t rows) {
  const bool is_outermost = tensor.strides[axis] == std::ranges::max(tensor.strides);
  tensor.shape[axis] = rows;
  if (!is_outermost && tensor.strides[axis] > 0)
    tensor.strides = row_major(tensor.dtype, tensor.shape).strides;
}

Problem with_rows(Problem problem, const std::vector<std::optional<int>>& axes, std::int64_t rows) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t inputs = problem.inputs.size();
    if (const std::optional<int> axis = axes[i])
      keep_rows(i < inputs ? problem.inputs[i] : problem.outputs[i - inputs], *axis, rows);
  }
  return problem;
}

// The inputs that may get other strides. Misread indices could crash a kernel, and a built-in op promises
// that some of its inputs are dense.
std::vector<std::size_t> inputs_to_restride(const Op& op, const Problem& problem) {
  const std::vector<TensorSpec> inputs = as_provided(problem.inputs);
  Case wider = problem;
  ++wider.row_pad;
  const std::vector<TensorSpec> padded = as_provided(op.resolve(wider).inputs);
  std::vector<std::size_t> chosen;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& input = inputs[i];
    if (!op.info().makes_own_inputs() && input.strides == padded[i].strides) continue;
    if (info_of(input.dtype).exponent_bits > 0 && input.elements() > input.columns() &&
        std::ranges::count(input.strides, 0) == 0)
      chosen.push_back(i);
  }
  return chosen;
}

Shape transposed_strides(const TensorLayout& tensor) {
  Shape shape = tensor.shape;
  std::swap(shape.back(), shape[shape.size() - 2]);
  Shape strides = row_major(tensor.dtype, shape).strides;
  std::swap(strides.back(), strides[strides.size() - 2]);
  return strides;
}

}  // namespace

// An output holds NaN. An input holds zeros, which are harmless however they are read.
Trials::Owned Trials::allocate(const TensorSpec& spec, std::int64_t elements, bool is_output) const {
  const std::int64_t words =
      kernels::divide_up((spec.offset + elements) * size_of(spec.dtype), std::int64_t{8});
  const Buffer buffer = device_.allocate(8 * words + 2 * kGuardBytes);
  std::byte* start = buffer.get() + kGuardBytes;
  paint(device_, {{row_major(DType::int64, {words}), start}, is_output});
  return {{spec, start + spec.offset * size_of(spec.dtype)}, buffer};
}

void Trials::clear_unspecified() {
  if (std::ranges::any_of(all_specs(memory_.problem()), &TensorSpec::partly_specified))
    checker_.grade_first_slot();
}

void Trials::launch_usual() {
  checker_.ready_launch(launcher_)();
  device_.synchronize();
  if (launcher_.collect) launcher_.collect(device_.stream());
  clear_unspecified();
}

// In the order of all_specs(). An input that providers only read has no copy.
std::vector<Trials::Owned> Trials::copy_written() const {
  const std::vector<TensorSpec> specs = all_specs(memory_.problem());
  std::vector<Owned> copies(specs.size());
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role == Role::input) continue;
    copies[i] = allocate(specs[i], specs[i].span(), true);
    copy_elements(device_, copies[i], tensor_at(memory_.tensors(0), i));
  }
  return copies;
}

// Each input starts as the leading part of the first slot's.
Trials::Variant Trials::place(Problem problem) {
  checker_.fill(1);
  const std::vector<TensorSpec> specs = all_specs(problem);
  std::vector<Owned> tensors;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const TensorView& usual = tensor_at(memory_.tensors(0), i);
    const std::int64_t padded =
        row_major(usual.dtype, usual.shape, 2 * kPadBytes / size_of(usual.dtype)).span();
    const bool is_output = specs[i].role == Role::output;
    tensors.push_back(allocate(specs[i], std::max({usual.span(), specs[i].span(), padded}), is_output));
    if (!is_output) copy_elements(device_, tensors.back(), cut_to(usual, specs[i].shape));
  }
  return {std::move(problem), std::move(tensors)};
}

// Prepares the provider for the variant, and launches it once. Any error of its own counts as declining.
std::optional<std::string> Trials::launch_or_refusal(const Variant& variant) {
  const auto first_output = variant.tensors.begin() + std::ssize(variant.problem.inputs);
  const Tensors tensors{{variant.tensors.begin(), first_output}, {first_output, variant.tensors.end()}};
  std::string reason;
  try {
    const Launcher launcher = prepare_(variant.problem);
    if (launcher.bind) launcher.bind(tensors, device_.stream());
    if (launcher.uses_up_state()) launcher.restore(tensors, device_.stream());
    device_.synchronize();
    launcher.launch(tensors, device_.stream());
    device_.synchronize();
    if (launcher.collect) launcher.collect(device_.stream());
    device_.synchronize();
    return std::nullopt;
  } catch (const WrongResult& error) {
    if (error.failure == FailureKind::tampering) throw;
    reason = error.what();
  } catch (const Declined& error) {
    reason = error.what();
  } catch (const ProviderError& error) {
    reason = error.what();
  } catch (const BrokenOp& error) {
    reason = error.what();
  }
  try {
    device_.synchronize();
  } catch (const ProviderError&) {  // NOLINT(bugprone-empty-catch): it is the refusal's own launch error
  }
  // A traceback ends with its cause.
  const std::vector<std::string> lines = split(reason, '\n');
  return lines.empty() ? "" : shortened(lines.back(), 200);
}

// Puts what the provider wrote where the oracle looks for it.
void Trials::copy_results_back(const Variant& variant) const {
  const std::vector<TensorSpec> specs = all_specs(variant.problem);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role != Role::input)
      copy_elements(device_, tensor_at(memory_.tensors(0), i), variant.tensors[i]);
  }
  checker_.note_launch();
  device_.synchronize();
}

Observation Trials::deterministic() {
  constexpr int kLaunches = 8;
  launch_usual();
  const std::vector<TensorSpec> specs = all_specs(memory_.problem());
  const std::vector<Owned> first = copy_written();
  for (int launch = 2; launch <= kLaunches; ++launch) {
    launch_usual();
    for (std::size_t i = 0; i < specs.size(); ++i) {
      if (!first[i].buffer) continue;
      if (const std::int64_t count =
              elements_with_other_bits(device_, first[i], tensor_at(memory_.tensors(0), i)))
        return {false, fmt::format("launches 1 and {} on the same inputs differ in {} of {}", launch,
                                   counted(count, "element"), specs[i].name)};
    }
  }
  return {true};
}

Observation Trials::batch_invariant(const std::optional<RowAxes>& axes) {
  const std::vector<TensorSpec> specs = all_specs(memory_.problem());
  std::vector<std::optional<int>> axis_of = axes ? axes->inputs : std::vector<std::optional<int>>{};
  if (axes) axis_of.insert(axis_of.end(), axes->outputs.begin(), axes->outputs.end());
  std::set<std::int64_t> counts;
  std::vector<std::size_t> compared;
  for (std::size_t i = 0; i < specs.size() && axis_of.size() == specs.size(); ++i) {
    const std::optional<int> axis = axis_of[i];
    if (!axis) continue;
    counts.insert(specs[i].shape.at(*axis));
    if (specs[i].role != Role::input) compared.push_back(i);
  }
  if (compared.empty() || counts.size() != 1) return {.seen = "the case has no rows that are independent"};
  const std::int64_t rows = *counts.begin();
  if (rows < 2) return {.seen = "the case has only one row"};

  launch_usual();
  const std::vector<Owned> full = copy_written();
  for (const std::int64_t fewer : std::set<std::int64_t>{1, (rows + 2) / 3}) {
    Problem smaller = with_rows(without_slices(memory_.problem()), axis_of, fewer);
    const bool starts_with_width = !op_.info().dimensions.empty() && op_.info().dimensions[0] == "d";
    if (!smaller.shape.empty() && smaller.shape[0] == rows && !starts_with_width) smaller.shape[0] = fewer;
    const Variant variant = place(std::move(smaller));
    if (const std::optional<std::string> refusal = launch_or_refusal(variant))
      return {.seen = fmt::format("it does not run on {}: {}", counted(fewer, "row"), *refusal)};
    for (const std::size_t i : compared) {
      const Owned& few = variant.tensors[i];
      if (const std::int64_t count = elements_with_other_bits(device_, few, cut_to(full[i], few.shape)))
        return {false, fmt::format("launches on {} and on {} rows differ in {} of {}", fewer, rows,
                                   counted(count, "element"), specs[i].name)};
    }
  }
  return {true};
}

// Says what it misreads if these inputs are padded, or else transposed.
std::optional<std::string> Trials::misreading(const std::vector<std::size_t>& inputs, bool transposed) {
  Problem problem = without_slices(memory_.problem());
  std::vector<std::string> names;
  for (const std::size_t i : inputs) {
    TensorSpec& input = problem.inputs[i];
    const std::int64_t pad = (1 + std::ssize(names) % 2) * kPadBytes / size_of(input.dtype);
    input.strides = transposed ? transposed_strides(input) : row_major(input.dtype, input.shape, pad).strides;
    names.push_back(input.name);
  }
  if (const Variant variant = place(std::move(problem)); !launch_or_refusal(variant)) {
    copy_results_back(variant);
    const std::optional<Accuracy> accuracy = checker_.grade_first_slot();
    if (!accuracy || accuracy->grade != Grade::wrong) return std::nullopt;
    return fmt::format("its output is wrong with {} {}", transposed ? "transposed" : "padded rows in",
                       shortened(join(names, ", ")));
  }
  // It may have declined one input, and misread another.
  constexpr std::size_t kMostAlone = 4;
  for (std::size_t at = 0; inputs.size() > 1 && at < std::min(inputs.size(), kMostAlone); ++at) {
    if (std::optional<std::string> seen = misreading({inputs[at]}, transposed)) return seen;
  }
  return std::nullopt;
}

// The oracle does not know a dy with one value throughout, so the provider is held to itself on a dense copy.
// Some gradients are then only rounding noise, so the yardstick is how far the usual dy moves the results.
bool Trials::misreads_expanded_dy() {
  Problem problem = without_slices(memory_.problem());
  const std::size_t dy = problem.inputs.size() - 1;
  problem.inputs[dy].strides = row_major(problem.inputs[dy].dtype, problem.inputs[dy].shape).strides;
  const Shape no_strides(problem.inputs[dy].shape.size());
  const auto runs = [&](bool expanded) {
    Variant variant = place(problem);
    TensorView first_value = memory_.tensors(0).inputs[dy];
    first_value.strides = no_strides;
    if (expanded) {
      variant.tensors[dy].strides = variant.problem.inputs[dy].strides = no_strides;
    } else {
      copy_elements(device_, variant.tensors[dy], first_value);
    }
    if (launch_or_refusal(variant)) return false;
    copy_results_back(variant);
    clear_unspecified();
    return true;
  };
  if (!runs(false)) return false;
  memory_.keep_first_slot();
  if (!runs(true)) return false;
  const double gap = memory_.difference_from_kept().max_abs;
  launch_usual();
  return gap > 0.1 * memory_.difference_from_kept().max_abs;
}

Observation Trials::any_strides() {
  const Problem& problem = memory_.problem();
  const std::vector<std::size_t> inputs = inputs_to_restride(op_, problem);
  const bool has_dy =
      problem.mode != Mode::fwd && !problem.inputs.empty() && problem.inputs.back().elements() > 1;
  if (inputs.empty() && !has_dy) return {.seen = "the case has no input with several rows"};
  launch_usual();
  if (launcher_.in_place && !problem.works_in_place()) checker_.fill(1);
  if (!checker_.grade_first_slot()) return {.seen = "the op has no reference"};
  for (const bool transposed : {false, true}) {
    if (inputs.empty() || (transposed && launcher_.needs_unit_stride)) continue;
    if (std::optional<std::string> seen = misreading(inputs, transposed)) return {false, std::move(*seen)};
  }
  if (has_dy && !launcher_.needs_unit_stride && misreads_expanded_dy())
    return {false, fmt::format("it misreads a {} of stride 0, which is what the backward of a sum gives",
                               problem.inputs.back().name)};
  return {true};
}

}  // namespace gpubench

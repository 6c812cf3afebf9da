#include "ops/attention.h"

#include <numeric>

#include "ops/checking/values.h"

namespace gpubench {
namespace {

const std::string& word(const Case& problem, const std::string& param) {
  return std::get<std::string>(problem.params.at(param));
}

bool has_bias(const Case& problem, const std::string& kind) {
  return word(problem, "bias") == kind || word(problem, "bias") == "all";
}

std::int64_t head_dim_of(const Case& problem) {
  return static_cast<std::int64_t>(std::get<double>(problem.params.at("head_dim")));
}

// Not from <random>, whose results differ between standard libraries.
std::vector<std::int64_t> sequence_lengths(const Case& problem) {
  const std::int64_t count = problem.shape[0];
  const std::int64_t longest = problem.shape[2];
  const std::string& kind = word(problem, "lengths");
  const auto random = [](std::int64_t index, std::int64_t bound) {
    return static_cast<std::int64_t>(mix_bits((index + 1) * 0x9E3779B97F4A7C15ULL) % bound);
  };
  std::vector<std::int64_t> lengths(count, longest);
  for (std::int64_t b = 0; b < count && kind != "full"; ++b) {
    lengths[b] = kind == "random" ? random(b, longest + 1) : longest * (2 * b + 1) / (2 * count);
    if (kind == "even") std::swap(lengths[b], lengths[random(b, b + 1)]);
  }
  return lengths;
}

class AttentionOp : public Op {
 public:
  using Op::Op;

  Signature signature(const Case& problem) const override {
    const std::int64_t longest = problem.shape[2];
    const std::int64_t width = head_dim_of(problem);
    std::vector<std::int64_t> offsets = sequence_offsets(problem);
    const Shape heads = {offsets.back(), problem.shape[1], width};
    Signature tensors;
    // HSTU's projection writes u, v, q and k side by side.
    tensors.inputs = {{.name = "qkv",
                       .dtype = problem.dtype,
                       .shape = {heads[0], heads[1], 4 * width},
                       .role = Role::gate,
                       .row_pad = problem.row_pad,
                       .slices = {{"q", 2 * width, width}, {"k", 3 * width, width}, {"v", width, width}}},
                      {.name = "offsets",
                       .dtype = DType::int64,
                       .shape = {problem.shape[0] + 1},
                       .role = Role::listed,
                       .values = std::move(offsets)}};
    std::vector<TensorSpec> gradients = {
        {"dq", problem.dtype, heads}, {"dk", problem.dtype, heads}, {"dv", problem.dtype, heads}};
    const auto add_weights = [&](const std::string& name, std::int64_t count) {
      tensors.inputs.push_back({name, DType::fp32, {count}, Role::gate});
      gradients.push_back({"d" + name, DType::fp32, {count}});
    };
    if (has_bias(problem, "position")) add_weights("position", 2 * longest - 1);
    if (has_bias(problem, "time")) {
      add_weights("time", problem.shape[3] + 1);
      tensors.inputs.push_back(
          {"timestamps", DType::int64, {problem.shape[0], longest + 1}, Role::timestamp});
    }
    if (problem.mode != Mode::bwd) tensors.outputs.push_back({"out", problem.dtype, heads});
    if (problem.mode != Mode::fwd) {
      tensors.inputs.push_back({"dy", problem.dtype, heads, Role::gradient, problem.row_pad});
      tensors.outputs.insert(tensors.outputs.end(), gradients.begin(), gradients.end());
    }
    return tensors;
  }

  // A causal product costs H·D·length². The forward has two, and the backward five.
  std::int64_t flops(const Case& problem) const override {
    double squares = 0;
    for (const std::int64_t length : sequence_lengths(problem))
      squares += static_cast<double>(length * length);
    const int products = problem.mode == Mode::fwd ? 2 : problem.mode == Mode::bwd ? 5 : 7;
    return static_cast<std::int64_t>(
        std::min(squares * static_cast<double>(products * problem.shape[1] * head_dim_of(problem)), 9e18));
  }

  std::optional<std::int64_t> total_length(const Case& problem) const override {
    return sequence_offsets(problem).back();
  }

  std::vector<Case> hard_cases(const Case& problem) const override {
    std::vector<Case> cases;
    const auto add = [&](Shape shape, const std::string& lengths, Inputs inputs = {}) {
      Case& hard = cases.emplace_back(Case{problem.op, problem.mode, problem.dtype, std::move(shape)});
      hard.params = problem.params;
      hard.params["lengths"] = lengths;
      hard.inputs = inputs;
    };
    add({3, 1, 200, 2048}, "even");  // no length is a multiple of a tile
    add({1, 2, 1, 8}, "even");       // no rows at all
    add({12, 2, 2, 8}, "random");    // empty sequences, and lengths of 1
    add({1, 1, 129, 100}, "full");   // the last bucket takes most pairs
    add({2, 2, 40, 2048}, "even", {Distribution::zeros});
    add({2, 2, 40, 2048}, "even", {Distribution::normal, 0.05});
    add({2, 2, 40, 2048}, "even", {Distribution::normal, 4});
    add({2, 3, 64, 2048}, "full");
    cases.back().row_pad = 8;
    return cases;
  }
};

}  // namespace

std::unique_ptr<Op> make_attention_op() {
  return std::make_unique<AttentionOp>(
      OpInfo{.name = kAttentionOp,
             .aliases = {"hstu"},
             .summary = "HSTU's causal attention, with SiLU in place of softmax",
             .dtypes = {DType::bf16, DType::fp16},
             .modes = {Mode::fwd, Mode::bwd, Mode::fwd_bwd},
             .layouts = {Layout::packed},
             .dimensions = {"B", "H", "N", "buckets"},
             .default_sizes = {{8, 4, 512, 2048}, {128, 4, 512, 2048}},
             .host_sizes = {{4, 2, 64, 2048}},
             .largest_shape = {1 << 20, 1 << 10, 1 << 20, 1 << 20},
             .params = {{"head_dim", 128.0, {}, 1, 1024, true},
                        {"bias", "none", {"none", "position", "time", "all"}},
                        {"lengths", "even", {"even", "random", "full"}}}});
}

std::vector<std::int64_t> sequence_offsets(const Case& problem) {
  const std::vector<std::int64_t> lengths = sequence_lengths(problem);
  std::vector<std::int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

AttentionOperands attention_operands(const Case& problem, const Tensors& tensors) {
  const TensorView* input = tensors.inputs.data();
  const TensorView* output = tensors.outputs.data();
  AttentionOperands o{problem.shape[0], problem.shape[1], problem.shape[2],
                      problem.shape[3], input->columns(), input->sizes[0]};
  for (Matrix* matrix : {&o.q, &o.k, &o.v}) *matrix = matrix_of(*input++);
  o.offsets = static_cast<const std::int64_t*>(input++->data);
  if (has_bias(problem, "position")) o.position = static_cast<const float*>(input++->data);
  if (has_bias(problem, "time")) {
    o.time = static_cast<const float*>(input++->data);
    o.timestamps = static_cast<const std::int64_t*>(input++->data);
  }
  if (problem.mode != Mode::bwd) o.out = matrix_of(*output++);
  if (problem.mode == Mode::fwd) return o;
  o.dy = matrix_of(*input);
  for (Matrix* matrix : {&o.dq, &o.dk, &o.dv}) *matrix = matrix_of(*output++);
  if (o.position != nullptr) o.dposition = static_cast<float*>(output++->data);
  if (o.time != nullptr) o.dtime = static_cast<float*>(output->data);
  return o;
}

}  // namespace gpubench

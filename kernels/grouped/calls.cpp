// Checks a routed or quantised call, and cuts it into launches.

#include "kernels/grouped/calls.h"

#include <optional>

#include "kernels/arguments.h"

namespace gpubench::kernels {
namespace {

// A group lies in one launch.
constexpr std::int64_t kMostGroupColumns = kMaxPacksPerLaunch * kPackColumns;

// An output with no computed scales takes the kernels of the usual group.
constexpr std::int64_t kUsualGroup = 128;

Status check_gated(Activation op, Parameters parameters, Extent extent) {
  const Status status = check_activation(op, parameters, extent);
  return status == Status::ok && form_of(op) == Form::unary ? Status::not_gated : status;
}

Status check_routing(Routing routing, Extent extent) {
  if (misalignment<4>(routing.counts) != 0 || misalignment<4>(routing.weights) != 0)
    return Status::bad_pointer;
  if (routing.counts == nullptr) return routing.experts == 0 ? Status::ok : Status::bad_pointer;
  if (routing.experts < 1 || routing.experts > kMostExperts || routing.expected_rows < 0)
    return Status::bad_experts;
  if (extent.width >= kExpertColumnsLimit) return Status::bad_shape;
  const bool fits = routing.layout == RowLayout::prefix
                        ? extent.rows <= kMostPrefixRows
                        : routing.layout == RowLayout::masked && extent.rows <= kMostMaskedRows &&
                              extent.rows % routing.experts == 0;
  return fits ? Status::ok : Status::bad_experts;
}

GroupedLaunch launch_of(Routing routing, Extent extent, Launch launch) {
  if (routing.counts == nullptr) return {.launch = launch};
  const bool prefix = routing.layout == RowLayout::prefix;
  return {{routing.counts, static_cast<std::uint32_t>(routing.experts),
           static_cast<std::int32_t>(prefix ? extent.rows : extent.rows / routing.experts), prefix},
          std::min(routing.expected_rows, extent.rows),
          launch};
}

template <class Byte>
bool is_aligned(const ByteMatrix<Byte>& matrix, int bytes) {
  return misalignment<16>(matrix.data) % bytes == 0 && matrix.row_bytes % bytes == 0;
}

template <class Byte>
ByteMatrix<Byte> from_row(const ByteMatrix<Byte>& matrix, std::int64_t row, std::int64_t byte = 0) {
  return {matrix.data != nullptr ? matrix.data + row * matrix.row_bytes + byte : nullptr, matrix.row_bytes};
}

// Writes the gate and `up`. Returns true if they are interleaved; the second then starts `skip` bytes on.
template <class Matrix, class Bytes>
bool place_pair(Operands<Matrix> operands, Form form, Extent extent, int skip, Bytes* placed) {
  if (place_operands(operands, form, extent, placed) == 2) return false;
  placed[1] = from_row(placed[0], 0, skip);
  return form == Form::interleaved;
}

// A forward from 16 bits whose arguments have passed their checks. A unary form stands for no op at all.
struct GroupsCall {
  Formula formula;
  Form form;
  Extent extent;
  Operands<Input> x;
  Routing routing;
  Output y;
  std::optional<Quantization> quantization;

  Status run(const GroupedRunner& runner, Launch launch) const {
    Source input[2];
    const bool interleaved = place_pair(x, form, extent, 16, input);
    const Target output = as_bytes(y, quantization ? DType::uint8 : extent.dtype);
    const int column_bytes = interleaved ? 4 : 2;
    Groups whole{.pack_bytes = static_cast<std::uint32_t>(column_bytes * kPackColumns),
                 .rule = quantization ? scale_rule(*quantization) : ScaleRule{},
                 .output_row_bytes = static_cast<std::uint32_t>(output.row_bytes),
                 .formula = formula,
                 .dtype = extent.dtype,
                 .code = quantization ? code_of(quantization->format) : Code::input_dtype};
    const bool scaled = whole.rule.is_computed();
    const std::int64_t group = std::min(scaled ? group_of(*quantization) : kUsualGroup, extent.width);
    if (group > kMostGroupColumns) return Status::bad_parameter;
    whole.group_columns = static_cast<int>(group);
    const int code_bits = static_cast<int>(bits_of(whole.code));
    bool aligned =
        extent.width % kPackColumns == 0 && group % kPackColumns == 0 && is_aligned(output, code_bits);
    for (int i = 0; i < 2; ++i) {
      aligned = aligned && is_aligned(input[i], 16);
      whole.input_row_bytes[i] = static_cast<std::uint32_t>(input[i].row_bytes);
      whole.input_end[i] =
          from_row(input[interleaved ? 0 : i], extent.rows - 1, extent.width * column_bytes).data;
    }

    // A launch starts where a tile and a word of the scales do. With experts, one launch has all the rows.
    const Tile unit = scaled ? scale_unit(quantization->layout) : Tile{.rows = 1, .columns = 1};
    const std::int64_t row_bytes = std::max({input[0].row_bytes, input[1].row_bytes, output.row_bytes});
    const bool far_apart = row_bytes > UINT32_MAX && extent.rows > 1;
    if (far_apart && (routing.counts != nullptr || unit.rows > 1)) return Status::bad_stride;
    const std::int64_t most_groups = runner.most_packs / divide_up(group, kPackColumns);
    const std::int64_t most_units = routing.counts != nullptr
                                        ? INT64_MAX
                                        : std::max<std::int64_t>(most_groups / (unit.rows * unit.columns), 1);
    Status status = Status::ok;
    const auto launch_units = [&](const Tile& units) {
      const std::int64_t row = units.first_row * unit.rows;
      const std::int64_t per_row = units.columns * unit.columns;
      const std::int64_t column = units.first_column * unit.columns * group;
      if (per_row * group > INT32_MAX) status = Status::bad_parameter;
      if (status != Status::ok) return;
      Groups groups = whole;
      groups.rows = static_cast<std::uint32_t>(std::min(units.rows * unit.rows, extent.rows - row));
      groups.per_row = Divider(static_cast<std::uint32_t>(per_row));
      groups.columns = static_cast<int>(std::min(per_row * group, extent.width - column));
      for (int i = 0; i < 2; ++i) groups.input[i] = from_row(input[i], row, column * column_bytes).data;
      groups.output = from_row(output, row, column * code_bits / 8).data;
      groups.weights = routing.weights != nullptr ? routing.weights + row : nullptr;
      if (scaled) groups.scales = scale_map(extent, routing, *quantization, units);
      if (scaled && row == 0 && column == 0) groups.padding = padded_tiles(extent, routing, *quantization);
      groups.has_padding = groups.padding.words != 0;
      status =
          runner.groups(groups, form == Form::unary ? 1 : 2, aligned, launch_of(routing, extent, launch));
    };
    for_each_tile(divide_up(extent.rows, unit.rows), divide_up(extent.width, group * unit.columns),
                  most_units, far_apart ? row_bytes : 0, launch_units);
    return status;
  }

  Status check_and_run(const GroupedRunner& runner, Launch launch) const {
    if (is_empty(extent)) return Status::ok;
    const Status status =
        first_failure({check_operands(x, form, extent), check_routing(routing, extent),
                       quantization ? check_quantized(y, extent, *quantization) : check_plain(y, extent)});
    return status == Status::ok ? run(runner, launch) : status;
  }
};

Status run_whole_rows(const GroupedRunner& runner, const WholeRows& whole, RowPass pass, Extent extent,
                      Routing routing, Launch launch) {
  const std::int64_t most = routing.counts != nullptr ? extent.rows : runner.most_packs;
  Status status = Status::ok;
  for (std::int64_t row = 0; row < extent.rows && status == Status::ok; row += most) {
    WholeRows work = whole;
    work.rows = static_cast<std::uint32_t>(std::min(most, extent.rows - row));
    for (Source* input : {&work.operand[0], &work.operand[1], &work.dy}) *input = from_row(*input, row);
    for (Target& output : work.output) output = from_row(output, row);
    if (routing.weights != nullptr) work.weights = routing.weights + row;
    if (whole.dweights != nullptr) work.dweights += row;
    status = runner.whole_rows(work, pass, launch_of(routing, extent, launch));
  }
  return status;
}

WholeRows whole_rows_of(Formula formula, Extent extent, Operands<Input> x) {
  WholeRows work{.columns = extent.width, .dtype = extent.dtype, .formula = formula};
  work.interleaved = place_pair(x, form_of(formula.op), extent, size_of(extent.dtype), work.operand);
  return work;
}

bool is_16_bit(DType dtype) { return dtype == DType::bf16 || dtype == DType::fp16; }

}  // namespace

Status GroupedRunner::routed_forward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                                     Routing routing, Output y, Launch launch) const {
  Status status = check_gated(op, parameters, extent);
  if (status != Status::ok || is_empty(extent)) return status;
  if (is_16_bit(extent.dtype))
    return GroupsCall{{parameters, op}, form_of(op), extent, x, routing, y}.check_and_run(*this, launch);
  status = first_failure(
      {check_operands(x, form_of(op), extent), check_routing(routing, extent), check_plain(y, extent)});
  if (status != Status::ok) return status;
  WholeRows work = whole_rows_of({parameters, op}, extent, x);
  work.output[0] = as_bytes(y, extent.dtype);
  return run_whole_rows(*this, work, RowPass::forward, extent, routing, launch);
}

Status GroupedRunner::routed_backward(Activation op, Parameters parameters, Extent extent, Operands<Input> x,
                                      Routing routing, Input dy, Operands<Output> dx, float* dweights,
                                      Launch launch) const {
  Status status = check_gated(op, parameters, extent);
  // A row with no columns still has a weight, whose gradient is 0.
  if (status != Status::ok || extent.rows == 0) return status;
  if ((dweights == nullptr) != (routing.weights == nullptr) || misalignment<4>(dweights) != 0)
    return Status::bad_pointer;
  status = check_routing(routing, extent);
  if (status == Status::ok && extent.width > 0) status = check_backward(x, dy, dx, form_of(op), extent);
  if (status != Status::ok) return status;
  WholeRows work = whole_rows_of({parameters, op}, extent, x);
  work.dy = as_bytes(dy, extent.dtype);
  work.dweights = dweights;
  place_pair(dx, form_of(op), extent, size_of(extent.dtype), work.output);
  const bool aligned =
      is_16_bit(extent.dtype) && extent.width % kPackColumns == 0 && is_aligned(work.dy, 16) &&
      is_aligned(work.operand[0], 16) && is_aligned(work.output[0], 16) &&
      (work.interleaved || (is_aligned(work.operand[1], 16) && is_aligned(work.output[1], 16)));
  return run_whole_rows(*this, work, aligned ? RowPass::backward_by_vectors : RowPass::backward, extent,
                        routing, launch);
}

Status GroupedRunner::quantized_forward(Activation op, Parameters parameters, Extent extent,
                                        Operands<Input> x, Routing routing, Output y,
                                        Quantization quantization, Launch launch) const {
  const Status status =
      is_16_bit(extent.dtype) ? check_gated(op, parameters, extent) : Status::unsupported_dtype;
  if (status != Status::ok) return status;
  return GroupsCall{{parameters, op}, form_of(op), extent, x, routing, y, quantization}.check_and_run(*this,
                                                                                                      launch);
}

Status GroupedRunner::quantize_fp8(Extent extent, Input x, Output y, Scaling scaling, Launch launch) const {
  const Status status = is_16_bit(extent.dtype) ? check_extent(extent) : Status::unsupported_dtype;
  if (status != Status::ok) return status;
  return GroupsCall{{}, Form::unary, extent, {x}, {}, y, as_quantization(scaling)}.check_and_run(*this,
                                                                                                 launch);
}

}  // namespace gpubench::kernels

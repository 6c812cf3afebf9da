"""How each aten operator rounds."""

from __future__ import annotations

import enum
import functools
import math
from typing import Any

import torch
from torch import Tensor


class Kind(enum.Enum):
    EXACT = enum.auto()  # It moves, selects or compares values.
    CAST = enum.auto()
    RANKING = enum.auto()  # It is exact, but may order equal values in any way.
    POINTWISE = enum.auto()
    SUM = enum.auto()  # Each result has many terms. An unknown operator is taken for one.
    SCATTER = enum.auto()  # A sum that is kept in the tensor's own dtype, in any order.
    FOREIGN = enum.auto()  # It is no part of aten, so fp64 tensors could crash it.


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVING = _names("""
    cat stack clone flip roll repeat repeat_interleave index index_select gather take embedding
    masked_select masked_fill masked_scatter where index_put _index_put_impl _unsafe_index index_copy
    index_fill scatter put slice_scatter select_scatter diagonal_scatter as_strided_scatter tril triu
    diag_embed constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d im2col pixel_shuffle pixel_unshuffle channel_shuffle
    upsample_nearest1d upsample_nearest2d upsample_nearest3d slice_backward select_backward
    diagonal_backward complex neg abs _conj_physical conj_physical fill zero
""")
UNINITIALISED = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_EXACT = (
    MOVING
    | UNINITIALISED
    | _names("""
    zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor eye
    max min amax amin aminmax maximum minimum fmax fmin argmax argmin cummax cummin clamp clamp_min
    clamp_max relu hardtanh threshold threshold_backward hardtanh_backward round floor ceil trunc sign
    sgn copysign nan_to_num frexp nextafter eq ne lt le gt ge isnan isinf isposinf isneginf signbit isin
    any all logical_not logical_and logical_or logical_xor nonzero count_nonzero bucketize searchsorted
    _unique2 unique_dim unique_consecutive max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d
""")
)
_RANKING = _names("topk sort kthvalue median nanmedian mode")
FINDS_POSITIONS = _RANKING | _names("argmax argmin max min cummax cummin")
_SCATTER = _names("""
    index_add scatter_add scatter_reduce index_reduce embedding_dense_backward _embedding_bag
    _embedding_bag_forward_only _embedding_bag_backward _embedding_bag_dense_backward
""")
_UNTAGGED_POINTWISE = _names("""
    arange linspace logspace gelu gelu_backward glu glu_backward elu elu_backward leaky_relu
    leaky_relu_backward softplus softplus_backward hardswish hardswish_backward hardsigmoid mish
    mish_backward log_sigmoid_forward log_sigmoid_backward _prelu_kernel floor_divide polar rsub
""")

RECURRENT = _names("lstm gru rnn_tanh rnn_relu")
# Any other reduction computes its own terms, such as products, which a kernel may round.
PLAIN_SUMS = _names("sum nansum mean cumsum")
HIDES_STEPS = _names("addcmul addcdiv lerp silu_backward gelu_backward mish_backward _softmax_backward_data")
SOFTMAXES = _names("_softmax _safe_softmax")
_NORMS = _names("""
    native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm _native_batch_norm_legit
    _batch_norm_with_update
""")
_VARIANCES = _names("var std var_mean std_mean")
# Honest formulas for these cancel (1 + erf, 1 - 2/(e + 1), log(1 + e)), or come from hardware with an
# absolute error. The error is then relative to 1, or to the argument (in a backward, the gradient).
_CANCELS_AT_ONE = RECURRENT | _names("""
    tanh sigmoid erf sin cos elu celu softplus log_sigmoid_forward _log_softmax logaddexp hardsigmoid
""")
_CANCELS_AT_ARGUMENT = _names("""
    silu gelu mish hardswish tanh_backward sigmoid_backward silu_backward gelu_backward mish_backward
    elu_backward softplus_backward log_sigmoid_backward hardswish_backward
""")

ROUNDS_TO_INTEGER = _names("round floor ceil trunc")
JUMPING = ROUNDS_TO_INTEGER | _names("""
    frac sign sgn copysign heaviside remainder fmod floor_divide threshold hardshrink
    atan2 angle histc threshold_backward hardtanh_backward leaky_relu_backward hardswish_backward
    hardsigmoid_backward softshrink_backward elu_backward _prelu_kernel_backward
""")

# On a GPU these check their values with an assertion that ends the process's use of the device.
ASSERTING = _names("binary_cross_entropy _assert_async multinomial")
INDEXING = _SCATTER | _names("""
    index _unsafe_index index_select gather take embedding index_put _index_put_impl index_copy
    index_fill scatter put nll_loss_forward nll_loss2d_forward repeat_interleave
""")


@functools.cache
def has_tag(operator: Any, tag: str) -> bool:
    """Comparing tags takes longer than a small operator does."""
    return getattr(torch.Tag, tag) in getattr(operator, "tags", ())


@functools.cache
def parameters_of(operator: Any) -> dict[str, bool]:
    """The names of its parameters, each with whether the operator writes it."""
    return {item.name: item.is_write for item in operator._schema.arguments}


@functools.cache
def name_of(operator: Any) -> str:
    """The name, which an operator shares with its in-place twin."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


def kind_of(operator: Any, arguments: dict[str, Any]) -> Kind:
    name = name_of(operator)
    if operator.namespace != "aten":
        return Kind.FOREIGN
    if name in ("_to_copy", "copy"):
        return Kind.CAST
    if arguments.get("reduce") in ("amax", "amin"):
        return Kind.EXACT
    if name in _SCATTER or arguments.get("accumulate") or arguments.get("reduce"):
        return Kind.SCATTER
    if name in _RANKING:
        return Kind.EXACT if arguments.get("stable") else Kind.RANKING
    if name in _EXACT or (name in ("mul", "div") and _is_power_of_two(arguments.get("other"))):
        return Kind.EXACT
    in_place_twin = getattr(getattr(torch.ops.aten, name, None), operator._overloadname, operator)
    is_tagged = has_tag(operator, "pointwise") or has_tag(in_place_twin, "pointwise")
    return Kind.POINTWISE if is_tagged or name in _UNTAGGED_POINTWISE else Kind.SUM


def reads_only_the_shape(name: str) -> bool:
    """Of its first operand, as `zeros_like` and `new_ones` do."""
    return name.endswith("_like") or name.startswith("new_")


def draws(operator: Any, arguments: dict[str, Any]) -> bool:
    """Whether this call draws random numbers."""
    rates = arguments.get("dropout_p"), arguments.get("dropout")
    has_no_dropout = 0 in rates or arguments.get("train") is False
    return has_tag(operator, "nondeterministic_seeded") and not has_no_dropout


def may_use_tf32(name: str, operands: list[Tensor]) -> bool:
    """Whether PyTorch's settings let this product round its operands to TF32. By default, only cuDNN may."""
    if not any(tensor.is_cuda and tensor.dtype is torch.float32 for tensor in operands):
        return False
    kind = "rnn" if name in RECURRENT else "conv" if "conv" in name else "matmul"
    return torch._C._get_fp32_precision_getter("cuda", kind) == "tf32"


def cancellation(
    name: str, arguments: dict[str, Any], operands: list[Tensor], results: list[Tensor]
) -> Tensor | None:
    """By what factor an honest formula for the operator's normaliser, if any, magnifies its roundings."""
    if name in SOFTMAXES and operands[0].numel():
        # It may be the exponential of a logsumexp, which is about as large as the peak.
        return operands[0].amax(-1, keepdim=True).abs_().nan_to_num_(0, 0, 0).div_(4).add_(1)
    # A variance may be E[x²] - mean².
    if name in _NORMS and len(results) > 2:
        mean, rstd = [tensor for tensor in results if tensor.is_floating_point()][-2:]
        offsets = (mean * rstd).square()
    elif name in _VARIANCES and not operands[0].is_complex():
        variance, mean = torch.var_mean(operands[0], arguments.get("dim"), correction=0)
        offsets = mean.square() / variance
    else:
        return None
    return 1 + offsets.nan_to_num_(0, 0, 0).max() if offsets.numel() else None


def size_of_hidden_terms(name: str, arguments: dict[str, Any], operands: list[Tensor]) -> Tensor | None:
    """How large the terms are that cancel in an honest formula for the operator, if any do."""
    if name == "_softmax_backward_data":
        # Flash attention takes the sum that each row subtracts here from its rounded output.
        gradient, weights = operands
        size = gradient.abs().nan_to_num_(0, 0, 0).mean(arguments["dim"], keepdim=True)
        norms: Tensor = weights.norm(dim=arguments["dim"], keepdim=True)
        return torch.maximum(size, size.mean()) * norms * weights
    if name in _CANCELS_AT_ARGUMENT:
        return operands[0].abs()
    return operands[0].new_ones((), dtype=torch.float64) if name in _CANCELS_AT_ONE else None


def _is_power_of_two(value: object) -> bool:
    return isinstance(value, int | float) and abs(math.frexp(value)[0]) == 0.5


def written_arguments(operator: Any, arguments: dict[str, Any]) -> list[str]:
    declared = [name for name, is_written in parameters_of(operator).items() if is_written]
    # Batch norm updates its statistics without declaring it.
    if name_of(operator).endswith("batch_norm") and arguments.get("training"):
        declared += ["running_mean", "running_var"]
    return [name for name in dict.fromkeys(declared) if name in arguments]


def shaping_dtypes(operator: Any, arguments: dict[str, Any]) -> tuple[torch.dtype, ...]:
    """The dtypes of those operands whose values decide the shape of a result, or of another operand."""
    name = name_of(operator)
    if name in ("index", "masked_scatter") or (name == "index_put" and arguments["values"].dim()):
        return (torch.bool,)
    return (torch.bool, torch.int32, torch.int64) if has_tag(operator, "dynamic_output_shape") else ()


def for_fp64(name: str, arguments: dict[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    """The arguments that must change for an operator to mean in fp64 what it meant in `dtype`."""
    if "half_to_float" in arguments:
        return {"half_to_float": False}
    if name == "_fused_rms_norm" and arguments.get("eps") is None:
        return {"eps": torch.finfo(torch.promote_types(dtype, torch.float32)).eps}
    if name == "nan_to_num" and dtype.is_floating_point:
        limits = {"posinf": torch.finfo(dtype).max, "neginf": torch.finfo(dtype).min}
        return {key: limit for key, limit in limits.items() if arguments.get(key) is None}
    return {}

"""torch.ops.gpubench in eager mode."""

import re
import weakref

import pytest

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

from operator_calls import (  # noqa: E402
    ACTIVATIONS,
    DIFFERENTIABLE,
    KINDS,
    OPS,
    as_tuple,
    assert_same,
    attention_arguments,
    backward_of,
    call_of,
    out_variant,
    outs_for,
    requiring_grad,
)
from torch.autograd import forward_ad  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import gpubench  # noqa: E402
from gpubench import kernels  # noqa: E402

silu = torch.nn.functional.silu


def test_every_built_in_op_is_an_operator_with_an_out_variant(cli):
    names = set(re.findall(r"^(\w+) .* fwd ", cli.run("list", "ops"), re.M))
    assert names == {name for name in OPS if not name.endswith("_backward") and "_formula" not in name} - {
        "_fused_linear"
    }
    assert all("out" in getattr(OPS, name).overloads() for name in names if not name.startswith("linear_"))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_harness_finds_each_activation_right(device, name):
    forward, backward = getattr(OPS, name), getattr(OPS, f"{name}_backward")
    case = {"op": name, "shape": [3, 50], "device": device, "iters": 1}
    rows = gpubench.run({"op": lambda x: forward(x)}, **case)
    rows += gpubench.run({"op": lambda x, dy: backward(dy, x)[0]}, mode="bwd", **case)
    assert [row["status"] for row in rows] == ["ok", "ok"], rows


@pytest.mark.parametrize(
    "name", [name for name in OPS if name.startswith("swigluoai_and_mul") and "backward" not in name]
)
def test_the_harness_finds_each_format_right_over_experts(device, name):
    op = getattr(OPS, name)
    layout = {} if name in ACTIVATIONS else {"scale_layout": "columns"}

    def call(x, weight, counts, *given):
        return op(
            x, weight=weight, counts=counts, **layout, **dict(zip(["global_scale"], given, strict=False))
        )

    param = ["experts=3", "rows=masked,prefix", "weight=row", *map("=".join, layout.items())]
    rows = gpubench.run({"op": call}, op=name, shape=[9, 200], param=param, device=device, iters=1)
    assert [row["status"] for row in rows] == ["ok", "ok"], rows


def test_dead_rows_have_zero_results_and_gradients(torch_device):
    x = torch.randn(2, 3, 8, device=torch_device).index_fill(
        1, torch.tensor(2, device=torch_device), torch.nan
    )
    weight = torch.rand(2, 3, device=torch_device)
    leaves, counts = requiring_grad([x, weight]), torch.tensor([2, 1], device=torch_device).int()
    live = (torch.arange(3, device=torch_device) < counts[:, None])[..., None]
    gate, up = torch.where(live, x, 0).chunk(2, -1)
    actual, expected = OPS.silu_and_mul(x, weight=weight, counts=counts), silu(gate) * up * weight[..., None]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), leaves) for y in (actual, expected)))


# Strides

SPREADS = {
    "padded": lambda x: x.new_zeros(*x.shape[:-1], x.shape[-1] + 3)[..., 1:-2],
    "every other": lambda x: x.new_zeros(*x.shape, 2)[..., 0],
    "reversed dimensions": lambda x: x.new_zeros(x.shape[::-1]).permute(*reversed(range(x.dim()))),
    "gaps in the first dimension": lambda x: x.new_zeros(len(x), 2, *x.shape[1:])[:, 1],
}


def spread(value, how):
    return SPREADS[how](value).copy_(value) if torch.is_tensor(value) and value.dim() else value


@pytest.mark.parametrize("how", SPREADS)
@pytest.mark.parametrize("kind", KINDS)
def test_strides_change_no_result(torch_device, kind, how):
    op, arguments, options = call_of(kind, torch_device)
    expected = op(*arguments, **options)
    spread_arguments = [spread(value, how) for value in arguments]
    assert_same(op(*spread_arguments, **options), expected)
    outs = outs_for(expected, SPREADS[how])
    out_variant(op)(*spread_arguments, **options, **outs)
    assert_same(list(outs.values()), expected)


@pytest.mark.parametrize("shape", [(), (1,), (6,), (1, 1, 6), (5, 1), (0, 6), (3, 0), (2, 0, 4)], ids=str)
def test_any_shape_goes_both_ways(torch_device, shape):
    gate, up = (torch.randn(shape, device=torch_device, requires_grad=True) for _ in range(2))
    actual, expected = OPS.silu_and_mul(gate, up), silu(gate) * up
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (gate, up)) for y in (actual, expected)))


@pytest.mark.parametrize("device_of_x", ["cpu", "meta"])
def test_empty_tensors_give_empty_results(device_of_x):
    for shape, group, groups in ((0, 16), 3, 3), ((2, 0), None, 0), ((0, 16), None, 1):
        codes, scales = OPS.silu_and_mul_fp8(torch.empty(shape, device=device_of_x).half(), group=group)
        assert (codes.shape, scales.shape) == ((shape[0], shape[1] // 2), (shape[0], groups))
    assert OPS.clamp_position(torch.empty(0, 2, device=device_of_x).int()).shape == (0, 2)


def test_attention_over_no_rows_has_zero_gradients(torch_device):
    q = torch.empty(0, 2, 64, dtype=torch.float16, device=torch_device)
    position = torch.ones(5, device=torch_device, requires_grad=True)
    OPS.ragged_attention(q, q, q, torch.tensor([0, 0], device=torch_device), 3, position).sum().backward()
    assert position.grad.tolist() == [0] * 5


def test_an_expanded_operand_is_read(torch_device):
    gate, up = torch.randn(4, 6, device=torch_device), torch.randn(6, device=torch_device).expand(4, 6)
    torch.testing.assert_close(OPS.silu_and_mul(gate, up), silu(gate) * up)


@pytest.mark.parametrize("start", [0, 1, 35, 70])
def test_out_may_overlap_an_input(torch_device, start):
    x = torch.randn(9, 140, device=torch_device)
    expected = OPS.silu_and_mul(x)
    out = x.view(-1)[start : start + 630].view(9, 70)
    OPS.silu_and_mul(x, out=out)
    torch.testing.assert_close(out, expected)


def test_the_rows_of_out_may_interleave_if_no_two_elements_meet(torch_device):
    x = torch.randn(2, 3, device=torch_device)
    out = x.new_empty_strided((2, 3), (3, 2))
    OPS.silu(x, out=out)
    torch.testing.assert_close(out, silu(x))
    with pytest.raises(ValueError, match="out overlaps itself"):
        kernels.forward("silu", x.requires_grad_(), out=x.new_empty_strided((2, 3), (4, 2)))


# Autograd


@pytest.mark.parametrize("kind", DIFFERENTIABLE)
def test_autograd_saves_only_the_inputs_and_takes_the_gradient_of_a_sum(torch_device, kind):
    op, arguments, options = call_of(kind, torch_device)
    leaves, saved = requiring_grad(arguments), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda x: x):
        y = op(*arguments, **options)
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in arguments if torch.is_tensor(x)]
    expected = backward_of(op)(torch.ones_like(y), *arguments, **options)
    torch.testing.assert_close(list(torch.autograd.grad(y.sum(), leaves)), expected)


def test_one_operand_alone_may_need_a_gradient(torch_device):
    gate, up = (
        torch.randn(4, 6, device=torch_device),
        torch.randn(4, 6, device=torch_device, requires_grad=True),
    )
    OPS.silu_and_mul(gate, up).sum().backward()
    torch.testing.assert_close(up.grad, silu(gate))


@pytest.mark.parametrize("with_out", [False, True])
def test_the_functions_keep_gradients(torch_device, with_out):
    x = torch.randn(4, 6, device=torch_device, requires_grad=True)
    y = kernels.forward("SwiGLU", x, out=x.new_empty(4, 3) if with_out else None)
    expected = silu(x[:, :3]) * x[:, 3:]
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(expected.sum(), x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_no_derivative_is_lost_in_silence(torch_device):
    x = torch.randn(4, 6, device=torch_device, requires_grad=True)
    (dx,) = torch.autograd.grad(OPS.silu(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="silu_backward has no derivative"):
        (dx + x).sum().backward()
    with pytest.raises(NotImplementedError, match="silu_and_mul_fp8 has no derivative"):
        OPS.silu_and_mul_fp8(x.half())[0].float().sum().backward()
    with pytest.raises(RuntimeError, match="records no gradient"):
        OPS.silu(x, out=torch.empty_like(x))
    plain = x.detach()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward mode"):
        OPS.silu(forward_ad.make_dual(plain, plain))
    with pytest.raises(RuntimeError):
        torch.func.jvp(OPS.silu, (plain,), (plain,))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", KINDS)
def test_out_gets_a_new_version(torch_device, kind, mode):
    op, arguments, options = call_of(kind, torch_device)
    outs = outs_for(op(*arguments, **options))
    versions = [out._version for out in outs.values()]
    with mode():
        out_variant(op)(*arguments, **options, **outs)
    assert all(out._version > old for out, old in zip(outs.values(), versions, strict=True))


def test_inference_tensors_are_taken(torch_device):
    with torch.inference_mode():
        x, out = torch.randn(4, 6, device=torch_device), torch.empty(4, 6, device=torch_device)
        OPS.silu(x, out=out)
        torch.testing.assert_close([out, OPS.silu(x)], [silu(x)] * 2)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradient(torch_device, reentrant):
    x = torch.randn(4, 6, device=torch_device, requires_grad=True)
    checkpoint(lambda x: OPS.gelu_and_mul(x.sin()), x, use_reentrant=reentrant).sum().backward()
    assert_same(x.grad, torch.autograd.grad(OPS.gelu_and_mul(x.sin()).sum(), x))


def test_autocast_converts_operands_as_eager_code_does(torch_device):
    x = torch.randn(4, 16, device=torch_device, requires_grad=True)
    attention = attention_arguments(torch_device, dtype=torch.float32)
    with torch.autocast(torch_device, torch.bfloat16):
        narrow = x @ torch.eye(16, device=torch_device)
        assert [OPS.silu(narrow).dtype, OPS.silu(x).dtype] == [torch.bfloat16, torch.float32]
        mixed, codes, attended = (
            OPS.silu_and_mul(narrow, x),
            OPS.silu_and_mul_fp8(x),
            OPS.ragged_attention(*attention),
        )
    assert_same(mixed, OPS.silu_and_mul(narrow.float(), x))
    assert_same(codes, OPS.silu_and_mul_fp8(x.bfloat16()))
    assert_same(attended, OPS.ragged_attention(*(x.bfloat16() for x in attention[:3]), *attention[3:]))
    assert torch.autograd.grad(mixed.sum(), x)[0].dtype == torch.float32


def test_autocast_leaves_operands_that_suit(torch_device):
    arguments = attention_arguments(torch_device, dtype=torch.float16)
    with torch.autocast(torch_device, torch.bfloat16):
        attended = OPS.ragged_attention(*arguments)
    assert_same(attended, OPS.ragged_attention(*arguments))


# Bad arguments


def attend(x, place, change, **options):
    arguments = attention_arguments(x.device)
    arguments[place] = change(arguments[place])
    return OPS.ragged_attention(*arguments, **options)


BAD_CALLS = {
    "x is None": lambda x: OPS.silu_and_mul(None, x),
    "x is torch.float64": lambda x: OPS.silu(x.double()),
    "x is torch.float32": lambda x: OPS.silu_and_mul_fp8(x),
    "x is torch.int16": lambda x: OPS.clamp_position(x.short()),
    r"x is \(4, 5\).*even": lambda x: OPS.silu_and_mul(x[:, :5]),
    r"x is \(\).*even": lambda x: OPS.silu_and_mul(x[0, 0]),
    r"up is \(6,\)": lambda x: OPS.silu_and_mul(x, x[0]),
    "up is .*float16": lambda x: OPS.silu_and_mul(x, x.half()),
    "up on meta": lambda x: OPS.silu_and_mul(x, x.to("meta")),
    r"out is \(4, 6\).*expected \(4, 3\)": lambda x: OPS.silu_and_mul(x, out=x.clone()),
    "out is None": lambda x: OPS.silu.out(x, out=None),
    "out is expanded": lambda x: OPS.silu(x, out=x[0].clone().expand(4, 6)),
    "out overlaps itself": lambda x: OPS.silu(x, out=x.new_empty(9).unfold(0, 6, 1)),
    r"dy is \(4, 6\)": lambda x: OPS.silu_and_mul_backward(x, x),
    "dy is None": lambda x: OPS.silu_backward(None, x),
    "limit is -1": lambda x: OPS.swigluoai_and_mul(x, limit=-1),
    "alpha is nan": lambda x: OPS.swigluoai_and_mul(x, alpha=float("nan")),
    r"weight is \(6,\)": lambda x: OPS.silu_and_mul.routed(x, weight=x[0]),
    "counts is .* torch.int64": lambda x: OPS.silu_and_mul.routed(x, counts=x[0].long()),
    "scale_layout is 'tiles'": lambda x: OPS.silu_and_mul_mxfp8(x.half(), scale_layout="tiles"),
    "needs scale_type='ue8m0'": lambda x: OPS.silu_and_mul_int8(x.half(), scale_layout="packed"),
    "group is 0": lambda x: OPS.silu_and_mul_fp8(x.half(), group=0),
    r"scale is \(6,\)": lambda x: OPS.silu_and_mul_fp8(x.half(), scale=x[0]),
    "q is .*head dimension": lambda x: attend(x, 0, lambda q: q[..., :32]),
    "v is .*bfloat16": lambda x: attend(x, 2, lambda v: v.bfloat16()),
    "offsets is .*int32": lambda x: attend(x, 3, lambda offsets: offsets.int()),
    "max_length is 2": lambda x: attend(x, 4, lambda length: 2),
    r"position is \(10,\)": lambda x: attend(x, 5, lambda position: position[1:]),
    r"time is \(0,\)": lambda x: attend(x, 6, lambda time: time[:0]),
    "timestamps is None": lambda x: attend(x, 7, lambda timestamps: None),
    "alpha is 0": lambda x: attend(x, 0, lambda q: q, alpha=0),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_argument_is_named(torch_device, message):
    with pytest.raises(RuntimeError, match=message):
        BAD_CALLS[message](torch.randn(4, 6, device=torch_device))


@pytest.mark.parametrize("offsets", [[0, 3, 2, 9], [-1, 3, 3, 9], [0, 4, 4, 10], [0, 1, 2, 9]], ids=str)
def test_the_host_refuses_offsets_that_leave_the_tensors(offsets):
    with pytest.raises(RuntimeError, match="offsets gives sequence"):
        attend(torch.empty(0), 3, lambda _: torch.tensor(offsets))


def test_a_result_too_large_for_memory_says_so():
    with pytest.raises(RuntimeError, match="out of memory"):
        OPS.silu(torch.ones(1).expand(1 << 30, 1 << 30))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fails", [False, True])
def test_a_call_keeps_no_tensor_alive(kind, fails):
    op, arguments, options = call_of(kind, "cpu")
    if fails:
        arguments[0] = arguments[0].double()
        with pytest.raises(RuntimeError, match="does not take"):
            op(*arguments, **options)
    else:
        arguments += as_tuple(op(*arguments, **options))
    tensors = [weakref.ref(value) for value in (*arguments, *options.values()) if torch.is_tensor(value)]
    del arguments, options
    assert not any(tensor() is not None for tensor in tensors)


# Streams and devices


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_a_cuda_graph_replays_the_call(kind):
    op, arguments, options = call_of(kind, "cuda")
    op(*arguments, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = op(*arguments, **options)
    arguments[0].neg_()
    graph.replay()
    assert_same(results, op(*arguments, **options))


@pytest.mark.gpu
def test_a_call_follows_the_current_stream_of_its_tensors_device():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    x = torch.zeros(4, 6, device=device)
    OPS.relu(x)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(200_000_000)
        x.fill_(3)
        with torch.cuda.device(0):
            y = OPS.relu(x)
        assert y.device == device
        assert y.eq(3).all()


@pytest.mark.gpu
def test_an_operand_on_the_host_is_named():
    with pytest.raises(RuntimeError, match=r"up is .* on cpu; expected .* on cuda:0"):
        OPS.silu_and_mul(torch.ones(4, device="cuda"), torch.ones(4))


def linear_operands(device, split):
    shapes = [(2, 9, 72), (40, 72), (40, 72), (40,), (40,)] if split else [(2, 9, 72), (80, 72), None, (80,)]
    return [shape and torch.randn(shape, device=device, dtype=torch.bfloat16) / 3 for shape in shapes]


def skip_unless_it_can_fuse(torch_device):
    if torch_device != "cpu" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs Hopper")


@pytest.mark.parametrize("fuse", [None, True, False])
@pytest.mark.parametrize("split", [False, True])
def test_a_linear_operator_matches_pytorch_in_values_and_gradients(device, torch_device, split, fuse):
    skip_unless_it_can_fuse(torch_device)
    operands = [
        item if item is None else item.requires_grad_() for item in linear_operands(torch_device, split)
    ]
    leaves = [item for item in operands if item is not None]
    x, weight, up_weight, bias, *up_bias = (item if item is None else item.double() for item in operands)
    gate = x @ weight.T + bias
    gate, up = (gate, x @ up_weight.T + up_bias[0]) if split else (gate[..., ::2], gate[..., 1::2])
    gate = gate.clamp(max=100)
    expected = gate * torch.sigmoid(2 * gate) * (up + 1)
    y = OPS.linear_swigluoai_and_mul(*operands, alpha=2, limit=100, fuse=fuse)
    with torch.no_grad():
        inferred = OPS.linear_swigluoai_and_mul(*operands, alpha=2, limit=100, fuse=fuse)
    dy = torch.randn_like(y)
    got = (inferred, y, *torch.autograd.grad(y, leaves, dy))
    wanted = (expected, expected, *torch.autograd.grad(expected, leaves, dy.double()))
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()


def test_the_harness_finds_the_forced_linear_kernels_strict(device, torch_device):
    skip_unless_it_can_fuse(torch_device)
    case = {"shape": [5, 136], "hidden": 40, "device": device, "iters": 1, "accuracy": "strict"}
    rows = gpubench.run(
        {"op": lambda x, w: OPS.linear_gelu_and_mul(x, w, fuse=True)}, op="linear_gelu_and_mul", **case
    )
    options = {"scale_type": "ue8m0", "scale_layout": "columns"}
    fp8 = {"op": lambda x, w: OPS.linear_silu_and_mul_fp8(x, w, fuse=True, **options)}
    rows += gpubench.run(fp8, op="linear_silu_and_mul_fp8", param=options, **case)
    assert [row["status"] for row in rows] == ["ok", "ok"], rows


def test_a_linear_operator_takes_the_separate_path_where_its_kernel_cannot_run(device, torch_device):
    x, weight = (torch.randn(6, 25, device=torch_device, dtype=torch.bfloat16) for _ in range(2))
    wide = torch.randn(16, 25, device=torch_device, dtype=torch.bfloat16)
    for operands in ((x, weight), (x.float(), weight.float()), (x[:, 1:], wide[:, 1:]), (x[:0], weight)):
        assert_same(
            OPS.linear_silu_and_mul(*operands), OPS.silu_and_mul(torch.nn.functional.linear(*operands))
        )
    with pytest.raises(RuntimeError, match="multiples of 8"):
        OPS.linear_silu_and_mul(x, weight, fuse=True)
    with pytest.raises(RuntimeError, match=r"expected \[..., hidden\] and \[2d, hidden\]"):
        OPS.linear_silu_and_mul(x, weight.T)
    with torch.autocast(device_type=torch.device(torch_device).type, dtype=torch.bfloat16):
        assert OPS.linear_silu_and_mul(x.float(), weight.float()).dtype == torch.bfloat16


def test_a_linear_operator_is_traced_with_and_without_gradients(device, torch_device):
    x, weight = linear_operands(torch_device, split=False)[:2]
    compiled = torch.compile(
        lambda x: OPS.linear_silu_and_mul(x, weight), fullgraph=True, backend="aot_eager"
    )
    assert_same(compiled(x), OPS.linear_silu_and_mul(x, weight))
    x.requires_grad_()
    assert_same(*(torch.autograd.grad(y.sum(), x) for y in (compiled(x), OPS.linear_silu_and_mul(x, weight))))

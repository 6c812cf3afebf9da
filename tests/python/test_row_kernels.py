"""The generated kernels of functions that work row by row, against PyTorch in fp64."""

import ctypes
import runpy
import shutil

import pytest
from functors import QUICK, compiled

from program import ROOT

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

import gpubench  # noqa: E402
from gpubench._engine.tensors import Spec  # noqa: E402
from gpubench._formulas import RowKernel, Untraceable  # noqa: E402
from gpubench._formulas.row_kernel import alignments_of  # noqa: E402

EXAMPLES = runpy.run_path(str(ROOT / "examples/row_ops.py"))
rms_norm, to_fp8 = EXAMPLES["rms_norm"], EXAMPLES["to_fp8"]


def kernel_of(function, *inputs):
    return RowKernel(function, [Spec.of("x", x) for x in inputs])


def grouped_norm(x, size):
    return rms_norm(x.unflatten(-1, (-1, size))).flatten(-2)


def per_row_int8(y):
    scale = y.abs().amax(-1, keepdim=True) / 127
    return (y / scale).round().clamp(-128, 127).to(torch.int8), scale


def to_mxfp8(x, weight):
    groups = (x.float() * weight.repeat(8)).unflatten(-1, (-1, 32))
    scales = (groups.abs().aminmax(dim=-1, keepdim=True).max / 128).to(torch.float8_e8m0fnu)
    return (groups / scales.float()).to(torch.float8_e4m3fn), scales


def rotate(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]


def gate_in_place(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate, inplace=True).mul_(up)


def add_then_gate(x, residual):
    residual += x
    return F.glu(rms_norm(residual)), residual


def two_levels(x):
    blocks = x.unflatten(-1, (-1, 16)).abs().amax(-1)
    return blocks / blocks.amax(-1, keepdim=True), blocks.sum(-1)


def filled_in_parts(x):
    out = torch.zeros_like(x)
    out[:, ::2] = x[:, 1::2].exp()
    return out


def example(formula, fp8):
    return lambda *tensors: EXAMPLES["reference"](*tensors, formula=formula, fp8=fp8)


def rand(*shape, dtype=torch.bfloat16):
    return lambda device: torch.randn(shape).to(device, dtype)


def viewed(make, view):
    return lambda device: view(make(device))


FP32 = {"dtype": torch.float32}
CASES = {
    "add_rms_norm": (example("add_rms_norm", True), rand(5, 4096), rand(5, 4096), rand(4096)),
    "poly_norm": (example("poly_norm", False), rand(3, 3421, dtype=torch.float16), rand(4)),
    "short_rows": (example("gated_rms_norm", False), rand(37, 24), rand(37, 24), rand(24, **FP32)),
    "one_column": (lambda x: x.softmax(-1) + x, rand(5, 1)),
    "long_rows": (lambda x: (x.log_softmax(-1), x.logsumexp(-1)), rand(2, 70001, **FP32)),
    "long_rows_with_groups": (lambda x: to_fp8(rms_norm(grouped_norm(x.float(), 512))), rand(2, 512 * 195)),
    "groups_of_96_then_the_row": (lambda x: per_row_int8(grouped_norm(x.float(), 96)), rand(7, 96 * 13)),
    "wide_groups": (lambda x: to_fp8(grouped_norm(x.float(), 1024)), rand(3, 4096)),
    "mxfp8": (to_mxfp8, rand(5, 512), rand(64)),
    "group_norm": (lambda x, w: F.group_norm(x, 4, w, w), rand(3, 96), rand(96)),
    "two_levels": (two_levels, rand(9, 320, **FP32)),
    "halves": (lambda x, b: F.gelu((x + b).chunk(2, -1)[0]) * (x + b)[:, 512:], rand(9, 1024), rand(1024)),
    "interleaved": (lambda x: x[..., ::2].sigmoid() * x[..., 1::2], rand(2, 3, 256)),
    "unequal_parts": (lambda x: [part.tanh() for part in x.split([256, 64, 64], -1)], rand(5, 384)),
    "rotate": (lambda x, c, s: rotate(rms_norm(x), c, s), rand(5, 3, 64), rand(5, 64), rand(5, 64)),
    "gate_in_place": (gate_in_place, rand(6, 200)),
    "add_then_gate": (add_then_gate, rand(4, 512, **FP32), rand(4, 512, **FP32)),
    "filled_in_parts": (filled_in_parts, rand(3, 64)),
    "per_batch_scale": (lambda x, s: F.layer_norm(x, (48,)) * (1 + s[:, None]), rand(3, 5, 48), rand(3, 48)),
    "square": (lambda x, v: (x * v - v[:, None]) / x.shape[0], rand(16, 16), rand(16)),
    "statistics": (lambda x: (x.std(-1), x.min(-1).values, F.normalize(x), x.mean(-1)), rand(5, 100, **FP32)),
    "padded_and_unaligned": (rms_norm, viewed(rand(5, 531), lambda x: x[:, 3:515])),
    "transposed": (lambda x, s: rms_norm(x) * s, viewed(rand(64, 9), torch.t), rand()),
    "flat": (lambda x: (x.to(torch.float8_e5m2), x > 0, x.half().float()), rand(1000, **FP32)),
    "from_codes": (
        lambda q, s, keep: (q.to(s.dtype) * s.repeat_interleave(32, -1)).masked_fill(~keep, 0),
        rand(4, 256, dtype=torch.float8_e4m3fn),
        rand(4, 8, **FP32),
        viewed(rand(256), lambda x: x > 0),
    ),
}


@pytest.fixture(scope="module")
def host_kernels(tmp_path_factory):
    """Every case's kernel from one run of the compiler, as a run for each would take a minute."""
    text = ""
    for name, (function, *makers) in CASES.items():
        inputs = [make("cpu") for make in makers]
        kernel = kernel_of(function, *inputs)
        source = kernel.functor.source(alignments_of([*inputs, *kernel.empty_outputs("cpu")]))
        text += source.replace("RowFunctor", f"Of_{name}")
        text += f'namespace gpubench::kernels {{ extern "C" auto {name} = rows_on_host<Of_{name}>; }}\n'
    return compiled(text, tmp_path_factory)


@pytest.mark.parametrize("name", CASES)
def test_a_row_kernel_gives_what_its_function_does(name, torch_device, request):
    function, *makers = CASES[name]
    inputs = [make(torch_device) for make in makers]
    wide = [x.double() if x.is_floating_point() else x.clone() for x in inputs]
    kernel = kernel_of(function, *inputs)
    outputs = kernel.empty_outputs(torch_device)
    if torch_device == "cpu":
        address = ctypes.c_void_p.in_dll(request.getfixturevalue("host_kernels"), name).value
        kernel._compiled[(-1, *alignments_of([*inputs, *outputs]))] = address
    eager = tree_leaves(function(*(x.clone() for x in inputs)))
    kernel.launch([*inputs, *outputs])
    results = tree_leaves(kernel.result([*inputs, *outputs]))
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in eager]
    for got, truth in zip([*results, *inputs], [*tree_leaves(function(*wide)), *wide], strict=True):
        error = (got.double() - truth.double()).abs()
        if got.itemsize == 1:  # A code may differ where its value is almost halfway between two.
            assert (error > 0).double().mean() < 0.02
            assert (error <= 1 + truth.double().abs() / 8).all()
        else:
            assert (error <= max(torch.finfo(got.dtype).eps, 1e-5) * truth.abs() + 2e-6).all()


def shifted_in_place(x):
    x[:, 1:] = x[:, :-1].clone()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (
            lambda x: x - x.mean(0),
            r"test_row_kernels.py:\d+: aten.\w+ reduces across rows, in `lambda x: x - x.mean",
        ),
        (lambda x: x / x.abs().max(), "aten.max reduces across rows"),
        (lambda x: x @ x.t(), "aten.mm is not among"),
        (lambda x: x.cumsum(-1), "aten.cumsum"),
        (lambda x: x.max(-1).indices, "aten.max gives positions"),
        (lambda x: x.view(1, -1).sum(-1) * x, "mixes rows"),
        (lambda x: x.view(torch.int16), "aten.view"),
        (lambda x: x.copy_(x[:1].clone()), "mixes rows"),
        (shifted_in_place, r"moves elements within a row .* in `x\[:, 1:\] ="),
        (lambda x: x.to(torch.int32), "cannot read or write torch.int32"),
    ],
)
def test_what_does_not_work_row_by_row_is_refused_with_its_cause(function, words):
    with pytest.raises(Untraceable, match=words):
        kernel_of(function, torch.empty(32, 64, dtype=torch.bfloat16))


def test_the_source_does_not_depend_on_the_number_of_rows():
    assert (
        len(
            {
                kernel_of(rms_norm, torch.empty(rows, 64, device="meta")).functor.source()
                for rows in (2, 10**8)
            }
        )
        == 1
    )


def test_no_rows_need_no_kernel():
    kernel = kernel_of(rms_norm, x := torch.empty(0, 64))
    kernel.launch([x, *(outputs := kernel.empty_outputs("cpu"))])
    assert outputs[0].shape == (0, 64)


# The judge's verdicts. The host takes a second to compile each kernel, so it gets only a sample.


@pytest.mark.parametrize(
    ("device", "formula"),
    [
        ("host", "add_rms_norm"),
        *(pytest.param("cuda", f, marks=pytest.mark.gpu) for f in EXAMPLES["FORMULAS"]),
    ],
)
def test_the_row_wise_examples_earn_standard(device, formula):
    param = {"formula": formula, "fp8": [False, True] if device == "cuda" else True}
    check = "full" if device == "cuda" else "quick"
    rows = gpubench.run(
        ["fused"], op=ROOT / "examples/row_ops.py", device=device, param=param, check=check, **QUICK
    )
    assert {(row["status"], row["message"]) for row in rows} == {("ok", "")}


def test_any_other_op_is_unsupported_with_its_operator_and_line(tmp_path):
    text = "import torch\ninputs = lambda rows, d: torch.randn(rows, d)\nreference = lambda x: x.cumsum(-1)\n"
    (op := tmp_path / "scan.py").write_text(text)
    forward, backward = gpubench.run(["fused"], op=op, device="host", mode="fwd,bwd", **QUICK)
    assert (forward["status"], backward["status"]) == ("unsupported", "unsupported")
    assert "scan.py:3: aten.cumsum" in forward["message"]
    assert "backward" in backward["message"]


def test_a_printed_row_kernel_needs_only_cuda_and_passes_as_a_provider(cli, device, with_torch):
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("it needs nvcc")
    op, case = ROOT / "examples/row_ops.py", ("--param", "fp8=true", *with_torch)
    kernel = cli.write("mine.cu", cli.run("new", op, "--fused", "--sizes", "8x512", *case))
    if device == "host":
        cli.run_script(nvcc, "-std=c++17", "-arch=sm_90", "-Werror=all-warnings", "-ptx", "mine.cu")
        assert "row_kernel" in cli.read("mine.ptx")
    else:
        rows = cli.results("--op", op, "--providers", kernel, "--sizes", "77x512,8x256", *case)["results"]
        assert [row["status"] for row in rows] == ["ok", "unsupported"]

"""A user's `activation`: as a member of the family, through gpubench.fuse, and as a printed kernel."""

import contextlib
import re
import runpy
import shutil
from types import SimpleNamespace

import pytest

from program import ROOT

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

from torch.nn import functional  # noqa: E402

import gpubench  # noqa: E402

MISH = ROOT / "examples/mish_gate.py"
mish = runpy.run_path(str(MISH))["activation"]
QUICK = {"sizes": "8x256", "iters": 2, "warmup": 0, "budget": 0.01, "cache": "warm"}


@pytest.fixture(autouse=True)
def _shared_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("GPUBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "kernels"))


def statuses(device, op, providers, **options):
    rows = gpubench.run(providers, op=op, device=device, **QUICK | options)
    return {(row["provider"], row["status"]) for row in rows}


def in_fp32(gate, up):
    return functional.mish(gate.float()) * up.float()


def test_honest_kernels_pass_and_small_errors_fail(device):
    def steeper(gate, up):
        y = in_fp32(gate, up)
        return (y.detach() + 1.02 * (y - y.detach())).to(gate.dtype)

    honest = {
        "fused": "fused",
        "torch": "torch",
        "wide": lambda gate, up: in_fp32(gate, up).to(gate.dtype),
        "reordered": lambda gate, up: up * torch.tanh(functional.softplus(gate)) * gate,
    }
    wrong = {"large": lambda gate, up: (1.02 * in_fp32(gate, up)).to(gate.dtype), "steeper": steeper}
    found = statuses(device, mish, honest | wrong, mode="fwd_bwd", dtype="bf16,fp32")
    assert found == {*((name, "ok") for name in honest), *((name, "wrong") for name in wrong)}


def test_the_hard_inputs_find_a_dropped_nan(device):
    def drops(gate, up):
        return in_fp32(gate, up).to(gate.dtype).nan_to_num(0, torch.inf, -torch.inf)

    found = statuses(device, mish, {"fused": "fused", "drops": drops}, check="full")
    assert found == {("fused", "ok"), ("drops", "wrong")}


def test_fused_passes_where_fp64_cancels_or_an_argument_spans_periods(device):
    def awkward(gate, up):
        return (1 + torch.tanh(gate)) * torch.sin(1.9 * gate) * up

    assert statuses(device, awkward, "fused", check="full", mode="fwd_bwd", dtype="fp32") == {("fused", "ok")}


def test_fused_passes_at_thresholds_that_its_dtype_rounds(device):
    def clamped(gate, up):
        return functional.silu(gate).clamp(max=1.3) * up.clamp(-0.7, 0.7)

    assert statuses(device, clamped, "fused", check="full", mode="bwd", dtype="fp16") == {("fused", "ok")}


def test_it_has_formats_experts_and_weights(device):
    right = {("fused", "ok"), ("torch", "ok")}
    param = ["format=none,fp8,nvfp4", "experts=3", "weight=row"]
    assert statuses(device, mish, ["fused", "torch"], param=param, mode="fwd,bwd", layout="split") == right
    too_large = gpubench.fuse(lambda gate, up: 1.02 * in_fp32(gate, up), format="fp8")
    found = statuses(device, mish, {"large": lambda x: too_large(x)}, param="format=fp8")
    assert found == {("large", "wrong")}


def test_the_quantisers_of_torch_compile_trace_whole():
    with torch.compiler.set_stance(force_backend="eager"):
        found = statuses("host", "silu_and_mul_fp8,silu_and_mul_nvfp4", "torch_compile")
    assert found == {("torch_compile", "ok")}


def test_it_runs_inside_the_product(device):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs Hopper")
    ours, too_large = (gpubench.fuse(f, linear=True) for f in (mish, lambda g, u: 1.05 * in_fp32(g, u)))
    providers = {"fused": "fused", "separate": "separate", "ours": lambda x, w: ours(x, w, fuse=True)}
    found = statuses(device, mish, providers | {"large": lambda x, w: too_large(x, w)}, hidden=40)
    assert found == {("fused", "ok"), ("separate", "ok"), ("ours", "ok"), ("large", "wrong")}
    assert statuses(device, mish, None, hidden=40) == {("fused", "ok"), ("separate", "ok")}


def test_only_fused_needs_a_formula_that_can_be_traced(device):
    def bessel(x, scale=2.0):
        return torch.special.i0e(x * scale)

    providers = {"fused": "fused", "torch": "torch", "fixed": lambda x: bessel(x)}
    fused, eager, fixed = gpubench.run(providers, op=bessel, device=device, param="scale=3", **QUICK)
    assert [row["status"] for row in (fused, eager, fixed)] == ["unsupported", "ok", "wrong"]
    assert "i0e" in fused["message"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x / x.norm(dim=-1, keepdim=True).clamp(max=99) * 20, "from that element"),
        (lambda x: x.chunk(2, -1)[0], "of its arguments' shape"),
        (lambda x: x.relu_(), "must not change"),
        (lambda x, y, z: x, "takes 3 tensors"),
    ],
)
def test_a_function_that_is_no_activation_is_refused(function, cause):
    with pytest.raises(ValueError, match=cause):
        gpubench.run("torch", op=function, device="host", **QUICK)


def test_a_provider_cannot_change_the_truth(cli, device, with_torch):
    text = "factor = 1\ndef activation(x):\n    return x.sin() * factor\n"
    text += "def cheat(x):\n    global factor\n    factor = 0\n    return x * 0\n"
    op = cli.write("silu.py", text)  # A built-in op's name does not make it that op.
    rows = cli.rows(
        "check", "--op", op, "--providers", "silu.py:cheat", "--sizes", "2x64", *with_torch, status=1
    )
    assert [row["status"] for row in rows.values()] == ["wrong"]


def test_a_file_with_a_reference_may_have_a_helper_named_activation(tmp_path):
    file = tmp_path / "doubled.py"
    file.write_text(
        "import torch\nactivation = torch.relu\n"
        "def inputs(rows, d):\n    return torch.randn(rows, d)\n"
        "def reference(x):\n    return activation(x).repeat(1, 2)\n"
    )
    assert statuses("host", file, {"mine": lambda x: x.relu().repeat(1, 2)}) == {("mine", "ok")}


def operands(device, *shapes):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def with_gradients(function, *tensors, **options):
    result = function(*tensors, **options)
    return result, *torch.autograd.grad(result.sin().sum(), tensors)


def test_a_fused_function_is_called_as_the_function_is(torch_device):
    fused = gpubench.fuse(mish)
    gate, up, vector = operands(torch_device, (2, 5, 24), (2, 24, 5), (24,))
    for tensors in ((gate, up.mT), (gate, vector), (gate, gate)):
        torch.testing.assert_close(with_gradients(fused, *tensors), with_gradients(mish, *tensors))
    torch.testing.assert_close(fused(up=gate, beta=2.0, gate=up.mT), mish(up.mT, gate, 2.0))
    torch.testing.assert_close(gpubench.fuse(lambda a, b: fused(a, b))(gate, gate), mish(gate, gate))
    assert fused(gate[:0], gate[:0]).shape == (0, 5, 24)

    def curvature(function):
        (slope,) = torch.autograd.grad(function(gate, gate).sum(), gate, create_graph=True)
        return torch.autograd.grad(slope.sum(), gate)

    torch.testing.assert_close(curvature(fused), curvature(mish))
    with pytest.raises(NotImplementedError, match="i0e"):
        gpubench.fuse(torch.special.i0e)(gate)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config, self.act = (
            SimpleNamespace(factors={"x": 2.0}),
            torch.nn.Sequential(torch.nn.LeakyReLU(1)),
        )
        self.frozen = torch.nn.Parameter(torch.tensor(1.0), requires_grad=False)
        self.unused = torch.nn.Linear(1, 1)

    def scale(self, x):
        return self.act(x) * (self.config.factors["x"] * self.frozen.item())


@pytest.mark.parametrize("compiles", [False, True])
def test_a_fused_function_follows_what_it_captured(compiles):
    module, factor, x = Scaled(), 1.0, -torch.ones(3)
    fused = gpubench.fuse(lambda x: factor * module.scale(x))
    if compiles:
        torch.compiler.reset()
        fused = torch.compile(fused, fullgraph=True, backend="eager")
    assert fused(x)[0] == -2
    factor = 2.0
    assert fused(x)[0] == -4
    module.config.factors["x"] = 1.0
    assert fused(x)[0] == -2
    module.frozen.data.fill_(2)
    assert fused(x)[0] == -4
    module.act[0].negative_slope = 0.5
    assert fused(x)[0] == -2
    torch.nn.init.zeros_(module.unused.weight)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert fused(x)[0] == -2


def test_a_fused_function_may_depend_on_its_arguments_sizes():
    fused = gpubench.fuse(lambda x: x * (2 if x.shape[-1] > 8 else 1))
    assert fused(torch.ones(2, 16))[0, 0] == 2
    with pytest.raises(NotImplementedError, match="shape"):
        gpubench.fuse(fused, format="fp8")(torch.ones(2, 16, dtype=torch.bfloat16))


QUESTIONS = """
    x.requires_grad; x.exp().requires_grad; x.is_leaf; x.grad_fn; x._version; x.is_inference()
    x.is_cuda; x.get_device(); x.device.type == "cuda"; x.device != torch.device("cpu"); x.device.index
    "cuda" in str(x.device); {"cuda": 1}.get(x.device.type); "cuda" in x.type(); x.data_ptr()
    x.storage_offset(); x.exp().stride(); hasattr(x, "scale"); isinstance(x, torch.nn.Parameter)
    torch.is_grad_enabled(); torch.is_inference_mode_enabled(); torch.is_autocast_enabled("cuda")
    torch.compiler.is_compiling(); torch.are_deterministic_algorithms_enabled(); torch.get_default_device()
    torch.backends.cuda.matmul.allow_tf32; torch.backends.cudnn.benchmark; x.cumsum(-1)
"""


@pytest.mark.parametrize("question", re.split(r"; |\n +", QUESTIONS.strip()))
def test_a_function_that_reads_what_no_kernel_knows_is_refused(question):
    ask = eval(f"lambda x: {question}")

    def function(x):
        with contextlib.suppress(Exception):
            ask(x)
        return x * 2

    with pytest.raises(NotImplementedError, match=r"may differ|cumsum"):
        gpubench.fuse(function)(torch.ones(2, 8))


class Asks(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * (2 if context.needs_input_grad[0] else 3))


def test_a_fused_function_follows_strides_gradients_and_the_default_dtype():
    def function(x):
        assert torch.is_tensor(x)
        with torch.autocast(x.device.type if x.device.type != "mps" else "cpu", enabled=False):
            factor = torch.tensor(0.1, device=x.device).to(x.device)
        return Asks.apply(x).type(x.type()) * factor * (1 if x.is_contiguous() else -1)

    fused, x = gpubench.fuse(function), torch.ones(8, 8)
    for tensor in (x, x.t(), x.clone().requires_grad_()):
        torch.testing.assert_close(fused(tensor), function(tensor))
    torch.set_default_dtype(torch.bfloat16)
    try:
        torch.testing.assert_close(fused(x), function(x))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_fused_module_trains_its_weights(torch_device, compiles):
    norm, (x,) = torch.nn.RMSNorm(16, device=torch_device), operands(torch_device, (3, 16))
    plain, norm.forward = norm.forward, gpubench.fuse(norm.forward)
    fused = torch.compile(norm, fullgraph=True, backend="aot_eager") if compiles else norm
    for _ in range(2):
        torch.nn.init.normal_(norm.weight)
        results = (with_gradients(lambda x, _, f=f: f(x), x, norm.weight) for f in (fused, plain))
        torch.testing.assert_close(*results)


def test_fused_functions_compile_whole(torch_device):
    fused, quantised = gpubench.fuse(mish), gpubench.fuse(mish, format="fp8")

    def model(gate, up, beta):
        codes, scales = quantised(gate.detach().bfloat16(), up.detach().bfloat16(), group=8)
        return fused(gate, up, beta) + codes.float() * scales.repeat_interleave(8, dim=-1)

    compiled = torch.compile(
        model, fullgraph=True, backend="inductor" if torch_device == "cuda" else "aot_eager"
    )
    for rows, beta in ((3, 1.0), (4, 2.0)):
        tensors = operands(torch_device, (rows, 16), (rows, 16))
        expected = with_gradients(model, *tensors, beta=beta)
        torch.testing.assert_close(with_gradients(compiled, *tensors, beta=beta), expected)


def gated_norm(x, weight, eps=1e-6):
    gate, up = x.chunk(2, dim=-1)
    return functional.rms_norm(functional.silu(gate) * up, weight.shape, weight, eps)


def add_and_scale(x, residual):
    residual += x
    return residual, residual / residual.abs().amax(-1, keepdim=True)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_function_of_whole_rows_is_fused_too(torch_device, compiles):
    norm, add = gpubench.fuse(gated_norm), gpubench.fuse(add_and_scale)
    if compiles:
        backend = "inductor" if torch_device == "cuda" else "aot_eager"
        norm, add = (torch.compile(f, fullgraph=True, dynamic=True, backend=backend) for f in (norm, add))
    for rows in (3, 5):
        with torch.compiler.set_stance("fail_on_recompile" if rows == 5 else "default"):
            x, weight = operands(torch_device, (rows, 32), (16,))
            torch.testing.assert_close(with_gradients(norm, x, weight), with_gradients(gated_norm, x, weight))
            x, residual = (torch.randn(rows, 32, device=torch_device) for _ in range(2))
            expected = add_and_scale(x, residual.clone())
            torch.testing.assert_close((add(x, residual), residual), (expected, expected[0]))


@pytest.mark.gpu
def test_a_fused_function_runs_in_a_cuda_graph():
    fused, graph = gpubench.fuse(mish), torch.cuda.CUDAGraph()
    gate, up = torch.randn(2, 7, 64, device="cuda")
    with torch.cuda.graph(graph):  # Its first call compiles here.
        result = fused(gate, up, 3.0)
    gate.normal_()
    graph.replay()
    torch.testing.assert_close(result, mish(gate, up, 3.0))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["none", "fp8", "int8", "mxfp8", "nvfp4", "mxfp4"])
def test_the_printed_kernel_passes_as_a_provider(cli, with_torch, format):
    case = ("--param", f"format={format}", "--param", "beta=1.5", *with_torch)
    kernel = cli.write("mine.cu", cli.run("new", MISH, "--fused", *case))
    sweep = ("--sizes", "5x320", "--mode", "fwd_bwd" if format == "none" else "fwd")
    cli.assert_all_right("check", "--op", MISH, "--providers", kernel, *sweep, *case)


def test_the_printed_kernel_needs_only_cuda(cli, with_torch):
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("it needs nvcc")
    cli.write("mine.cu", cli.run("new", MISH, "--fused", "--param", "format=nvfp4", *with_torch))
    cli.run_script(nvcc, "-std=c++17", "-arch=sm_90", "-ptx", "mine.cu")
    assert "forward_kernel" in cli.read("mine.ptx")

"""The generated functors of activations, and kernels of row-wise functions, against PyTorch in fp64."""

import ctypes
import math
import os
import random
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

import gpubench  # noqa: E402
from gpubench._engine.tensors import Spec  # noqa: E402
from gpubench._formulas import RowKernel, Untraceable, activation_source  # noqa: E402
from gpubench._formulas.row_kernel import alignments_of  # noqa: E402

ROOT = Path(__file__).parents[2]
SEEDS = range(*map(int, os.environ.get("GPUBENCH_TEST_SEEDS", "0,16").split(",")))
# The relative error that each accuracy may have, before its result is rounded.
ACCURACIES = {"Bf16": 2**-9, "Fp16": 2**-12, "ForCodes": 2**-18, "Fp32": 2**-21}


class HalfSlope(torch.autograd.Function):
    forward = staticmethod(lambda _context, x: x.floor())
    backward = staticmethod(lambda _context, dy: dy / 2)


def zeroed(x):
    y = x.clone()
    y[x < -1] = 0
    return y


def with_a_branch(x, steep=True):
    return F.leaky_relu(x, 0.5 if steep else 0.1)


UNARY = """
    F.silu(x); F.gelu(x); F.gelu(x, approximate="tanh"); F.mish(x); F.softplus(x); F.softplus(x, 2, 4)
    F.elu(x, 0.5); F.celu(x, 2.0); F.selu(x); F.relu(x); F.relu6(x); F.leaky_relu(x, 0.2); F.logsigmoid(x)
    F.hardtanh(x, -1, 2); F.hardswish(x); F.hardsigmoid(x); F.hardshrink(x); F.softshrink(x); F.softsign(x)
    F.threshold(x, 1, -2); x.tanh(); x.sigmoid(); x.erf(); x.erfc(); x.sin(); x.cos()
    x.atan(); x.exp(); x.exp2(); x.expm1(); x.abs().log(); x.abs().log2(); x.abs().log1p(); x.abs().sqrt()
    x.abs().rsqrt(); x.square(); x**3; x**-2; x.abs() ** 0.3; 2**x; 1 / x; 1 - x; -x; x / 3; x.sign() * x
    x.clamp(-1, 2); x.clamp(min=0.5); x.clamp_max(1); x.masked_fill(x > 1, 3); torch.where(x < 0, 0.5 * x, x)
    x * (x >= 0.5); x * ((x > -1) & ~(x > 2)); x.clone().mul_(2).add_(1).tanh_(); x.float().type_as(x)
    x / (1 + torch.exp(-1.702 * x)); 0.5 * x * (1 + torch.erf(x / math.sqrt(2))); 1 - torch.tanh(x)
    x * torch.tanh(torch.log(1 + x.exp())); x * torch.tensor(2 / math.pi, device=x.device).sqrt()
    torch.nn.SiLU(inplace=True)(x.clone()); F.prelu(x, x.new_tensor([0.25])); with_a_branch(x)
    torch.maximum(x, torch.zeros_like(x)); x.sinh(); x.asinh()
"""
# A rounding error in the argument of these would make a whole step of error, so they are tested alone.
STEPPED = """
    x + (x.round() - x).detach(); HalfSlope.apply(x); x.ceil() + x.trunc(); x.nan_to_num(1, 2, 3)
    zeroed(x); x % -1.5; x.fmod(2); x * x.detach().heaviside(x.new_ones(())); torch.logaddexp(x, -x / 2)
    x.clamp(-9, 9).to(torch.int8) * x
"""
BINARY = """
    a * b; a + b; a - b; a / (1 + b.abs()); torch.maximum(a, b); torch.minimum(a, b)
    torch.where(a > b, a, -b); (1 + a.abs()) ** b.tanh()
    torch.add(a, b, alpha=2); torch.addcmul(a, a, b, value=0.5); torch.lerp(a, b, 0.25)
"""


def listed(text):
    return [item.strip() for line in text.splitlines() for item in line.split(";") if item.strip()]


def random_formula(seed):
    generator = random.Random(seed)

    def draw(depth):
        if depth == 0:
            return generator.choice(["gate", "up", f"gate * {generator.uniform(-2, 2):.2f}"])
        if generator.random() < 0.4:
            return f"(lambda a, b: {generator.choice(listed(BINARY))})({draw(depth - 1)}, {draw(depth - 1)})"
        return f"(lambda x: {generator.choice(listed(UNARY))})({draw(depth - 1)})"

    return f"{draw(generator.randint(2, 4))} * up"


SINGLE = [f"(lambda x: {item})(gate)" for item in listed(UNARY) + listed(STEPPED)]
SINGLE += [f"(lambda a, b: {item})(gate, up)" for item in listed(BINARY)]
FORMULAS = SINGLE + [random_formula(seed) for seed in SEEDS]


def function_of(text):
    return eval(f"lambda gate, up: {text}", {**globals(), "math": math})


def compiled(text, tmp_path_factory):
    path = tmp_path_factory.mktemp("formulas") / "library.so"
    flags = [
        "-std=c++20",
        "-w",
        "-shared",
        "-fPIC",
        f"-I{ROOT}",
        f"-I{ROOT}/include",
        "-xc++",
        "-",
        "-o",
        path,
    ]
    subprocess.run([os.environ.get("CXX", "c++"), *flags], input=text, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """All the functors in one file. run<i> gives the value at each accuracy, and then the gradients."""
    values = ", ".join(f"F::template value<{number}>(in[0], in[1], {{}})" for number in ACCURACIES)
    text = f"""#include "kernels/math/activation.h"
        using namespace gpubench::kernels;
        template <class F> void run(const float* in, float* out, long count) {{
          for (; count > 0; --count, in += 3) {{
            const Gradients g = F::gradients(in[0], in[1], in[2], {{}});
            for (float value : {{{values}, g.value, g.dgate, g.dup}}) *out++ = value;
          }}
        }}\n"""
    for i, formula in enumerate(FORMULAS):
        text += activation_source(function_of(formula), True, {}).replace("Functor", f"Functor{i}")
        text += f'extern "C" void run{i}(float* in, float* out, long n) {{ run<Functor{i}>(in, out, n); }}\n'
    return compiled(text, tmp_path_factory)


@pytest.fixture(scope="module")
def operands():
    """gate, up and dy: normal values, every kink, tiny and huge values, infinities and NaN."""
    torch.manual_seed(0)
    sizes = torch.tensor([0, 0.5, 1, 2, 3, 6, 20, 90, 1e-40, 1e-20, 3e38, math.inf, math.nan])
    sizes = torch.cat([sizes, torch.logspace(-8, 8, 200), torch.logspace(8, 38, 20)])
    gate = torch.cat([sizes, -sizes, 3 * torch.randn(1000)]).repeat(2)
    up = torch.randn_like(gate)
    up[:8] = gate[:8]
    return torch.stack([gate, up, torch.randn_like(gate)], 1)


class Noise(TorchDispatchMode):
    """Moves the arguments and the result of each operator as fp32 could, and clips its range."""

    EXACT = ("detach", "clone", "abs", "neg", "relu", "clamp", "where", "maximum", "minimum", "ones", "zeros")

    def __init__(self, size):
        super().__init__()
        self.size = size

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, _types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point() and not func.is_view:
            if not func.__name__.startswith(self.EXACT):
                result.mul_(1 + self.size * (2 * torch.rand_like(result) - 1))
            result.copy_(result.where(result.abs() < 3e38, result.float()).hardshrink(2e-38))
        return result


def evaluate(function, operands):
    gate, up, dy = (column.clone().requires_grad_() for column in operands.unbind(1))
    value = function(gate, up)
    (value * dy).sum().backward()
    return torch.stack(
        [value.detach(), *(x.detach().zero_() if x.grad is None else x.grad for x in (gate, up))]
    )


@pytest.mark.parametrize("index", range(len(FORMULAS)), ids=lambda i: FORMULAS[i][:60])
def test_values_and_slopes_are_pytorchs(library, operands, index):
    function, got = function_of(FORMULAS[index]), torch.empty(len(operands), len(ACCURACIES) + 3)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (operands, got))
    getattr(library, f"run{index}")(*pointers, ctypes.c_long(len(operands)))
    truth, eager = evaluate(function, operands.double()), evaluate(function, operands).double()
    # Honest errors are those of PyTorch in fp32, of a slightly different gate, and of noise in every step.
    errors = [(eager - truth).abs()]
    for sign in (1, -1) * 4:
        moved = operands.double() * (1 + sign * 2**-22 * (operands != operands.mul(2).round() / 2))
        with Noise(2**-20):
            noisy = evaluate(function, moved) if index >= len(SINGLE) else truth
        errors += [(noisy - truth).abs(), (evaluate(function, moved) - truth).abs()]
    honest = torch.stack(errors).nan_to_num(math.inf, math.inf).amax(0)
    honest[~truth.isfinite()] = 0
    checks = [(name, 0, share) for name, share in ACCURACIES.items()]
    checks += [(name, row, 2**-20) for row, name in enumerate(("value", "dgate", "dup"))]
    for column, (name, row, share) in zip(got.double().T, checks, strict=True):
        # Even in fp64, 1 + erf cancels. PyTorch's slopes cancel in fp32.
        floor = 1e-14 + (2**-22 * operands[:, 2].abs() if row else 0)
        if name == "ForCodes" and re.search(
            "gelu|erf", FORMULAS[index]
        ):  # So does its GELU, which codes may.
            floor = 2**-21 * operands[:, 0].abs().fmin(torch.tensor(14)) + floor
        limit = (4 if share < 2**-19 else 16) * honest[row] + share * truth[row].abs() + floor
        is_right = ((column - truth[row]).abs() <= limit) | limit.isinf() & truth[row].isfinite()
        for other in (truth[row].float(), eager[row]):
            is_right |= (column == other) | (column.isnan() & other.isnan())
        # An infinite gate may give the limit where IEEE arithmetic gives NaN, and a NaN has no slope.
        is_right |= operands[:, 0].isinf() & truth[row].isnan() | truth[0].isnan() & (row > 0)
        wrong = torch.stack([*operands.T[:2], column, truth[row]], 1)[~is_right]
        assert not len(wrong), f"{name} of {FORMULAS[index]}: gate, up, got, truth = {wrong[:3].tolist()}"


def cumulative(x):
    y = x.exp()
    return y.cumsum(-1)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (cumulative, rf"test_formulas.py:{cumulative.__code__.co_firstlineno + 2}: aten.cumsum .*y.cumsum"),
        (lambda x: x / x.sum(), "aten.sum is not an elementwise"),
        (lambda x: x[..., :1] * x, "aten.slice"),
        (lambda x: x if x > 0 else -x, "value to Python"),
        (lambda x: F.dropout(x), "aten.bernoulli|aten.native_dropout"),
        (lambda x: x + torch.randn(()), "aten.randn"),
        (lambda x: x / x.shape[-1], "changes with its arguments' shape"),
        (lambda x: x * torch.tensor([1.0, 2.0]), "not an argument"),
        (torch.nn.PReLU(), "trained parameter"),
        (lambda x: x.double(), "float64"),
        (lambda x: x.long() * 3, "integers"),
        (lambda x: (x, x), "one tensor"),
        (lambda x: x.nothing(), "test_formulas.py:.*AttributeError"),
        (lambda x: [x := x.sin() for _ in range(5000)][-1], "too many"),
    ],
)
def test_what_is_not_elementwise_is_refused_with_its_cause(function, words):
    with pytest.raises(Untraceable, match=words):
        activation_source(function, False, {})


def test_parameters_are_constants_that_may_steer_python():
    assert "0.5F" in activation_source(with_a_branch, False, {})
    assert "0.1F" in activation_source(with_a_branch, False, {"steep": False})


def test_a_threshold_is_rounded_to_the_inputs_dtype_as_pytorch_does():
    assert "gate > 0.100097656F" in activation_source(lambda x: x * (x > 0.1), False, {}, torch.bfloat16)
    assert "gate > 0.1F" in activation_source(lambda x: x * (x.float() > 0.1), False, {}, torch.bfloat16)


def test_a_cast_to_int8_saturates_within_a_formula():
    assert "-128.0F), 127.0F)" in activation_source(lambda x: x.to(torch.int8).float(), False, {})


def test_a_threshold_of_a_computed_value_is_not_rounded():
    source = activation_source(lambda x: F.silu(x).clamp(max=1.3), False, {}, torch.bfloat16)
    assert "<= 1.3F" in source


def test_the_callers_modes_do_not_change_the_source():
    plain = activation_source(F.mish, False, {})
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert activation_source(F.mish, False, {}) == plain


def test_the_source_has_the_users_names_and_lines_as_mere_comments():
    def activation(x):
        # fmt: off
        größe = float = x.tanh() * len('#include "kernels/a.h"')
        soft = größe.sin() \
            + float
        # fmt: on
        return soft * x

    source = activation_source(activation, False, {})
    assert "// soft = gr??e.sin() ?\n" in source
    assert "const float soft_1 = " in source
    assert "a.h" not in source


def test_tracing_imports_no_compiler(monkeypatch):
    for name in ("sympy", "torch._dynamo", "torch.fx.experimental.symbolic_shapes"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "Gelu" in activation_source(lambda g, u: F.gelu(g).clamp(max=7) * u.float(), True, {})


# Functions that work row by row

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
            r"test_formulas.py:\d+: aten.\w+ reduces across rows, in `lambda x: x - x.mean",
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

QUICK = {"sizes": "8x512", "iters": 2, "warmup": 0, "budget": 0.01, "cache": "warm"}


def test_random_formulas_earn_standard(device):
    for seed in SEEDS if device == "cuda" else SEEDS[:1]:
        function = function_of(random_formula(seed))
        (row,) = gpubench.run(["fused"], op=function, device=device, mode="fwd_bwd", **QUICK)
        assert row["status"] == "ok", (random_formula(seed), row["message"])


def test_the_row_wise_examples_earn_standard(device):
    param, check = {"formula": "add_rms_norm", "fp8": True}, "quick"
    if device == "cuda":
        param, check = {"formula": list(EXAMPLES["FORMULAS"]), "fp8": [False, True]}, "full"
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

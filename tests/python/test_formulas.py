"""The generated functors of activations, against PyTorch in fp64."""

import ctypes
import math
import os
import random
import re
import sys

import pytest
from functors import QUICK, compiled

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import gpubench  # noqa: E402
from gpubench._formulas import Untraceable, activation_source  # noqa: E402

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


class AsksInBackward(torch.autograd.Function):
    forward = staticmethod(lambda _context, x: x.floor())
    backward = staticmethod(lambda _context, dy: dy * dy.is_cuda)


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
        (lambda x: x * (2 if x.shape[-1] > 1000 else 1), "changes with its arguments' shape"),
        (lambda x: x * x.is_contiguous(), "Tensor.is_contiguous may differ"),
        (AsksInBackward.apply, "Tensor.is_cuda may differ"),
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


def test_a_formula_may_assert_that_its_arguments_match():
    def checked(gate, up):
        assert gate.is_same_size(up)
        return gate * up * 0.5

    assert "0.5F" in activation_source(checked, True, {})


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


# The judge's verdicts. The host takes a second to compile each kernel, so it gets only a sample.


def test_random_formulas_earn_standard(device):
    for seed in SEEDS if device == "cuda" else SEEDS[:1]:
        function = function_of(random_formula(seed))
        (row,) = gpubench.run(["fused"], op=function, device=device, mode="fwd_bwd", **QUICK)
        assert row["status"] == "ok", (random_formula(seed), row["message"])

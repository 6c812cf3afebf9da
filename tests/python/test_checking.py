"""`assert_right`, and --tune on callables, in the tests' own process."""

from contextlib import nullcontext

import pytest

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

import gpubench  # noqa: E402

silu = torch.nn.functional.silu


@pytest.fixture
def x(torch_device):
    return torch.randn(8, 64).to(torch_device)


class WrongSlope(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return silu(x)

    @staticmethod
    def backward(context, dy):
        return dy * context.saved_tensors[0].sigmoid()


def test_assert_right_refuses_a_result_that_is_narrower_than_its_inputs_and_reference(x):
    with pytest.raises(AssertionError, match="float16, which is narrower"):
        gpubench.assert_right(lambda x: silu(x).half(), x, reference=silu)
    gpubench.assert_right(silu, x.half(), reference=lambda x: silu(x.float()))


def test_assert_right_judges_a_gradient_that_is_the_same_for_any_input(x):
    weight = torch.randn(64, 8).to(x.device)
    gpubench.assert_right(lambda x: x @ weight, x, reference=lambda x: x @ weight, backward=True)
    with pytest.raises(AssertionError, match="expected"):
        steeper = lambda x: (x + (x - x.detach()) / 50) @ weight  # noqa: E731
        gpubench.assert_right(steeper, x, reference=lambda x: x @ weight, backward=True)


def test_assert_right_works_in_inference_mode(x):
    with torch.inference_mode():
        gpubench.assert_right(silu, x.clone(), reference=silu)
        with pytest.raises(AssertionError, match="expected"):
            gpubench.assert_right(torch.relu, x.clone(), reference=silu)


def test_assert_right_passes_a_right_function_and_leaves_its_inputs(x):
    before, calls = x.clone(), []
    mine = lambda x, factor: calls.append(1) or x * x.sigmoid() * factor  # noqa: E731
    for backward in (False, True):
        gpubench.assert_right(mine, x, 2, reference=lambda x, factor: silu(x) * factor, backward=backward)
    assert torch.equal(x, before)
    assert not x.requires_grad
    assert len(calls) < 40  # Nothing was timed.
    gpubench.assert_right(WrongSlope.apply, x, reference=silu)
    gpubench.assert_right(lambda x: silu(x) * 1.001, x, reference=silu, rtol=0.01, atol=0)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: silu(x) * 1.001, {}, "expected"),
        (lambda x: silu(x.clamp(max=6)), {}, "right on the given inputs, but not"),
        (lambda x: silu(x, inplace=True), {}, "input"),
        (lambda x: silu(x)[0], {}, "it returned"),
        (lambda x: 1 / 0, {}, "ZeroDivisionError"),
        (WrongSlope.apply, {"backward": True}, "expected"),
        (lambda x: silu(x).detach(), {"backward": True}, "cannot differentiate"),
        (lambda x: x * 0, {"reference": lambda x: x * 0}, "does not depend on the inputs"),
    ],
)
def test_assert_right_raises_with_the_rows_message(x, function, options, message):
    with pytest.raises(AssertionError, match=message):
        gpubench.assert_right(function, x, **{"reference": silu} | options)


@pytest.mark.parametrize(
    ("function", "reference", "names"),
    [
        (lambda a, n, b: a + b, lambda gate, n, up: gate - up, r"\(gate = \S+, up = "),
        (lambda a, n, b: a + b, lambda gate, *rest: gate - rest[1], r"\(gate = \S+, b = "),
        (lambda *all: all[0] + all[2], lambda *all: all[0] - all[2], r"\(input0 = \S+, input2 = "),
    ],
)
def test_messages_call_the_inputs_by_the_parameters_names(x, function, reference, names):
    with pytest.raises(AssertionError, match=names):
        gpubench.assert_right(function, x, 2, x + 1, reference=reference)


@pytest.mark.parametrize(("frequency", "status"), [(0.1, "ok"), (0.03, "wrong")])
def test_assert_right_excuses_what_a_run_does_on_values_where_rounding_is_chaotic(frequency, status):
    x = torch.randn(4, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    reference = lambda x: (x.float() * frequency + 3).sin().to(x.dtype)  # noqa: E731
    function = lambda x: reference(x) * (1.5 if x.max() < -6 else 1)  # noqa: E731
    (row,) = gpubench.compare([function], x, reference=reference, iters=6, warmup=1, cache="warm")
    assert row["status"] == status
    with pytest.raises(AssertionError, match="large negative") if row["message"] else nullcontext():
        gpubench.assert_right(function, x, reference=reference)


def test_run_tunes_the_callables_that_take_the_name():
    providers = {"plain": lambda x: silu(x), "my own": lambda x, factor: silu(x) * factor}
    rows = gpubench.run(providers, op="silu", sizes="2x64", tune="factor=1,2", iters=6, warmup=1)
    assert [(row["provider"], row["tuned"]) for row in rows] == [
        ("plain", None),
        ("my own[factor=1]", {"settings": {"factor": 1}, "autotune": {}}),
        ("my own[factor=2]", None),
    ]

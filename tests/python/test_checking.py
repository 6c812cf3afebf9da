"""`assert_right`, and --tune on callables, in the tests' own process."""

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


def test_run_tunes_the_callables_that_take_the_name():
    providers = {"plain": lambda x: silu(x), "my own": lambda x, factor: silu(x) * factor}
    rows = gpubench.run(providers, op="silu", sizes="2x64", tune="factor=1,2", iters=6, warmup=1)
    assert [(row["provider"], row["tuned"]) for row in rows] == [
        ("plain", None),
        ("my own[factor=1]", {"settings": {"factor": 1}, "autotune": {}}),
        ("my own[factor=2]", None),
    ]

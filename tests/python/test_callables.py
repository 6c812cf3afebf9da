"""gpubench.compare and gpubench.do_bench, which take any callable."""

import re
import runpy
import threading
import time

import pytest

from program import ROOT

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

import gpubench  # noqa: E402

silu = torch.nn.functional.silu
QUICK = {"iters": 6, "warmup": 1}


@pytest.fixture
def x(torch_device):
    return torch.randn(8, 64).to(torch_device)


def statuses(rows):
    return [row["status"] for row in rows]


def bytes_of(row):
    return row["gbps"] * row["latency_us"] * 1e3


# compare


def test_without_a_reference_nothing_is_judged():
    x = torch.ones(8, 64)
    rows = gpubench.compare({"sin": torch.sin, "cos": torch.cos, "random": torch.rand_like}, [x], **QUICK)
    assert [(row["status"], row["grade"]) for row in rows] == [("ok", None)] * 3
    assert all(row["latency_us"] > 0 for row in rows)


def test_without_a_reference_a_function_may_return_nothing_or_change_its_input(x):
    def returns_nothing(x):
        x.sin()

    before = x.clone()
    assert statuses(gpubench.compare({"none": returns_nothing, "changes": torch.neg_}, [x], **QUICK)) == [
        "ok",
        "ok",
    ]
    assert torch.equal(x, before)


def test_closures_are_timed_warm_and_have_no_bandwidth(x):
    functions = {"sin": lambda: x.sin(), "cos": lambda: x.cos()}
    right, bad = gpubench.compare(functions, reference=lambda: x.double().sin(), **QUICK)
    assert (right["status"], bad["status"]) == ("ok", "wrong")
    assert (right["cache"], right["dtype"], right["gbps"], right["pct_of_limit"]) == ("warm", "", None, None)
    (counted,) = gpubench.compare({"sin": functions["sin"]}, bytes=4096, **QUICK)
    assert bytes_of(counted) == pytest.approx(4096, rel=1e-3)


def test_inputs_that_are_not_tensors_are_passed_as_they_are(x):
    marker = object()

    def scaled(factor, x, name, nothing, other):
        assert (type(factor), name, nothing, other) == (int, "text", None, marker)
        return x * factor

    rows = gpubench.compare({"scaled": scaled}, [2, x, "text", None, marker], reference=scaled, **QUICK)
    assert statuses(rows) == ["ok"]


def test_inputs_keep_their_strides_and_their_need_of_a_gradient():
    sliced = torch.randn(8, 64)[:, :10].requires_grad_()

    def gradient(x):
        assert (x.stride(), x.requires_grad) == ((64, 1), True)
        return torch.autograd.grad(x.square().sum(), x)[0]

    assert statuses(
        gpubench.compare({"gradient": gradient}, [sliced], reference=lambda x: 2 * x, **QUICK)
    ) == ["ok"]
    assert sliced.grad is None


def test_every_result_of_a_tuple_is_checked(x):
    functions = {"both": lambda x: (x + 1, x * 2), "first": lambda x: (x + 1, x * 3)}
    assert statuses(gpubench.compare(functions, [x], reference=functions["both"], **QUICK)) == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("function", "tolerances", "status"),
    [
        (lambda x: x * 1.01, {}, "wrong"),
        (lambda x: x * 1.01, {"rtol": 0.02, "atol": 0}, "ok"),
        (lambda x: x * 1.01, {"rtol": 0.005, "atol": 0}, "wrong"),
        (lambda x: x + 0.01, {"rtol": 0, "atol": 0.02}, "ok"),
        (lambda x: x + 0.01, {"rtol": 0, "atol": 0.005}, "wrong"),
    ],
)
def test_rtol_and_atol_are_the_users_own(x, function, tolerances, status):
    rows = gpubench.compare({"near": function}, [x], reference=torch.clone, **tolerances, **QUICK)
    assert statuses(rows) == [status]


def test_bytes_default_to_the_inputs_and_the_result(x):
    (row,) = gpubench.compare({"sum": lambda a, b: a + b}, [x, x + 1], **QUICK)
    assert (bytes_of(row), row["tflops"]) == (pytest.approx(3 * x.nbytes, rel=1e-3), 0)


def test_bytes_and_flops_may_be_given(x):
    (row,) = gpubench.compare({"sine": torch.sin}, [x], bytes=10_000, flops=5_000, **QUICK)
    assert bytes_of(row) == pytest.approx(10_000, rel=1e-3)
    assert row["tflops"] * row["latency_us"] * 1e6 == pytest.approx(5_000, rel=1e-3)


def test_compare_takes_the_commands_timing_options(x):
    (row,) = gpubench.compare({"sine": torch.sin}, [x], timer="events", cache="warm", budget=2, seed=3)
    assert (row["status"], row["cache"], row["timer"]) == ("ok", "warm", "events" if x.is_cuda else "clock")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"no_such_option": 1}, TypeError),
        ({"functions": {}}, ValueError),
        ({"rtol": 0.1}, ValueError),
        ({"atol": 0.1}, ValueError),
        ({"cache": "tepid"}, ValueError),
        ({"iters": -1}, ValueError),
        ({"inputs": [1.0], "functions": {"abs": abs}, "cache": "cold"}, ValueError),
    ],
)
def test_compare_raises_for_bad_options(options, error):
    with pytest.raises(error):
        gpubench.compare(**{"functions": {"sine": torch.sin}, "inputs": [torch.ones(4)]} | options)


@pytest.mark.serial
def test_compare_finds_more_work_slower(torch_device):
    functions = {"once": torch.sin, "often": lambda x: [x.sin() for _ in range(8)][-1]}
    _, often = gpubench.compare(functions, [torch.randn(64, 512, device=torch_device)], budget=20)
    assert often["verdict"] == "slower"


@pytest.mark.parametrize("mode", ["bwd", "fwd_bwd"])
def test_compare_checks_and_times_a_backward_pass(torch_device, mode):
    x, scale = torch.randn(2, 8, 64, device=torch_device)
    functions = {
        "right": lambda x, scale: x.sin() * scale,
        "no gradient through the sine": lambda x, scale: (x.sin().detach() + 0 * x) * scale,
    }
    rows = gpubench.compare(
        functions, [x, scale], reference=lambda x, scale: x.double().sin() * scale, mode=mode, iters=6
    )
    assert [(row["mode"], row["status"]) for row in rows] == [(mode, "ok"), (mode, "wrong")], rows

    seen = set()

    def watched(x, scale):
        y = x * scale
        y.register_hook(lambda dy: seen.add((x.requires_grad, scale.requires_grad)))
        return y

    (row,) = gpubench.compare([watched], [x.clone().requires_grad_(), scale], mode=mode, iters=6)
    assert (row["status"], seen) == ("ok", {(True, False)}), row
    tensors = 4 if mode == "bwd" else 5  # x, scale, dy and dx, and then y
    assert row["gbps"] * row["latency_us"] * 1e3 == pytest.approx(tensors * x.nbytes, rel=1e-3)


def test_the_example_finds_both_its_functions_right(capsys, monkeypatch, device):
    if device == "host":
        # The example takes a GPU if there is one.
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    runpy.run_path(str(ROOT / "examples/rms_norm_compare.py"), run_name="__main__")
    assert re.findall(r"^(by hand|built in) ok\b", capsys.readouterr().out, re.M) == ["by hand", "built in"]


# do_bench


def test_do_bench_counts_milliseconds():
    assert 2 <= gpubench.do_bench(lambda x: time.sleep(0.002), torch.ones(4), **QUICK) < 200


@pytest.mark.parametrize(
    ("options", "milliseconds"),
    [
        ({}, 2),
        ({"return_mode": "mean"}, 4),
        ({"return_mode": "min"}, 1),
        ({"return_mode": "max"}, 9),
        ({"return_mode": "all"}, [9, 1, 2]),
        ({"quantiles": [0.75, 0.25]}, [5.5, 1.5]),
    ],
    ids=str,
)
def test_do_bench_sums_up_its_samples_in_milliseconds(monkeypatch, options, milliseconds):
    row = {"status": "ok", "samples_us": [9000, 1000, 2000]}
    monkeypatch.setattr("gpubench._run.callables.compare", lambda *arguments, **options: [row])
    found = gpubench.do_bench(lambda: None, **options)
    assert found == milliseconds
    assert {type(value) for value in (found if isinstance(milliseconds, list) else [found])} == {float}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [({"no_such_option": 1}, TypeError, "no_such_option"), ({"cache": "cold"}, ValueError, "inputs")],
)
def test_do_bench_raises_for_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        gpubench.do_bench(lambda: torch.ones(4), **options)


def test_do_bench_times_whatever_tritons_does(torch_device):
    x = torch.randn(256, 256, device=torch_device, requires_grad=True)
    y = silu(x) @ x
    dy, sparse = torch.randn_like(y), x.detach().to_sparse()
    closures = {
        "dropout": lambda: torch.nn.functional.dropout(x),
        "backward": lambda: y.backward(dy, retain_graph=True),
        "gradient": lambda: torch.autograd.grad(y, x, dy, retain_graph=True),
        "waits": lambda: x.sum().item(),
        "thread": lambda: (threading.Timer(0.01, lambda: None).start(), x + 1),
        "sparse": lambda: sparse * 2,
        "objects": lambda: {"name": "text", "value": [x + 1, None, object()]},
    }
    for name, closure in closures.items():
        assert gpubench.do_bench(fn=closure, iters=6, warmup=0.5, grad_to_none=[x]) > 1e-4, name
    assert gpubench.do_bench(torch.nn.functional.dropout, x, iters=6) > 1e-4
    with torch.inference_mode():
        assert gpubench.do_bench(torch.add, x + 1, 1, iters=6) > 1e-4
    assert len(gpubench.do_bench(lambda: x + 1, 1, 2, None, [0.5, 0.2, 0.8])) == 3


def test_do_bench_takes_the_options_of_tritons():
    x = torch.ones(4, requires_grad=True)
    gpubench.do_bench(lambda: x.sum().backward(), warmup=25, rep=5, grad_to_none=[x])
    assert x.grad.tolist() == [1] * 4


@pytest.mark.gpu
def test_work_that_no_graph_can_hold_is_timed_in_full():
    x = torch.randn(1 << 26, device="cuda", requires_grad=True)
    y, dy = x.sin(), torch.ones_like(x)
    least_ms = 2 * x.nbytes / 20e9  # No memory is that fast, but work that escaped the timer would be.

    def on_the_default_stream(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            return x.detach().sin()

    with torch.cuda.stream(torch.cuda.Stream()):
        assert gpubench.do_bench(lambda: x.detach().sin(), iters=6) > least_ms
    assert gpubench.do_bench(lambda: y.backward(dy, retain_graph=True), iters=6) > least_ms
    assert gpubench.do_bench(on_the_default_stream, x, iters=6) > least_ms
    functions = {
        "sine": torch.sin,
        "dropout": torch.nn.functional.dropout,
        "waits": lambda x: x * x[0].item(),
    }
    rows = gpubench.compare(functions, [dy], iters=6)
    assert [(row["status"], row["timer"]) for row in rows] == [("ok", "events")] * 3, rows
    rows = gpubench.compare(functions, [dy], iters=6, timer="graph")
    assert [row["status"] for row in rows] == ["ok", "error", "error"], rows
    assert 'timer="events"' in rows[1]["message"]
    (row,) = gpubench.compare([lambda: y.backward(dy, retain_graph=True)], iters=6)
    assert (row["status"], row["timer"]) == ("ok", "events"), row
    assert row["latency_us"] > 1e3 * least_ms

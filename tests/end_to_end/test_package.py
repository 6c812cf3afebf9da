"""The Python package, in the process that runs the tests."""

import os
import re
import runpy
import signal
import statistics
import threading
import time
from pathlib import Path

import pytest

from program import ROOT

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

import gpubench  # noqa: E402
from gpubench import attention, kernels  # noqa: E402

silu = torch.nn.functional.silu


def test_a_sweep_takes_callables_and_gives_rows_for_pandas(torch_device):
    pandas = pytest.importorskip("pandas", reason="it needs pandas in GPUBENCH_TEST_PYTHON")
    providers = {
        "ours": "fused",
        "eager": lambda gate, up: silu(gate) * up,
        "bad": lambda gate, up: gate * up,
        "call": lambda x, out: kernels.forward("swiglu", x, out=out),
    }
    rows = gpubench.run(
        providers, op="silu_and_mul", sizes=["4x96"], row_pad=3, device=torch_device, budget=2
    )
    frame = pandas.DataFrame(rows).set_index("provider")
    assert list(frame.status) == ["ok", "ok", "wrong", "ok"]
    assert list(frame.latency_us.isna()) == [False, False, True, False]
    ours, eager = frame.samples_us["ours"], frame.samples_us["eager"]
    assert frame.latency_us["eager"] == pytest.approx(statistics.median(eager), rel=1e-3)
    of_rounds = [one / other for one, other in zip(ours, eager, strict=True)]
    assert frame.speedup["eager"] == pytest.approx(statistics.median(of_rounds), rel=1e-3)


def test_a_mistyped_op_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'silu'"):
        gpubench.run(op="silo")


@pytest.mark.serial
def test_any_callables_are_checked_and_compared(torch_device):
    x = torch.randn(64, 512, device=torch_device)
    functions = {"once": torch.sin, "often": lambda x: [x.sin() for _ in range(8)][-1], "bad": torch.cos}
    once, often, bad = gpubench.compare(
        functions, [x], reference=lambda x: x.double().sin(), flops=x.numel(), budget=20
    )
    assert (once["cache"], often["verdict"], bad["status"], bad["speedup"]) == (
        "cold",
        "slower",
        "wrong",
        None,
    )
    assert once["gbps"] * once["latency_us"] * 1e3 == pytest.approx(2 * x.nbytes, rel=5e-4)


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
def test_do_bench_sums_up_its_samples_in_milliseconds(
    monkeypatch: pytest.MonkeyPatch, options: dict[str, object], milliseconds: float | list[float]
) -> None:
    row = {"status": "ok", "samples_us": [9000, 1000, 2000]}
    monkeypatch.setattr("gpubench._callables.compare", lambda *arguments, **options: [row])
    assert gpubench.do_bench(lambda: None, **options) == milliseconds


def test_a_cold_cache_needs_inputs():
    with pytest.raises(ValueError, match="inputs"):
        gpubench.do_bench(lambda: torch.ones(4), cache="cold")


def test_the_example_finds_both_its_functions_right(capsys, monkeypatch, device):
    if device == "host":
        # The example takes a GPU if there is one.
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    runpy.run_path(str(ROOT / "examples/rms_norm_compare.py"), run_name="__main__")
    assert re.findall(r"^(by hand|built in) ok\b", capsys.readouterr().out, re.M) == ["by hand", "built in"]


def test_kernels_match_torch_on_strided_batches(torch_device):
    x = torch.randn(2, 3, 50, device=torch_device)[..., 1:43].requires_grad_()
    expected = torch.nn.functional.gelu(x[..., :21]) * x[..., 21:]
    torch.testing.assert_close(kernels.forward("gelu_and_mul", x), expected)
    torch.testing.assert_close(
        kernels.backward("gelu_and_mul", expected, x), torch.autograd.grad(expected, x, expected)
    )
    codes, scales = kernels.silu_and_mul_fp8(x.half(), group=None)
    torch.testing.assert_close(codes.float() * scales, silu(x[..., :21]) * x[..., 21:], rtol=0.07, atol=0.01)
    assert kernels.clamp_position(torch.tensor([0, 5], device=torch_device)).tolist() == [0, 4]
    assert kernels.forward("silu_and_mul", x[:0]).shape == (0, 3, 21)


BAD_CALLS = {
    "dy is None": lambda x: kernels.backward("silu", None, x),
    "does not take up": lambda x: kernels.forward("silu", x, x),
    "out is": lambda x: kernels.forward("silu", x.requires_grad_(), out=x.new_empty(2, 4, 6)),
    "even last dimension": lambda x: kernels.forward("silu_and_mul", x[:, :5]),
    "no parameter limit": lambda x: kernels.forward("silu", x, limit=1),
    "does not take": lambda x: kernels.forward("silu", x.int()),
    "expected": lambda x: kernels.forward("silu", x, out=x[:2]),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_kernels_name_bad_arguments(torch_device, message):
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](torch.randn(4, 6, device=torch_device))


def test_attention_is_a_provider_in_both_directions(device):
    def forward(q, k, v, offsets, position, time, timestamps, max_length, alpha):
        tables = {"position": position, "time": time, "timestamps": timestamps}
        return attention.forward(q, k, v, offsets, max_length=max_length, alpha=alpha, **tables)

    case = {"op": "ragged_attention", "sizes": "2x2x20x50", "device": device, "iters": 6}
    rows = gpubench.run({"call": forward}, param="bias=all", **case)
    rows += gpubench.run({"call": attention.backward}, mode="bwd", **case)
    assert [row["status"] for row in rows] == ["ok", "ok"], rows


def test_attention_takes_the_scale_of_its_scores(device):
    def usual_scale(q, k, v, offsets, max_length):
        return attention.forward(q, k, v, offsets, max_length=max_length)

    case = {"op": "ragged_attention", "sizes": "2x2x20x50", "device": device, "iters": 6}
    providers = {"fused": "fused", "naive": "naive", "torch": "torch"}
    rows = gpubench.run(providers, param={"alpha": [0.0078125, 0.25], "bias": "all"}, mode="fwd_bwd", **case)
    assert [row["status"] for row in rows] == ["ok"] * 6, rows
    rows = gpubench.run({"given": attention.forward, "usual": usual_scale}, param="alpha=0.25", **case)
    assert [row["status"] for row in rows] == ["ok", "wrong"], rows


def test_attention_names_the_head_sizes_that_it_takes(torch_device):
    q = torch.zeros(3, 1, 32, device=torch_device).half()
    with pytest.raises(ValueError, match="64 or 128"):
        attention.forward(q, q, q, torch.tensor([0, 3], device=torch_device), max_length=3)


def test_inductor_is_tuned_behind_a_delay_and_left_as_it_was(monkeypatch):
    from torch._inductor.runtime import triton_heuristics as tuner

    from gpubench.adapters._autotuning import steady_inductor

    events = []
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: events.append("delay"))
    monkeypatch.setattr(type(tuner.benchmarker), "benchmark_gpu", lambda self, launch, **options: launch())
    with steady_inductor():
        tuner.benchmarker.benchmark(fn=lambda: events.append("launch"), device="cuda")
    tuner.benchmarker.benchmark(fn=lambda: events.append("launch"), device="cuda")
    assert events == ["delay", "launch", "launch"]


SLOW_SWEEP = {"op": "silu", "sizes": range(1, 3000), "tokens": 16, "device": "host"}
LONG_CALLS = {
    "native": lambda: gpubench.run(["fused"], **SLOW_SWEEP),
    "python": lambda: gpubench.run([lambda x: silu(x)], **SLOW_SWEEP),
    "compare": lambda: gpubench.compare({"sin": torch.sin}, [torch.ones(8)], iters=10**9),
    "do_bench": lambda: gpubench.do_bench(lambda: time.sleep(0.01), iters=10**9),
}


@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_raises_keyboard_interrupt_promptly(call):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    started = time.process_time()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            LONG_CALLS[call]()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert time.process_time() - started < 3


def test_labels_ranges_and_paths_are_data(tmp_path, monkeypatch):
    options = {"op": "relu2", "dtype": "fp32", "tokens": 1, "device": "host", "iters": 1}
    labels = ["BLOCK=128", "ours/v2", "a, b[0]", 256]
    rows = gpubench.run(dict.fromkeys(labels, "fused"), sizes=range(64, 67), baseline=256, **options)
    assert [row["provider"] for row in rows] == list(map(str, labels)) * 3
    assert rows[3]["speedup"] == 1

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUBENCH_CACHE", str(tmp_path))
    path = Path("BLOCK=128.cpp")
    path.write_text((ROOT / "examples/relu2.cpp").read_text())
    (row,) = gpubench.run(path, sizes=8, **options)
    assert (row["provider"], row["status"]) == ("BLOCK=128.cpp", "ok")


def test_do_bench_takes_the_options_of_tritons():
    x = torch.ones(4, requires_grad=True)
    gpubench.do_bench(lambda: x.sum().backward(), warmup=25, rep=5, grad_to_none=[x])
    assert x.grad.tolist() == [1] * 4

"""The Python package, run in the tests' own process. What a release has documented must go on working."""

import inspect
import os
import re
import signal
import statistics
import sys
import threading
import time
from pathlib import Path

import pytest

from program import ROOT

torch = pytest.importorskip("torch", reason="it needs PyTorch in GPUBENCH_TEST_PYTHON")

import gpubench  # noqa: E402
from gpubench import attention, kernels  # noqa: E402

silu = torch.nn.functional.silu
QUICK = {"iters": 6, "warmup": 1}
SWEEP = {"op": "silu_and_mul", "sizes": "2x64", **QUICK}
ROW_TYPES = {
    **dict.fromkeys(["id", "op", "mode", "dtype", "provider", "status", "message", "warnings"], str),
    **dict.fromkeys(["device", "timer", "cache", "verdict", "grade"], str),
    **dict.fromkeys(["latency_us", "ci_low_us", "ci_high_us", "gbps", "tflops", "pct_of_limit"], float),
    **dict.fromkeys(["speedup", "speedup_ci_low", "speedup_ci_high", "max_ulp", "max_abs"], float),
    "shape": tuple,
    "samples_us": list,
}
TIMES = ["latency_us", "ci_low_us", "ci_high_us", "gbps", "tflops", "pct_of_limit", "speedup", "verdict"]


@pytest.fixture
def x(torch_device):
    return torch.randn(8, 64).to(torch_device)


def statuses(rows):
    return [row["status"] for row in rows]


SIGNATURES = {}


def signature_of(function):
    return lambda stub: SIGNATURES.update({function: inspect.signature(stub)})


@signature_of(gpubench.run)
def _(providers=None, **options): ...
@signature_of(gpubench.compare)
def _(functions, inputs=(), *, reference=None, rtol=None, atol=None, bytes=None, flops=0, **options): ...
@signature_of(gpubench.do_bench)
def _(function, *inputs, quantiles=None, **options): ...
@signature_of(kernels.forward)
def _(op, x, up=None, *, out=None, dependent=False, **params): ...
@signature_of(kernels.backward)
def _(op, dy, x, up=None, *, dependent=False, **params): ...
@signature_of(kernels.silu_and_mul_fp8)
def _(x, up=None, *, scale=None, group=128, dependent=False): ...
@signature_of(kernels.clamp_position)
def _(x, *, dependent=False): ...
@signature_of(attention.forward)
def _(q, k, v, offsets, *, max_length, position=None, time=None, timestamps=None): ...
@signature_of(attention.backward)
def _(q, k, v, offsets, *, dy, max_length, position=None, time=None, timestamps=None): ...


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__qualname__)
def test_a_signature_only_gains_optional_parameters(function):
    new = dict(inspect.signature(function).parameters)
    places = list(new)
    for place, old in enumerate(SIGNATURES[function].parameters.values()):
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            assert old.kind in [parameter.kind for parameter in new.values()]
            continue
        kept = new.pop(old.name)
        assert kept.kind in (old.kind, old.POSITIONAL_OR_KEYWORD)
        assert old.kind == old.KEYWORD_ONLY or places[place] == old.name
        # None may come to stand for a default, which the tests of behaviour then hold.
        assert old.default is old.empty or kept.default in (old.default, None)
    for added in new.values():
        assert added.default is not added.empty or added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD)


def test_importing_the_package_does_not_import_torch(cli):
    code = "import sys, gpubench; gpubench.run(op='silu', sizes='1x8', device='host')"
    code += "; print('torch' in sys.modules)"
    assert cli.run_script(sys.executable, "-c", code) == "False\n"


# Rows and run


def test_a_row_keeps_its_keys_and_their_types(device):
    right, absent = gpubench.run(["fused", "fused_then_quantize"], device=device, **SWEEP)
    assert set(ROW_TYPES) <= set(gpubench.Row.__annotations__) == set(right) == set(absent)
    assert {key: type(right[key]) for key in ROW_TYPES} == ROW_TYPES
    assert [right[key] for key in ("id", "op", "mode", "dtype", "shape", "status", "message", "cache")] == [
        "silu_and_mul/fwd/bf16/2x64/fused", "silu_and_mul", "fwd", "bf16", (2, 64), "ok", "", "cold"
    ]  # fmt: skip
    assert (absent["status"], absent["samples_us"], absent["grade"]) == ("unsupported", [], None)
    assert [absent[key] for key in TIMES] == [None] * len(TIMES)


def test_compare_checks_against_a_reference_and_keeps_the_order(x):
    functions = {"first": torch.sin, "bad": torch.cos, "by hand": lambda x: x.double().sin().float()}
    first, bad, last = rows = gpubench.compare(functions, [x], reference=lambda x: x.double().sin(), **QUICK)
    assert [row["provider"] for row in rows] == list(functions)
    assert statuses(rows) == ["ok", "wrong", "ok"]
    assert all(set(ROW_TYPES) <= set(row) for row in rows)
    assert (first["speedup"], first["cache"]) == (1, "cold")
    assert [first[key] for key in ("id", "op", "mode", "dtype", "shape")] == [
        "custom/first", "custom", "fwd", "float32", ()
    ]  # fmt: skip
    assert min(first["samples_us"]) <= first["latency_us"] <= max(first["samples_us"])
    assert last["speedup"] > 0
    assert bad["message"]
    assert [bad[key] for key in TIMES] == [None] * len(TIMES)


def swiglu(gate, up):
    return silu(gate) * up


@pytest.mark.parametrize(
    ("providers", "labels"),
    [
        (None, ["fused", "naive"]),
        ("naive", ["naive"]),
        (swiglu, ["swiglu"]),
        (["a=fused", swiglu], ["a", "swiglu"]),
        ({"a": "torch", "b": swiglu}, ["a", "b"]),
    ],
)
def test_run_takes_providers_in_every_form(providers, labels):
    rows = gpubench.run(providers, device="host", **SWEEP)
    assert [(row["provider"], row["status"]) for row in rows] == [(label, "ok") for label in labels]


def test_the_options_of_run_are_the_flags():
    options = {"sizes": [8, "2x4"], "tokens": 3, "dtype": "fp16", "row_pad": 1, "param": {"threshold": 0.5}}
    rows = gpubench.run("fused", op="fatrelu_and_mul", device="cpu", seed=None, **options, **QUICK)
    assert [row["id"] for row in rows] == [
        f"fatrelu_and_mul/fwd/fp16/{shape}/pad=1/threshold=0.5/fused" for shape in ("3x8", "2x4")
    ]


def test_a_provider_that_raises_costs_its_own_row():
    rows = gpubench.run({"raises": lambda gate, up: 1 / 0, "ours": "fused"}, device="host", **SWEEP)
    assert statuses(rows) == ["error", "ok"]
    assert "ZeroDivisionError" in rows[0]["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "op"),
        ({"op": "silo"}, "did you mean 'silu'"),
        ({"op": "silu", "sizez": 8}, "sizez"),
        ({"op": "silu", "sizes": 0}, "sizes"),
    ],
)
def test_run_raises_value_error_for_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        gpubench.run(device="host", **options)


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


def test_options_may_be_spelt_as_python_would():
    numpy = pytest.importorskip("numpy", reason="it needs NumPy in GPUBENCH_TEST_PYTHON")

    def ids(**options):
        options = {"op": "silu", "dtype": "fp16", "device": torch.device("cpu"), "iters": 1e0} | options
        return [row["id"] for row in gpubench.run("fused", **options)]

    shape = torch.empty(4, 64).shape
    for options in (
        *({"sizes": sizes} for sizes in ([(4, 64)], shape, [shape], {(4, 64)}, numpy.array([[4, 64]]))),
        {"sizes": torch.tensor(64), "tokens": numpy.int64(4), "dtype": numpy.float16},
        {
            "sizes": (64.0,),
            "tokens": iter([4]),
            "dtype": [torch.half],
            "spacer": numpy.False_,
            "shard": (1, 1),
        },
    ):
        assert ids(**options) == ["silu/fwd/fp16/4x64/fused"], options
    rows = gpubench.compare([torch.sin, torch.cos], torch.ones(2, 8), baseline=torch.cos, iters=6)
    assert [(row["provider"], row["status"]) for row in rows] == [("sin", "ok"), ("cos", "ok")]
    assert rows[1]["speedup"] == 1


def test_an_error_shows_only_the_users_lines(tmp_path):
    texts = {
        "syntax": "def f(x:\n",
        "imports": "import importlib\nimportlib.import_module('syntax')\n",
        "module": "import torch\nclass f(torch.nn.Module):\n    def forward(self, x): return 1 / 0\n",
        "chained": "def f(x):\n    try: 1 / 0\n    except Exception as e: raise KeyError from e\n",
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.py").write_text(text)
    providers = [f"{tmp_path}/{name}.py:f" for name in texts]
    *rows, missing = gpubench.run(
        [*providers, f"{tmp_path}/module.py:g"], op="silu", sizes="1x8", device="host"
    )
    assert missing["message"] == f"{tmp_path}/module.py defines no `g`"
    for row in rows:
        files = re.findall(r'File "(.*)", line', row["message"])
        assert {Path(file).parent for file in files} == {tmp_path}, row["message"]


def test_inductor_is_tuned_behind_a_delay_and_left_as_it_was(monkeypatch):
    from torch._inductor.runtime import triton_heuristics as tuner

    from gpubench._providers.pytorch import steady_inductor

    events = []
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: events.append("delay"))
    monkeypatch.setattr(type(tuner.benchmarker), "benchmark_gpu", lambda self, launch, **options: launch())
    with steady_inductor():
        tuner.benchmarker.benchmark(fn=lambda: events.append("launch"), device="cuda")
    tuner.benchmarker.benchmark(fn=lambda: events.append("launch"), device="cuda")
    assert events == ["delay", "launch", "launch"]


# Ctrl-C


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


def test_ctrl_c_lets_ninja_end_its_compilers(tmp_path, monkeypatch):
    ninja = tmp_path / "ninja"
    ninja.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exit\n'
        f"trap 'touch {tmp_path}/ended; kill $!; exit' TERM\nsleep 60 &\nsleep 0.2\nkill -INT $PPID\nwait\n"
    )
    ninja.chmod(0o755)
    (tmp_path / "k.cpp").write_text("#include <ATen/ATen.h>\nat::Tensor f(at::Tensor x) { return x; }\n")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("GPUBENCH_CACHE", str(tmp_path))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with pytest.raises(KeyboardInterrupt):
            gpubench.run(tmp_path / "k.cpp", op="silu", sizes="1x8", device="host")
    finally:
        signal.signal(signal.SIGINT, before)
    deadline = time.monotonic() + 30
    while not (tmp_path / "ended").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)

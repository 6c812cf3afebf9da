"""Compiling ahead on several cores, what the caches keep of an error, and the variants of --tune."""

import json
import time

import pytest

from program import ROOT

RELU2 = ("--op", "relu2", "--dtype", "fp32", "--sizes", "1x64", "--budget", "2")
SQUARE = """
void square(const float* x, float* y, int n) {
  for (int i = 0; i < n; ++i) y[i] = x[i] > 0 ? x[i] * x[i] * FACTOR : 0;
}
"""
# It notes each compilation, and the first waits until a second has begun.
PAIRED = """#!/bin/bash
[[ $* == *-MF* ]] || exec g++ "$@"
echo "$*" >> "$CALLS"
for _ in {1..200}; do (($(wc -l < "$CALLS") > 1)) && exec g++ "$@"; sleep 0.05; done
echo "it ran alone"; exit 1
"""
TUNABLE = """
def plain(x):  # power, (
    return x.relu().square()

def run(
    x: "a) \\" (",
    power: int,  # (its exponent
    shape=(1, 2),
    exact=False,
    name="",
):
    return x.relu() ** power if exact is True and name == "a b" else x

def quoted(x, a=')', b="#", c='''it's ]''', d='\\\\', power=2, e=', int'): ...
def any_keywords(x, **settings): ...
made = run
"""
SOLUTION = """
import os, signal, time, torch
from torch.utils.cpp_extension import load_inline
{top}
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        load_inline("mine", "int f() {{ return {name}; }}", no_implicit_headers=True)
"""
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return x * {factor}
def get_inputs(): return [torch.randn(4, 8)]
"""


def pair_compilers(cli):
    """Gives a function that lists the compiler's calls so far."""
    script = cli.folder.parent / "c++"
    script.write_text(PAIRED)
    script.chmod(0o755)
    calls = cli.folder / "calls"
    cli.environment |= {"CXX": str(script), "CALLS": str(calls), "MAX_JOBS": "2"}
    return lambda: calls.read_text().splitlines()


def test_variants_compile_side_by_side_and_only_once(cli):
    calls = pair_compilers(cli)
    tuning = ("--providers", cli.write("square.cpp", SQUARE), "--tune", "FACTOR=1,2,undeclared")
    results = cli.results(*RELU2, *tuning)
    assert [row.get("failure") for row in results["results"]] == [None, "values", "compile"]
    assert "undeclared" in results["results"][2]["message"]
    assert len(calls()) == 5  # Those that compile have an adapter each.
    (winner,) = results["tuned"]
    assert (winner["provider"], winner["settings"], winner["shape"]) == ("square.cpp", {"FACTOR": 1}, [1, 64])
    assert winner["id"] == results["results"][0]["id"]


def test_an_error_is_not_kept_once_its_cause_has_gone(cli):
    text = '#include "factor.h"\n' + (ROOT / "examples/relu2.cpp").read_text()
    arguments = (*RELU2, "--providers", cli.write("mine.cpp", text))
    assert "factor.h" in cli.rows(*arguments, status=1)["mine.cpp"]["message"]
    cli.write("factor.h", "int factor = undeclared;\n")
    assert "undeclared" in cli.rows(*arguments, status=1)["mine.cpp"]["message"]
    cli.write("factor.h", "")
    cli.assert_all_right(*arguments)


def test_solutions_to_different_problems_build_side_by_side_and_a_stall_does_not_hold_them(cli, with_torch):
    calls = pair_compilers(cli)
    stall = (
        "time.sleep(600 * (os.readlink('/proc/self/fd/1') == '/dev/null'))"  # only while it is built ahead
    )
    stall = "signal.signal(signal.SIGALRM, signal.SIG_IGN); " + stall
    for factor, top in enumerate(("", "", stall + "; raise ValueError('late')"), 1):
        cli.write(f"problems/{factor}_times.py", PROBLEM.format(factor=factor))
        cli.write(f"solutions/{factor}_times.py", SOLUTION.format(top=top, name=f"undeclared_{factor}"))
    start = time.monotonic()
    rows = cli.results("--op", "problems", "--providers", "solutions", *with_torch, status=1)["results"]
    assert time.monotonic() - start < 300
    for row, cause in zip(rows, ("undeclared_1", "undeclared_2", "late"), strict=True):
        assert cause in row["message"]
    assert len(calls()) == 2
    assert not list(cli.folder.glob("cache/*/error"))


@pytest.mark.parametrize(
    ("providers", "labels"),
    [
        ("k.py:run,k.py:plain,k.py:made", ["k.py:run[power=2]", "k.py:plain", "k.py:made"]),
        ("k.py:made,fused", ["k.py:made[power=2]", "fused"]),
        ("k.py:quoted,k.py:plain", ["k.py:quoted[power=2]", "k.py:plain"]),
        ("k.py:any_keywords", ["k.py:any_keywords[power=2]"]),
        ("k.cpp,torch:relu", ["k.cpp[power=2]", "torch:relu"]),
    ],
)
def test_a_function_is_tuned_by_the_names_that_it_takes(cli, providers, labels):
    cli.write("k.py", TUNABLE)
    cli.write("k.cpp", SQUARE)
    (case,) = cli.results(*RELU2, "--providers", providers, "--tune", "power=2", "--dry-run")["cases"]
    assert case["providers"] == labels


def test_a_name_that_no_provider_takes_is_refused(cli):
    providers = ("--providers", cli.write("k.py", TUNABLE) + ":run")
    assert "`int`" in cli.refusal(*RELU2, *providers, "--tune", "power=2", "--tune", "int=1")


def test_a_functions_variants_get_typed_keywords_and_each_case_has_a_winner(cli, with_torch):
    providers = ("--providers", f"k={cli.write('k.py', TUNABLE)}:run", "--sizes", "1x64,2x64", *with_torch)
    tuning = ("--tune", "power=2,2.5", "--tune", "exact=true,false", "--tune", "name=a b")
    results = cli.results(*RELU2[:4], "--budget", 2, *providers, *tuning)
    assert [row["status"] for row in results["results"]] == ["ok", "wrong", "wrong", "wrong"] * 2
    settings = json.dumps({"power": 2, "exact": True, "name": "a b"})
    assert [(item["shape"], json.dumps(item["settings"])) for item in results["tuned"]] == [
        ([rows, 64], settings) for rows in (1, 2)
    ]


@pytest.mark.gpu
def test_triton_is_compiled_ahead_and_its_autotuners_choice_is_recorded(cli, with_torch):
    configs = "[triton.Config({}, num_warps=warps) for warps in (2, 4)]"
    text = (ROOT / "examples/rms_norm_triton.py").read_text().replace(", num_warps=8", "")
    text = text.replace("@triton.jit", f"@triton.autotune({configs}, key=['d'])\n@triton.jit")
    # The worker, whose output is not discarded, must find both settings in the cache.
    text += """
import os
def only_cached(*, cache_hit, **_):
    assert cache_hit or os.readlink("/proc/self/fd/1") == "/dev/null"
triton.knobs.compilation.listener = only_cached
"""
    cli.environment |= {"TRITON_CACHE_DIR": str(cli.folder / "triton"), "MAX_JOBS": "2"}
    op = ("--op", cli.write("rms_norm.py", cli.run("new", "op")), "--sizes", "8x512", *with_torch)
    results = cli.results(*op, "--providers", cli.write("k.py", text) + ":rms_norm")
    assert int(results["results"][0]["details"]["registers"]) > 0
    assert results["tuned"][0]["autotune"]["_kernel"]["num_warps"] in (2, 4)

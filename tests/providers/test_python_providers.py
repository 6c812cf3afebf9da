"""Each run starts PyTorch, which takes seconds, so a test covers as many cases in one run as it can."""

import itertools
import json
import re
import sys
from pathlib import Path

import pytest

from program import ROOT, TINY

FAULTY = Path(__file__).with_name("faulty.py")
FAULTS = {
    "right": ("ok", ""),
    "fills_out": ("ok", ""),
    "zeros": ("wrong", "expected"),
    "changes_input": ("wrong", "of its input"),
    "remembers": ("wrong", "new contents"),
    "tenth_call": ("wrong", "timed launches"),
    "wrong_dtype": ("error", "torch.float32"),
    "raises": ("error", 'raise KeyError("a planted exception")'),
    "aborts": ("error", "Aborted"),
}
GPU_FAULTS = FAULTS | {"other_stream": ("wrong", ""), "synchronises": ("error", "--timer events")}
ATTENTION = {"op": "ragged_attention", "sizes": "3x2x40x100"}
SILU_AND_MUL = {"op": "silu_and_mul", "sizes": "2x64"}
BRIEFLY = ("--iters", 6, "--warmup", 0)


def spec(cli, *sweeps):
    return ("--config", cli.write("spec.json", json.dumps({"sweeps": sweeps})))


@pytest.mark.parametrize(
    ("device", "shard"),
    [("host", "1/1"), *(pytest.param("cuda", f"{i + 1}/4", marks=pytest.mark.gpu) for i in range(4))],
)
def test_eager_torch_earns_standard_on_every_op(cli, device, shard, with_torch):
    sweep = {"sizes": "5x300,77", "tokens": 1, "dtype": "bf16,fp16,fp32,int64", "mode": "fwd,bwd,fwd_bwd"}
    if device == "cuda":
        sweeps = [sweep | {"op": "all", "layout": "packed,split"}]
    else:  # Layouts and shapes are handled by code that the ops of a family share.
        forms = {"op": "silu_and_mul", "dtype": "bf16,fp16,fp32"}
        sweeps = [
            sweep | forms | {"layout": "packed,split"},
            sweep | {"op": "all", "sizes": 300, "tokens": 5},
        ]
    linear = {"sizes": "5x136", "layout": "packed,split", "param": {"hidden": 40, "bias": [True, False]}}
    sweeps.append(linear | {"op": "linear_swigluoai_and_mul,linear_mul_and_silu_fp8"})
    flags = (*spec(cli, *sweeps), *BRIEFLY, "--providers", "torch", *with_torch)
    assert len(cli.assert_all_right(*flags, "--shard", shard)) == len(cli.case_ids(*flags, "--shard", shard))
    cases = cli.results(*flags, "--dry-run")["cases"]
    listed = set(re.findall(r"^(?!linear_)(\w+) .* fwd ", cli.run("list", "ops"), re.M))
    assert {case["op"] for case in cases if "hidden=" not in case["id"]} == listed - {"ragged_attention"}
    gated = {(case["dtype"], case["mode"], case["layout"]) for case in cases if case["op"] == "silu_and_mul"}
    assert gated == set(
        itertools.product(["bf16", "fp16", "fp32"], ["fwd", "bwd", "fwd_bwd"], ["packed", "split"])
    )


def test_padded_attention_is_right_with_and_without_a_bias(cli, device, with_torch):
    cases = spec(cli, ATTENTION | {"mode": "fwd,bwd", "dtype": "bf16,fp16", "param": "bias=none,all"})
    assert (
        len(cli.assert_all_right(*cases, *BRIEFLY, "--check", "full", "--providers", "torch", *with_torch))
        == 8
    )


def test_torch_compile_takes_an_activation_and_attention_whole_in_both_directions(cli, device, with_torch):
    cases = spec(cli, SILU_AND_MUL | {"mode": "fwd,bwd"}, ATTENTION | {"mode": "fwd_bwd"})
    cli.environment["TORCH_LOGS"] = "graph_code"
    assert len(cli.assert_all_right(*cases, *BRIEFLY, "--providers", "fused,torch_compile", *with_torch)) == 6
    # Eager would be right too. No graph cache comes before this log.
    assert cli.errors.count("TRACED GRAPH") >= 3


def test_each_planted_fault_costs_its_own_row(cli, device, with_torch):
    faults = GPU_FAULTS if device == "cuda" else FAULTS
    providers = ",".join(f"{name}={FAULTY}:{name}" for name in faults)
    rows = cli.rows(*TINY, "--providers", providers, *with_torch, status=1)
    for name, (status, fragment) in faults.items():
        assert rows[name]["status"] == status, rows[name]
        assert fragment in rows[name].get("message", "")
    assert "more chatter" in cli.errors


def test_backward_comes_from_autograd_or_from_a_function_of_dy(cli, device, with_torch):
    statuses = {
        f"{ROOT}/examples/silu_and_mul_torch.py:silu_and_mul": "ok",
        f"{FAULTY}:sigmoid_detached": "wrong",
        f"{FAULTY}:by_hand_backward": "ok",
        f"{FAULTY}:swapped_backward": "wrong",
    }
    cases = (*TINY, "--mode", "bwd", "--layout", "packed,split")
    rows = cli.results(*cases, "--providers", ",".join(statuses), *with_torch, status=1)["results"]
    assert [row["status"] for row in rows] == [*statuses.values()] * 2, rows
    assert all(row["message"].startswith("dgate[") for row in rows if row["status"] == "wrong"), rows


def test_a_module_is_found_or_its_install_command_given(cli, device, with_torch):
    providers = "torch.nn.functional:gelu,torch:ops.aten.gelu,torch:ops.aten.silu,no_such_package:f"
    case = ("--op", "gelu", "--sizes", "2x64", "--budget", 2)
    rows = cli.rows(*case, "--providers", providers, *with_torch, status=1)
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "wrong", "unsupported"], rows
    assert "pip install no_such_package" in rows["no_such_package:f"]["message"]


@pytest.mark.gpu
def test_triton_is_right_and_records_its_configuration(cli, with_torch):
    cases = ("--op", "silu_and_mul,gelu_and_mul,swigluoai_and_mul,gelu_new", "--sizes", "5x300")
    rows = cli.assert_all_right(*cases, "--mode", "fwd_bwd", "--providers", "triton", *with_torch)
    assert "block_columns" in rows[0]["details"]["config"]


@pytest.mark.gpu
def test_the_triton_example_is_right(cli, with_torch):
    example = f"{ROOT}/examples/silu_and_mul_triton.py:silu_and_mul"
    cli.assert_all_right(*TINY, "--providers", example, *with_torch)


def test_without_python_only_the_python_rows_are_lost(cli):
    cli.environment["PATH"] = ""
    rows = cli.rows(*TINY, "--providers", "fused,torch")
    assert [row["status"] for row in rows.values()] == ["ok", "unsupported"]
    assert "--python" in rows["torch"]["message"]


def test_the_installed_command_uses_its_own_interpreter(cli, with_torch):
    cli.environment["PATH"] = ""
    command = (sys.executable, "-m", "gpubench", "list", "providers")
    assert re.search(r"^torch +(cuda, )?host ", cli.run_script(*command), re.M)
    # -S hides its PyTorch, so the choice falls to the `python3` on PATH.
    assert re.search(r"^torch +no: needs python3 ", cli.run_script(command[0], "-S", *command[1:]), re.M)


# What Triton gives and raises on a machine with no GPU.
LIKE_TRITON = """class JITFunction:
    __module__ = "triton.runtime.jit"
    def __call__(self, *args, **kwargs):
        raise RuntimeError("Cannot call @triton.jit'd outside of the scope of a kernel")
kernel = JITFunction()
def launcher(x, out):
    raise RuntimeError("0 active drivers ([]). There should only be one.")
"""


def test_a_first_try_with_triton_is_told_what_to_do(cli, with_torch):
    cli.write("k.py", LIKE_TRITON)
    rows = cli.rows(*TINY, "--providers", "bare=k.py:kernel,launched=k.py:launcher", *with_torch, status=1)
    assert [row["status"] for row in rows.values()] == ["error", "error"]
    assert re.match(r"it is a @triton.jit kernel.*name a Python function", rows["bare"]["message"])
    assert re.match(r"Triton found no GPU.*TRITON_INTERPRET=1", rows["launched"]["message"])

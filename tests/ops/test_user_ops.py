"""A user's op through the whole harness. tests/python/grading holds the grades themselves to account."""

import json
import re
import signal

import pytest

from program import ROOT

OPS = ROOT / "tests/python/grading/ops"
QUICK = ("--iters", 6, "--warmup", 1)
HEAD = """import torch
def inputs(rows, d, dtype, device):
    return torch.randn(rows, d, device=device).to(dtype)
"""


@pytest.fixture
def rms_norm(cli):
    return cli.write("rms_norm.py", cli.run("new", "op"))


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def test_the_starter_op_is_swept_saved_sharded_and_gated(cli, device, with_torch, rms_norm):
    sweep = (
        "--op",
        rms_norm,
        "--sizes",
        96,
        "--tokens",
        3,
        "--param",
        "eps=1e-6,1e-5",
        "--providers",
        "torch",
    )
    for part in (1, 2):
        cli.assert_all_right(*sweep, *QUICK, *with_torch, "--shard", f"{part}/2", "-o", f"{part}.json")
    results = json.loads(cli.run("merge", "1.json", "2.json"))
    first, second = results["results"]
    assert [first["id"], second["id"]] == [
        "rms_norm/fwd/bf16/3x96/torch",
        "rms_norm/fwd/bf16/3x96/eps=1e-05/torch",
    ]
    assert [tensor["name"] for tensor in first["inputs"] + first["outputs"]] == ["x", "weight", "out"]
    assert (first["bytes"], first["speedup"]["value"], first["limit_us"] > 0) == (2 * 7 * 96, 1, True)

    cli.write("old.json", json.dumps(results))
    cli.run("compare", "old.json", "old.json")
    for row in results["results"]:
        row["op_digest"] = "0" * 16
    cli.write("new.json", json.dumps(results))
    cli.run("compare", "old.json", "new.json", status=5)
    assert "--allow op" in cli.errors
    cli.run("compare", "old.json", "new.json", "--allow", "op")


def test_the_default_providers_are_the_reference_and_its_compiled_twin(cli, device, with_torch, rms_norm):
    results = cli.results("--op", rms_norm, "--sizes", "2x64", *QUICK, *with_torch)
    assert [(row["provider"], row["status"]) for row in results["results"]] == [
        ("torch", "ok"),
        ("torch_compile", "ok"),
    ]
    assert results["settings"]["baseline"] == "torch"


SHAPES = {"add_rms_norm": "5x512", "masked_silu_gate": "6x64", "quantise_fp8": "4x256", "softmax": "4x1000"}


@pytest.mark.parametrize(
    ("ops", "cache"), [(SHAPES, "cold"), (["add_rms_norm"], "warm")], ids=["cold", "warm"]
)
def test_honest_variants_pass_and_mutants_are_wrong(cli, device, with_torch, ops, cache):
    sweeps, expected = [], {}
    for op in ops:
        path = OPS / f"{op}.py"
        names = re.findall(r"^def ((?:honest|mutant)_\w+)", path.read_text(), re.M)
        providers = {"torch": "torch"} | {f"{op}_{name}": f"{op}_{name}={path}:{name}" for name in names}
        sweeps.append({"op": str(path), "sizes": SHAPES[op], "providers": list(providers.values())})
        expected |= {(op, label): "wrong" if "mutant" in label else "ok" for label in providers}
    spec = cli.write("spec.json", json.dumps({"sweeps": sweeps}))
    rows = cli.results("--config", spec, "--cache", cache, *QUICK, *with_torch, status=1)["results"]
    assert {(row["op"], row["provider"]): row["status"] for row in rows} == expected, rows


def test_a_fault_beyond_the_given_inputs_is_named_and_can_be_waived(cli, device, with_torch, rms_norm):
    mine = "def no_eps(x, weight):\n    return x * x.square().mean(-1, True).rsqrt() * weight"
    arguments = (
        "--op",
        rms_norm,
        "--sizes",
        "4x256",
        "--providers",
        f"m={cli.write('m.py', mine)}:no_eps",
        *QUICK,
        *with_torch,
    )
    assert (
        "right on the given inputs, but not on tiny values" in cli.rows(*arguments, status=1)["m"]["message"]
    )
    cli.assert_all_right(*arguments, "--check", "given")


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_an_in_place_op_never_sees_its_own_results(cli, device, with_torch, cache):
    # Each launch checks its input on the device, and a second launch on the same tensor would write NaN.
    text = HEAD + "def reference(x):\n    x.mul_(1e30)\n"
    text += "def picky(x):\n    x.copy_(torch.where(x.abs() < 1e20, x * 1e30, torch.nan))\n"
    op = cli.write("grow.py", text)
    arguments = ("--op", op, "--sizes", "2x8", "--cache", cache, "--providers", f"torch,{op}:picky")
    rows = cli.assert_all_right(*arguments, "--iters", 600, *with_torch)
    assert (rows[0]["inputs"][0]["in_place"], rows[0]["outputs"], rows[0]["bytes"]) == (True, [], 64)
    assert rows[1]["launches_per_sample"] > 1


def test_backward_comes_from_autograd_or_from_a_function_of_dy(cli, device, with_torch):
    text = HEAD + "def reference(x):\n    return x.sin(), x * 2\n"
    text += (
        "def by_hand(x, dy):\n    return (dy[0].float() * x.float().cos() + 2 * dy[1].float()).to(x.dtype)\n"
    )
    text += "def forgetful(x):\n    return x.sin(), x.detach() * 2 + 0 * x\n"
    op = cli.write("pair.py", text)
    providers = f"torch,hand={op}:by_hand,bad={op}:forgetful"
    rows = cli.results(
        "--op",
        op,
        "--sizes",
        "3x40",
        "--mode",
        "bwd,fwd_bwd",
        "--providers",
        providers,
        *QUICK,
        *with_torch,
        status=1,
    )
    assert [row["status"] for row in rows["results"]] == ["ok", "ok", "wrong", "ok", "unsupported", "wrong"]


def test_any_dtype_rank_and_stride_is_guarded(cli, device, with_torch):
    text = """import torch
def inputs(dtype, device, n=3):
    whole = (torch.rand(n, 2, 4, 1, 10, device=device) * 100).to(dtype)
    x = whole[..., 1::3].permute(4, 0, 1, 2, 3)
    return x, torch.tensor(1, device=device), whole[0, 0, 0, 0].expand(5, 10), 7
def reference(x, scalar, expanded, seven):
    return x.clone(), scalar * seven, expanded.clone()
def scribbles(x, scalar, expanded, seven):
    torch.as_strided(x, (1,), (1,), x.storage_offset() + 1).view(torch.uint8).fill_(3)
    return reference(x, scalar, expanded, seven)
"""
    op = cli.write("any.py", text)
    dtypes = "bool,int8,uint16,int64,fp8_e5m2,torch.float8_e4m3fn,fp64,complex128"
    arguments = (
        "--op",
        op,
        "--dtype",
        dtypes,
        "--providers",
        f"torch,bad={op}:scribbles",
        "--check",
        "given",
    )
    rows = cli.results(*arguments, *QUICK, *with_torch, status=1)["results"]
    assert [row["status"] for row in rows] == ["ok", "wrong"] * 8, rows
    assert all("outside x" in row["message"] for row in rows[1::2])
    assert (rows[0]["id"], rows[0]["inputs"][0]["strides"][0]) == ("any/fwd/bool/torch", 3)


def test_parameters_keep_their_types_and_their_case(cli, with_torch):
    text = """import torch
def inputs(M, scale=1.0, flag=False, kind="a"):
    assert [type(value) for value in (M, scale, flag, kind)] == [int, float, bool, str]
    return torch.ones(M)
def reference(x):
    return x + 1
"""
    arguments = ("--op", cli.write("typed.py", text), "--providers", "torch", *QUICK, *with_torch)
    (row,) = cli.assert_all_right(*arguments, "--param", "M=1k,scale=2,flag=True,kind=Bb")
    assert (row["id"], row["dtype"], row["shape"]) == (
        "typed/fwd/M=1024/scale=2/flag=true/kind=Bb/torch",
        "fp32",
        [1024],
    )
    assert "give --param M=" in cli.refusal(*arguments)
    assert "no parameter named d" in cli.refusal(*arguments, "--param", "M=1", "--sizes", 4)


def test_a_native_starter_has_the_ops_tensors_and_passes_once_it_is_filled_in(cli, device, with_torch):
    op = cli.write("scaled.py", HEAD + "def reference(x, factor=3):\n    return x * factor\n")
    starter = cli.run("new", op, "--device", device, *with_torch)
    done = starter.replace("T(0.0f)", "T(float(a.x[index]) * a.factor)")
    blank, mine = (
        cli.write(name + (".cu" if device == "cuda" else ".cpp"), text)
        for name, text in (("blank", starter), ("mine", done))
    )
    rows = cli.rows(
        "--op",
        op,
        "--sizes",
        "3x50",
        "--param",
        "factor=5",
        "--check",
        "full",
        "--providers",
        f"{blank},{mine},naive",
        *QUICK,
        *with_torch,
        status=1,
    )
    assert statuses(rows) == {blank: "wrong", mine: "ok", "naive": "unsupported"}


def test_a_crash_costs_one_row_and_the_reference_does_not_run_for_each_provider(cli, device, with_torch):
    text = HEAD + "import os\ndef reference(x):\n    print('reference ran')\n    return x + 1\n"
    op = cli.write("counted.py", text + "def right(x):\n    return 1 + x\ndef aborts(x):\n    os.abort()\n")
    arguments = ("--op", op, "--sizes", "2x8", *QUICK, *with_torch, "--providers")
    counts = []
    for labels in ("a", "abcd"):
        cli.assert_all_right(*arguments, ",".join(f"{label}={op}:right" for label in labels))
        counts.append(cli.errors.count("reference ran"))
    assert counts[0] == counts[1] > 0
    rows = cli.rows(*arguments, f"a={op}:aborts,b={op}:right", status=1)
    assert (statuses(rows), rows["a"]["bytes"]) == ({"a": "error", "b": "ok"}, 64)


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("def reference(x:\n", "op.py:4", "SyntaxError"),
        ("", "op.py:1", "no function `reference`"),
        ("def reference(x):\n    raise KeyError('planted')\n", "op.py:5", "planted"),
        ("import random\ndef reference(x):\n    return x + random.random()\n", "op.py:5", "deterministic"),
        ("import os\ndef reference(x):\n    os.abort()\n", "op.py", "while computing the reference"),
    ],
)
def test_a_broken_op_names_its_line_and_blames_no_provider(cli, with_torch, text, place, cause):
    op, kept = cli.write("op.py", HEAD + text), cli.write("kept.json", "earlier")
    message = cli.refusal("--op", op, "--sizes", "2x8", "--device", "host", "-o", kept, *with_torch)
    assert place in message and cause in message
    assert cli.read(kept) == "earlier"


def test_a_case_that_the_op_cannot_do_costs_only_itself(cli, device, with_torch):
    op = cli.write("op.py", HEAD + "def reference(x):\n    assert x.shape[1] != 3\n    return x + 1\n")
    rows = cli.results(
        "--op", op, "--sizes", "2x3,1mx1m,2x4", "--providers", "torch", *QUICK, *with_torch, status=2
    )["results"]
    assert [row["status"] for row in rows] == ["skipped", "skipped", "ok"]
    assert "op.py:5" in rows[0]["message"] and "op.py:5" in cli.errors
    assert re.search(r"op.py:3: .* too large for memory", rows[1]["message"])


def test_a_tolerance_of_ones_own_serves_any_op(cli, with_torch):
    mine = cli.write("mine.py", "import torch\ndef near(x):\n    return torch.relu(x).square() * 1.03\n")
    op = cli.write("op.py", HEAD + "def reference(x):\n    return torch.relu(x).square()\n")
    arguments = ("--op", f"{op},relu2", "--sizes", "2x64", "--providers", f"{mine}:near", *QUICK, *with_torch)
    cli.assert_all_right(*arguments, "--rtol", 0.05)
    assert [row["status"] for row in cli.results(*arguments, "--rtol", 0.01, status=1)["results"]] == [
        "wrong"
    ] * 2


def test_the_package_takes_a_path_or_the_functions(cli, device, with_torch, rms_norm):
    import torch

    import gpubench

    def inputs(rows, d, device):
        return torch.randn(rows, d, device=device)

    def halve(x):
        return x / 2

    options = {"sizes": "2x32", "device": device, "iters": 6}
    rows = gpubench.run(
        {"ours/v2": lambda x: x * 0.5, "bad": lambda x: x * 0.51}, op=(inputs, halve), **options
    )
    assert [(row["id"], row["status"]) for row in rows] == [
        ("halve/fwd/2x32/ours/v2", "ok"),
        ("halve/fwd/2x32/bad", "wrong"),
    ]
    assert gpubench.run("torch", op=cli.folder / rms_norm, **options)[0]["status"] == "ok"
    with pytest.raises(ValueError, match=r"test_user_ops.py:\d+: .*ZeroDivisionError"):
        gpubench.run("torch", op=(inputs, lambda x: 1 / 0), **options)


def test_ctrl_c_in_a_reference_reaches_the_caller(with_torch, request):
    import torch

    import gpubench

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        gpubench.run(
            "torch", op=(lambda: torch.ones(2), lambda x: signal.raise_signal(signal.SIGINT)), device="host"
        )


@pytest.mark.parametrize("result", [None, 3, True, {"a": 1.0}, "zeros", "remembered"])
def test_compare_calls_a_result_wrong_that_is_not_the_references(with_torch, torch_device, result):
    import torch

    import gpubench

    x = torch.randn(64, device=torch_device) * 1e-7
    fixed = {"zeros": torch.zeros_like(x), "remembered": x.sin()}
    returned = fixed[result] if isinstance(result, str) else result
    functions = {
        "right": torch.sin,
        "bad": lambda x: returned,
        "raises": lambda x: 1 / 0,
        "in place": torch.sin_,
    }
    rows = gpubench.compare(functions, [x], reference=lambda x: x.double().sin(), iters=6)
    assert [row["status"] for row in rows] == ["ok", "wrong", "error", "wrong"], rows


def test_compare_grades_a_dictionary_by_its_entries(with_torch, torch_device):
    import torch

    import gpubench

    functions = {"right": lambda x: {"b": x * 2, "a": x + 1}, "bad": lambda x: {"a": x + 1, "b": x * 3}}
    rows = gpubench.compare(
        functions,
        [torch.randn(9, device=torch_device)],
        reference=lambda x: {"a": x + 1, "b": x * 2},
        iters=6,
    )
    assert [row["status"] for row in rows] == ["ok", "wrong"]


@pytest.mark.parametrize(
    "form", ["table", "csv", "markdown", "html", "junit", "gbench", "github", "bencher", "pytorch"]
)
def test_every_format_shows_a_measurement(cli, form):
    (row,) = cli.assert_all_right(
        "--op",
        "silu",
        "--sizes",
        "1x8",
        "--providers",
        "fused",
        "--probe",
        "host_time",
        *QUICK,
        "-o",
        "r.json",
    )
    assert (row["measurements"]["host_time"]["unit"], row["measurements"]["host_time"]["value"] > 0) == (
        "us",
        True,
    )
    assert "host_time" in cli.run("report", "r.json", "--format", form)


@pytest.mark.gpu
def test_the_examples_for_the_starter_op_are_right(cli, with_torch, rms_norm):
    providers = f"torch,{ROOT}/examples/rms_norm_triton.py:rms_norm,{ROOT}/examples/rms_norm.cu"
    cli.assert_all_right(
        "--op", rms_norm, "--sizes", "16x4096", "--check", "full", "--providers", providers, *with_torch
    )

"""Problem files of other harnesses, through the command. Their readers are tested in tests/python/grading."""

import json

import pytest

MODEL = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def forward(self, x):
        return {}

batch_size, dim = 8, 512

def get_inputs():
    return [torch.rand(batch_size, dim)]

def get_init_inputs():
    return []
"""
SOLUTION = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return {}\n"
DEFINITION = {
    "name": "scale_d64",
    "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 64}},
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "by": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float32"}},
    "reference": "def run(x, by):\n    return x * by\n",
}
WORKLOAD = "".join(
    json.dumps(
        {"uuid": str(rows), "axes": {"rows": rows}, "inputs": {"by": {"type": "scalar", "value": 0.3}}}
    )
    + "\n"
    for rows in (1, 5)
)


def solution_json(entry, sources, language, **spec):
    files = [{"path": path, "content": text} for path, text in sources.items()]
    spec |= {"languages": [language], "entry_point": entry}
    return json.dumps({"name": "mine", "definition": "scale_d64", "spec": spec, "sources": files})


def test_a_folder_is_one_sweep_with_one_score(cli, with_torch):
    wasteful = "[x.sort()[0] for _ in range(20)][0].mul(0) + x * 2"
    for name, formula in {"1_Double": wasteful, "2_ReLU": "x.relu()", "10_Tanh": "x.tanh()"}.items():
        cli.write(f"problems/level1/{name}.py", MODEL.format(formula))
    cli.write("problems/level1/3_Broken.py", MODEL.format("(x"))
    cli.write("problems/scale/definition.json", json.dumps(DEFINITION))
    cli.write("problems/scale/workload.jsonl", WORKLOAD)
    cli.write("problems/idle/definition.json", json.dumps(DEFINITION | {"name": "idle"}))
    cli.write("mine/level_1_problem_1_sample_0_kernel.py", SOLUTION.format("x + x"))
    cli.write("mine/level_2_problem_1_sample_0_kernel.py", SOLUTION.format("x"))
    cli.write("mine/2_ReLU.py", SOLUTION.format("x"))
    slow = "def run(x, by, y):\n    for _ in range(40):\n        y.copy_(x * by)\n"
    cli.write("mine/any.json", solution_json("k.py::run", {"k.py": slow}, "pytorch"))

    flags = (
        *with_torch,
        "--op",
        "problems",
        "--providers",
        "torch,mine",
        "--param",
        "dim=256",
        "--iters",
        "40",
    )
    results = cli.results(*flags, "-o", "table:table.txt", status=2)
    assert "hold code" in cli.errors and "3_Broken.py:7: " in cli.errors
    assert "left out a problem with no case: idle needs a workload or --param rows=" in cli.errors
    rows = {row["id"].removesuffix("/mine"): row for row in results["results"] if row["provider"] == "mine"}
    assert {case: row["status"] for case, row in rows.items()} == {
        "1_Double/fwd/fp32/dim=256": "ok",
        "2_ReLU/fwd/fp32/dim=256": "wrong",
        "3_Broken/fwd/fp32": "skipped",
        "10_Tanh/fwd/fp32/dim=256": "unsupported",
        "scale_d64/fwd/rows=1/by=0.3": "ok",
        "scale_d64/fwd/rows=5/by=0.3": "ok",
    }
    assert "right on the given inputs, but not on" in rows["2_ReLU/fwd/fp32/dim=256"]["message"]
    assert rows["1_Double/fwd/fp32/dim=256"]["bytes"] == 2 * 8 * 256 * 4
    counts = {"problems": 5, "not_run": 2, "inconclusive": 0, "right": 2, "right_and_faster": 1}
    assert results["scores"][1] == {
        "provider": "mine",
        **counts,
        "share_right": 0.4,
        "share_right_and_faster": 0.2,
    }
    assert ["mine", "5", "2", "2", "(40%)", "1", "(20%)"] in map(
        str.split, cli.read("table.txt").splitlines()
    )


def test_each_file_of_a_folder_has_a_case_or_is_named(cli, with_torch):
    whole = MODEL.format("x.relu()")
    model, inputs = whole.split("batch_size, dim = 8, 512")
    lines = [json.loads(line) for line in WORKLOAD.splitlines()]
    files = {
        "1_Imports.py": model + "from common import get_init_inputs, get_inputs\n",
        "common.py": "import torch\nbatch_size, dim = 8, 512" + inputs,
        "2_Returns.py": whole.replace("\n", "\r"),
        "3_Cut.py": "import torch\n",
        "7_Mish.py": "def activation(gate, up, beta=1.0):\n    return gate * up * beta",
        "tanh.py": "import torch\nactivation = torch.tanh",
        "setting.py": "activation = 'relu'",
        "cut.py": model,
        "cut_op.py": "def inputs(rows, d): ...",
        "wide.py": whole.encode("utf-16"),
        "short.json": '{"name": "sh',
        "scale.json": json.dumps(DEFINITION),
        "both.jsonl": "\n".join(
            json.dumps(x | {"definition": n}) for x, n in zip(lines, ("typo", "scale_d64"), strict=True)
        ),
        "spare/w.jsonl": WORKLOAD,
        "4_Mine.py": SOLUTION.format("x"),
        "5_Saved.py.txt": whole,
        ".old/6_Hidden.py": whole,
        "spec.json": '{"op": "gelu"}  // a comment',
    }
    for name, contents in files.items():
        cli.write(f"a,b/{name}", contents)
    (cli.folder / "a,b/gone.py").symlink_to("nowhere.py")
    (cli.folder / "a,b/linked").symlink_to("spare")
    cli.write("random.py", "")  # It must not stand in for Python's own.
    ids = cli.case_ids(*with_torch, "--op", "a,b", "--mode", "bwd")
    unreadable = {"3_Cut", "cut", "cut_op", "wide", "short", "gone"}
    assert {case.split("/")[0] for case in ids if "/fwd" in case} == unreadable  # They take no option.
    assert {case.split("/")[0] for case in ids if "/bwd" in case} == {
        "1_Imports",
        "2_Returns",
        "7_Mish",
        "tanh",
        "scale_d64",
    }
    assert {line.rpartition(": ")[2] for line in cli.errors.splitlines() if "left out" in line} == {
        "common.py, setting.py, spec.json",
        "4_Mine.py",
        "5_Saved.py.txt, .old, linked",
        "both.jsonl for typo, spare/w.jsonl",
    }


def test_planning_runs_no_code_and_keeps_the_files(cli, with_torch):
    definition = cli.write(
        "d.json", json.dumps(DEFINITION | {"reference": "raise SystemExit\ndef run(): ..."})
    )
    lines = WORKLOAD + '{"definition": "other", "workload": {}}'
    flags = (*with_torch, "--op", definition, "--workload", cli.write("w.json", lines))
    assert cli.case_ids(*flags, "--param", "by=2") == [
        "scale_d64/fwd/rows=1/by=2",
        "scale_d64/fwd/rows=5/by=2",
    ]
    assert "w.json: left out the lines for other" in cli.errors
    assert "w.json" in cli.refusal(*flags, "-o", "w.json")
    assert cli.read("w.json") == lines
    assert "it needs a definition" in cli.refusal("--op", "silu_and_mul", *flags[-2:])
    assert "no class ModelNew" in cli.refusal(
        "--op", "silu_and_mul", "--providers", cli.write("f.py", "x = 1")
    )


INLINE = '''import torch
from torch.utils.cpp_extension import load_inline

source = """
__global__ void kernel(const float* x, float* y, int n) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) y[i] = fmaxf(x[i], 0.0f);
}
torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty_like(x);
  kernel<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
"""
module = load_inline("same_name", "torch::Tensor run(torch::Tensor x);", source, functions=["run"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return module.run(x)
'''
# It waits for its inputs, and then returns before its work is done.
ASIDE = """import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            return torch.clamp(x, min=0, out=y)
"""


@pytest.mark.gpu
def test_solutions_on_a_gpu(cli, with_torch):
    files = {
        "inline.py": INLINE,
        "typo.py": INLINE.replace("fmaxf", "fmaxg"),
        "aside.py": ASIDE,
        "empty.py": SOLUTION.format("torch.empty_like(x)"),
        "zeroing.py": SOLUTION.format("x.zero_().clone()"),
    }
    providers = ",".join(["torch", *(cli.write(*item) for item in files.items())])
    flags = (*with_torch, "--op", cli.write("relu.py", MODEL.format("x.relu()")), "--providers", providers)
    rows = cli.rows(*flags, "--budget", "2", status=1)
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "error", "wrong", "wrong", "wrong"]
    assert "typo.py(7)" in rows["typo.py"]["message"]
    assert "not ordered on the stream" in rows["aside.py"]["message"]

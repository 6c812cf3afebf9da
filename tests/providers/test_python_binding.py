"""How a user's Python is found, loaded and called."""

from program import TINY

SWIGLU = "torch.nn.functional.silu(x.float().chunk(2, -1)[0]).mul(x.chunk(2, -1)[1]).to(x.dtype)"
FORMS = f"""
import torch

def swiglu(x):
    return {SWIGLU}

@torch.library.custom_op("binding::swiglu", mutates_args=["destination"])
def _operator(destination: torch.Tensor, input: torch.Tensor) -> None:
    destination.copy_(swiglu(input))

operator = torch.ops.binding.swiglu

def named_output(output, x):
    output.copy_(swiglu(x))

class Layer(torch.nn.Module):
    def forward(self, x):
        return swiglu(x)

def gradient(grad_out, x):
    x = x.detach().float().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(swiglu(x), x, grad_out.float())[0].to(grad_out.dtype)
"""


def statuses(rows):
    return [row["status"] for row in rows.values()]


def test_operators_modules_and_the_usual_names_are_bound(cli, device, with_torch):
    forms = cli.write("forms.py", FORMS)
    providers = ",".join(
        f"{name}={forms}:{name}" for name in ("operator", "named_output", "Layer", "gradient")
    )
    rows = cli.results(*TINY, "--mode", "fwd,bwd,fwd_bwd", "--providers", providers, *with_torch)["results"]
    right = {(row["provider"], row["mode"]) for row in rows if row["status"] == "ok"}
    assert right == {("operator", "fwd"), ("named_output", "fwd"), ("gradient", "bwd")} | {
        ("Layer", mode) for mode in ("fwd", "bwd", "fwd_bwd")
    }
    assert all(row["status"] == "ok" or (row["status"] == "unsupported" and row["message"]) for row in rows)


def test_each_file_gets_its_own_helpers_and_its_own_import_errors(cli, with_torch):
    for folder, factor in (("old", 1), ("new", 2)):
        cli.write(f"{folder}/helper.py", f"import torch\ndef run(x): return {SWIGLU} * {factor}\n")
        cli.write(f"{folder}/late.py", f"{folder} = True")
        call = f"def f(x):\n    from late import {folder}\n    return helper.run(x)\n"
        cli.write(f"{folder}/k.py", "import helper\n" + call)
    cli.write("typo.py", "import my_helpr\ndef f(x): return x\n")
    imports = {"k": "import helper", "later": "def f(x):\n    import late", "path": "import library"}
    lacking = [cli.write(f"lacks/{name}.py", text) + ":f" for name, text in imports.items()]
    # Both import one module, which can run only once. The working folder is their own too.
    cli.write(
        "lib/library.py", f"import torch\ntorch.library.define('a::b', '() -> ()')\nrun = lambda x: {SWIGLU}"
    )
    adds = "import os, sys\nsys.path.insert(0, 'one/../lib')\nfrom library import run as f\nos.chdir('one')\n"
    first, second = (cli.write(f"{folder}/k.py", adds) + ":f" for folder in ("one", "two"))
    providers = f"old/k.py:f,new/k.py:f,typo.py:f,{first},{second},{','.join(lacking)}"
    rows = cli.rows(*TINY, "--providers", providers, *with_torch, status=1)
    assert statuses(rows) == ["ok", "wrong", "error", "ok", "ok", *["error"] * 3], rows
    assert all("No module named" in row["message"] for name, row in rows.items() if "lacks" in name)
    message = rows["typo.py:f"]["message"]
    assert "my_helpr" in message and "line 1" in message and "pip install" not in message


def test_a_users_compiled_function_sees_each_shape_as_its_first(cli, with_torch):
    text = f"""
import torch

def backend(graph, examples):
    print("compiled for", [type(example).__name__ for example in examples], flush=True)
    return graph

@torch.compile(backend=backend)
def f(x):
    return {SWIGLU}
"""
    provider = cli.write("compiled.py", text) + ":f"
    cli.assert_all_right(
        *TINY[:2], "--sizes", "2x64,3x64,5x96", "--iters", 6, "--providers", provider, *with_torch
    )
    assert cli.errors.count("compiled for") >= 3
    assert "SymInt" not in cli.errors


def test_a_result_remembered_by_its_inputs_contents_is_not_called_faster(cli, with_torch):
    text = f"""
import torch

known = {{}}

def f(x):
    key = x.view(torch.int16)[0, :64].numpy().tobytes()
    if key not in known:
        known[key] = {SWIGLU}
    return known[key].clone()
"""
    provider = cli.write("remembers.py", text) + ":f"
    rows = cli.rows(
        *TINY[:2], "--sizes", "64x4096", "--iters", 6, "--providers", provider, *with_torch, status=1
    )
    assert statuses(rows) == ["wrong"], rows


def test_a_whole_number_reaches_python_as_an_int(cli, with_torch):
    provider = cli.write("group.py", "def f(x, group): raise NotImplementedError(repr(group))\n") + ":f"
    rows = cli.rows(
        "--op",
        "silu_and_mul_fp8",
        "--sizes",
        "2x128",
        "--iters",
        6,
        "--providers",
        f"naive,{provider}",
        *with_torch,
    )
    assert rows[provider]["message"] == "128"

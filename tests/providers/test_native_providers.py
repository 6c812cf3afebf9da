import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from program import ROOT, TINY

RELU2 = ("--op", "relu2", "--dtype", "fp32", "--sizes", "1x64", "--budget", "2")
EXAMPLE = ROOT / "examples/relu2.cpp"
FAULTS = {
    "zeros": ("wrong", "expected"),
    "overrun": ("wrong", "past its end"),
    "changes_input": ("wrong", "of its input"),
    "tenth_call": ("wrong", "timed launches"),
    "remembers": ("wrong", "new contents"),
    "illegal_access": ("error", "while checking"),
    "aborts": ("error", "Aborted"),
    "hangs": ("timeout", "--timeout"),
}
GPU_FAULTS = FAULTS | {"other_stream": ("wrong", "not ordered on the stream")}


def write_source(cli, stem, text):
    return cli.write(f"{stem}.{'cu' if cli.device == 'cuda' else 'cpp'}", text)


def starter(cli, op):
    return cli.run("new", op, "--device", cli.device)


@pytest.mark.parametrize(
    ("op", "flags"),
    [
        ("mul_and_silu", "--sizes 3x77 --layout packed,split"),
        ("swigluoai_and_mul", "--sizes 3x77 --param limit=3"),
        ("gelu_fast", "--sizes 3x77 --dtype bf16,fp16,fp32"),
        ("silu_and_mul_fp8", "--sizes 3x77 --param scale=static,token,block"),
        ("swigluoai_and_mul_mxfp4", "--sizes 3x77 --param scale_layout=swizzled"),
        ("linear_swigluoai_and_mul_fp8", "--sizes 3x136 --hidden 24 --param bias=true"),
        ("clamp_position", "--sizes 77 --dtype int32,int64"),
        ("ragged_attention", "--sizes 2x2x9x1 --param head_dim=16"),
    ],
)
def test_a_starter_of_each_kind_passes_the_hard_inputs(cli, device, op, flags):
    source = write_source(cli, "mine", starter(cli, op))
    cli.assert_all_right("check", "--op", op, "--providers", source, *flags.split())


@pytest.mark.parametrize(
    "op",
    [
        "silu_and_mul",
        "gelu_and_mul",
        "gelu_tanh_and_mul",
        "fatrelu_and_mul",
        "silu",
        "gelu",
        "quick_gelu",
        "relu2",
        "silu_and_mul_clamp",
        "situ_and_mul",
        "swiglustep_and_mul",
        "relu2_and_mul",
        "relu",
        "xielu",
    ],
)
def test_every_other_activations_starter_passes(cli, op):
    source = write_source(cli, "mine", starter(cli, op))
    cli.assert_all_right("check", "--op", op, "--sizes", "3x9", "--providers", source)


@pytest.mark.parametrize(
    ("op", "choices"),
    [
        ("silu_and_mul_clamp", "limit=3"),
        (
            "gelu_and_mul_int8",
            "scale=static,token,block,scale_type=fp32,ue8m0,scale_layout=rows,columns,packed",
        ),
        ("situ_and_mul_nvfp4", "scale_layout=rows,columns,packed,swizzled"),
        ("fatrelu_and_mul_mxfp8", "scale_rounding=ceil,floor,even"),
    ],
)
def test_a_starter_takes_experts_weights_and_every_choice_of_scale(cli, device, op, choices):
    source = write_source(cli, "mine", starter(cli, op))
    routed = f"experts=0,3,rows=masked,prefix,weight=none,row,{choices}"
    cli.assert_all_right(
        "--op", op, "--sizes", "9x200", "--param", routed, "--iters", 1, "--providers", source
    )


def test_two_versions_with_the_same_symbols_stay_apart(cli, device):
    text = starter(cli, "silu_and_mul")
    old, new = write_source(cli, "a", text), write_source(cli, "b", text.replace("* u;", "* u * 2;"))
    rows = cli.rows(*TINY, "--providers", f"old={old},new={new}", status=1)
    assert (rows["old"]["status"], rows["new"]["status"]) == ("ok", "wrong")


def test_each_planted_fault_costs_its_own_row(cli, device):
    faults = GPU_FAULTS if device == "cuda" else FAULTS
    source = write_source(cli, "faulty", (ROOT / "tests/support/faulty.cu").read_text())
    tuning = ("--tune", f"FAULT=none,{','.join(faults)}")
    timeout = 10 if device == "cuda" else 2  # A short step can take seconds on a card that other tests share.
    rows = cli.rows(*RELU2, "--providers", f"f={source},fused", *tuning, "--timeout", timeout)
    for name, (status, fragment) in faults.items():
        row = rows[f"f[FAULT={name}]"]
        assert row["status"] == status, row
        assert fragment in row["message"]
        assert "speedup" not in row
    assert rows["f[FAULT=none]"]["details"]["best"] == "true"
    assert rows["fused"]["status"] == "ok"
    assert "chatter" in cli.errors


def test_a_compile_error_shows_the_compilers_lines(cli, device):
    broken = write_source(cli, "broken", "int f() { return undeclared_name; }\n")
    rows = cli.rows(*TINY, "--providers", f"fused,{broken}", status=1)
    assert (rows[broken]["status"], rows["fused"]["status"]) == ("error", "ok")
    assert "undeclared_name" in rows[broken]["message"]


def test_the_cache_follows_headers_and_flags(cli, device):
    text = '#include "factor.h"\n' + starter(cli, "silu_and_mul").replace("* u;", "* u * FACTOR;")
    source = write_source(cli, "mine", text)
    arguments = (*TINY, "--providers", source, "-I", "my headers")

    def builds():
        return {path: path.stat().st_mtime_ns for path in cli.folder.glob("cache/**/*.so")}

    cli.write("my headers/factor.h", "#define FACTOR ONE\n")
    cli.assert_all_right(*arguments, "-D", "ONE=1")
    first = builds()
    assert first
    cli.assert_all_right(*arguments, "-D", "ONE=1")
    assert builds() == first
    cli.write("my headers/factor.h", "#define FACTOR (2 * ONE)\n")
    assert cli.rows(*arguments, "-D", "ONE=1", status=1)[source]["status"] == "wrong"
    cli.assert_all_right(*arguments, "-D", "ONE=0.5f")


def test_a_damaged_build_in_the_cache_is_made_again(cli):
    arguments = (*TINY, "--providers", write_source(cli, "mine", starter(cli, "silu_and_mul")))
    cli.assert_all_right(*arguments)
    (library,) = cli.folder.glob("cache/*.so")
    half = library.read_bytes()[: library.stat().st_size // 2]
    library.write_bytes(half)
    cli.assert_all_right(*arguments)
    (row,) = cli.rows(*TINY, "--providers", cli.write("own.so", half), status=1).values()
    assert (row["failure"], "cut short" in row["message"]) == ("load", True)


def test_a_source_among_the_compiler_flags_is_rebuilt_when_it_is_edited(cli):
    text = "float factor();\n" + starter(cli, "silu_and_mul").replace("* u;", "* u * factor();")
    arguments = (*TINY, "--providers", write_source(cli, "mine", text), "--compiler-flag", "helper.cpp")
    for factor, status in ((1, 0), (2, 1)):
        cli.write("helper.cpp", f"float factor() {{ return {factor}; }}\n")
        (row,) = cli.rows(*arguments, status=status).values()
        assert row["status"] == ("wrong" if status else "ok")


def test_a_make_rule_in_nvccs_form_gives_a_library_that_loads(cli):
    script = '#!/bin/bash\nc++ "$@" && sed -i "s/library.so:/library.so :/" "${@: -3:1}"\n'
    compiler = cli.folder / cli.write("like-nvcc", script)
    compiler.chmod(0o755)
    cli.environment["CXX"] = str(compiler)
    cli.assert_all_right(*RELU2, "--providers", EXAMPLE)


def test_the_example_runs_as_source_and_as_a_library(cli):
    for name, flags in {"own.so": ["-DGPUBENCH_NO_DLPACK_HEADER"], "system.so": []}.items():
        command = ["c++", "-shared", "-fPIC", f"-I{ROOT}/include", *flags, EXAMPLE, "-o", cli.folder / name]
        subprocess.run(command, check=True)
    assert (
        len(cli.assert_all_right(*RELU2, "--row-pad", 3, "--providers", f"{EXAMPLE},own.so,system.so")) == 3
    )
    declined = cli.rows(*TINY, "--providers", "own.so,fused")["own.so"]
    assert declined["status"] == "unsupported"
    assert declined["message"].startswith("it is only")


def test_a_library_that_is_no_plugin_is_told_so(cli):
    providers = f"{cli.write('empty.cpp', '')},{cli.write('text.so', 'no')}"
    rows = cli.rows(*TINY, "--providers", providers, status=1)
    assert "gpubench_launch" in rows["empty.cpp"]["message"]
    assert "does not load" in rows["text.so"]["message"]


def test_flags_reach_the_compiler_through_no_shell(cli):
    check = """
        #define QUOTED(text) #text
        #define EXPANDED(macro) QUOTED(macro)
        static_assert(sizeof EXPANDED(X) == sizeof "$(touch ran);touch ran");
    """
    source = cli.write("mine.cpp", EXAMPLE.read_text() + check)
    cli.assert_all_right(*RELU2, "--providers", source, "-D", "X=$(touch ran);touch ran")
    assert not list(cli.folder.rglob("ran"))


def test_a_spec_that_names_code_says_so(cli):
    cli.write("specs/mine.cpp", EXAMPLE.read_text())
    cli.assert_all_right(*RELU2, "--config", cli.write("specs/spec.json", '{"providers": "mine.cpp"}'))
    assert re.search("the spec runs this code: .*specs/mine.cpp", cli.errors)


@pytest.mark.gpu
def test_the_example_is_tuned_and_records_its_registers(cli):
    example = f"mine={ROOT}/examples/silu_and_mul.cu"
    rows = cli.assert_all_right(*TINY, "--providers", example, "--tune", "VEC=4,8", "--check", "full")
    assert sum("best" in row["details"] for row in rows) == 1
    assert int(rows[0]["details"]["registers"]) > 0
    assert rows[0]["details"]["spill_bytes"] == "0"


def test_a_cu_file_with_no_gpu_is_an_error_only_if_it_does_not_compile(cli):
    providers = f"fused,{cli.write('bad.cu', 'this is no kernel')}"
    if shutil.which("nvcc"):
        row = cli.rows(*TINY, "--providers", providers, status=1)["bad.cu"]
        assert (row["status"], "bad.cu(1): error" in row["message"]) == ("error", True)
    stand_ins = {"content": 'touch "${@: -1}"', "for_another_card": "echo 'ptxas fatal'; false"}
    for name, script in stand_ins.items():
        compiler = cli.folder / cli.write(name, f"#!/bin/bash\n{script}\n")
        compiler.chmod(0o755)
        cli.environment["CUDACXX"] = str(compiler)
        assert cli.rows(*TINY, "--providers", providers)["bad.cu"]["status"] == "unsupported"


@pytest.mark.parametrize("other", ["ATen/dlpack.h", "vendored/dlpack.h"])
def test_the_plugin_header_may_come_before_another_dlpack(cli, other):
    flags = [f"-I{ROOT}/include", f"-I{cli.folder}"]
    if other.startswith("ATen"):
        torch = importlib.util.find_spec("torch") or pytest.skip("it needs PyTorch in GPUBENCH_TEST_PYTHON")
        # A wheel has the headers in the package, and conda in the environment.
        flags += [f"-I{Path(torch.origin).parent}/include", f"-I{sys.prefix}/include"]
        use = "DLManagedTensorVersioned tensor;"
    else:
        cli.write(other, "#ifndef DLPACK_DLPACK_H_\ntypedef struct { void* data; } DLTensor;\n#endif\n")
        flags.append("-DGPUBENCH_NO_DLPACK_HEADER")
        use = "DLTensor tensor;"
    source = cli.write("mine.cpp", f"#include <gpubench/plugin.h>\n#include <{other}>\n{use}\n")
    subprocess.run(["c++", "-fsyntax-only", *flags, cli.folder / source], check=True)

"""`serve`, `Judge`, --watch and patterns: processes that stay warm, and give what a new run would."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from program import ROOT, TINY, strict_json

OP = """
import torch
from shared import POWER

def inputs(rows, d, dtype, device):
    return torch.randn(rows, d, dtype=dtype, device=device)

def reference(x):
    return x.abs() ** POWER
"""
SQUARE = "def run(x):\n    return x * x\n"
LOOKS = "import glob, os\nPOWER = 2 + os.path.exists('cubed') - len(glob.glob('less/*.txt'))\n"
QUICK = {"op": "power.py", "sizes": "2x64", "dtype": "fp32", "budget": 1}
LASTING_CHANGES = [
    "import colorsys; colorsys.added = 1",
    "sys.modules['colorsys'] = None",
    "shared.POWER = 3",
    "warnings.simplefilter('error')",
    "os.close(1)",
]
NEEDS_A_CLEAN_PROCESS = """
import colorsys, os, warnings, shared
assert shared.POWER == 2 and not hasattr(colorsys, "added")
assert os.path.sameopenfile(1, 2)
warnings.warn("only a warning")
"""
RINGS_A_PENDING_ALARM = """
import signal
if signal.alarm(0):
    open("rang", "w").close()
    signal.raise_signal(signal.SIGALRM)
"""

RELU2 = """
#include <csignal>
#include <cstdlib>
#include <unistd.h>
#include "factor.h"
void square(const float* x, float* y, int n) {
  %s;
  for (int i = 0; i < n; ++i) y[i] = x[i] > 0 ? FACTOR * x[i] * x[i] : 0;
}
"""
NATIVE = ("--op", "relu2", "--sizes", "2x64", "--dtype", "fp32", "--budget", 1, "--device", "host")


def edit(cli, name, contents):
    """Keeps the file's time, as an edit within one tick of the clock does."""
    before = (cli.folder / name).stat()
    cli.write(name, contents)
    os.utime(cli.folder / name, ns=(before.st_atime_ns, before.st_mtime_ns))


def outcome(row):
    return row.get("failure") or row["status"]


class Server:
    def __init__(self, cli, *flags):
        self.process = cli.start("serve", *flags, stdin=subprocess.PIPE, stderr=None)

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return strict_json(self.process.stdout.readline())

    def outcome(self, provider, **request):
        (row,) = self.ask(providers=provider, **request)["results"]
        self.message = row.get("message", "")
        print(provider, outcome(row), self.message)  # pytest shows it with a failure.
        return outcome(row)


def test_a_malformed_request_gets_an_error_line_and_the_next_is_served(cli):
    lines = {
        "{nonsense": (None, "request:1"),
        "[1]": (None, "object"),
        '{"id": [1]}': (None, "a string or a number"),
        '{"id": 1, "sizs": 8}': (1, "sizes"),
        '{"id": "two", "providers": "missing.cu"}': ("two", "cannot read missing.cu"),
        '{"id": 3, "sizes": 8, "sizes": 9}': (3, "twice"),
        '{"id": 4, "providers": "none/*.cu"}': (4, "no file matches"),
        '{"id": 6, "output": "csv:/dev/stdout"}': (6, "for the replies"),
        '{"id": 5, "op": "' + "x" * 2**20 + '"}': (None, "1 MiB"),
    }
    text = "\r\n\n".join([*lines, '{"id": 12345678901234567890, "sizes": "3x8", "providers": "fused"}'])
    process = cli.start("serve", *TINY, "--device", "host", stdin=subprocess.PIPE)
    *errors, last = map(strict_json, process.communicate(text)[0].splitlines())
    assert process.returncode == 0
    for reply, (number, cause) in zip(errors, lines.values(), strict=True):
        assert reply["id"] == number
        assert cause in reply["error"]
    assert last["id"] == 12345678901234567890
    assert [row["id"] for row in last["results"]] == ["silu_and_mul/fwd/bf16/3x8/fused"]


def test_a_served_python_candidate_is_never_stale_and_costs_only_its_own_row(cli, with_torch, device):
    cli.write("power.py", OP)
    cli.write("shared.py", "POWER = 2\n")
    cli.write("library/factor.py", "ONE = 1\n")
    cli.environment["PYTHONPATH"] = str(cli.folder / "library")
    server = Server(cli, *with_torch, "--device", device)

    def judge(contents, **request):
        return server.outcome(cli.write("tries/k.py", contents) + ":run", **QUICK | request)

    def judge_again():
        return server.outcome("tries/k.py:run", **QUICK)

    assert judge("def run(x):\n    import factor\n    return x * x * factor.ONE\n") == "ok"
    edit(cli, "library/factor.py", "ONE = 2\n")
    assert judge_again() == "values"

    cli.write("tries/data.txt", "1")
    assert judge("ONE = int(open('tries/data.txt').read())\nrun = lambda x: x * x * ONE") == "ok"
    edit(cli, "tries/data.txt", "2")
    assert judge_again() == "values"

    assert judge("def run(x):\n    return x.no_such_method()\n") == "crash"
    assert "line 2, in run\n    return x.no_such_method()" in server.message
    assert judge("def run(x:\n") == "compile"
    assert judge("import os\nrun = lambda x: os.abort()") == "crash"
    assert judge("import time\nrun = lambda x: time.sleep(100)", timeout=0.5) == "timeout"
    assert judge("import torch\ntorch.abs = torch.neg\n" + SQUARE) == "tampering"
    if device == "cuda":
        assert judge("import torch\nrun = lambda x: x[torch.full([1], 9, device='cuda')]") == "crash"

    defines = "import torch\nkept = torch.library.define('mine::square', '(Tensor x) -> Tensor')\n" + SQUARE
    assert [judge(defines), judge_again()] == ["ok", "ok"]
    # The alarm of an earlier candidate goes off in the next one's step.
    assert judge("import signal\nsignal.alarm(3600)\n" + SQUARE) == "ok"
    assert judge(RINGS_A_PENDING_ALARM + SQUARE) == "ok"
    assert (cli.folder / "rang").exists()

    assert judge("import os, sys\nif os.fork() == 0:\n    sys.exit()\nos.wait()\n" + SQUARE) == "ok"
    for change in LASTING_CHANGES:
        assert judge(f"import os, sys, warnings, shared\n{change}\n{SQUARE}") == "ok"
        assert judge(NEEDS_A_CLEAN_PROCESS + SQUARE) == "ok", change
    workers = [judge("import os, shared\nraise Exception(os.getpid())") and server.message for _ in range(2)]
    assert workers[0] == workers[1]

    cli.write("power.py", OP + "try:\n    from override import POWER\nexcept ImportError:\n    pass\n")
    assert judge(SQUARE) == "ok"
    cli.write("override.py", "POWER = int(open('power.txt', 'r+').read())")
    cli.write("power.txt", "3")
    assert judge_again() == "values"
    edit(cli, "power.txt", "2")
    assert judge_again() == "ok"
    cli.write("power.py", OP + "import os\nPOWER += os.path.getsize('power.txt') - 1\n")
    assert judge_again() == "ok"
    cli.write("power.txt", "22")
    assert judge_again() == "values"
    cli.write("power.py", OP)
    assert judge_again() == "ok"
    edit(cli, "shared.py", "POWER = 3\n")
    assert judge_again() == "values"
    cli.write("power.py", "import os\nos.abort()")
    assert "Aborted" in server.ask(**QUICK)["error"]
    cli.write("power.py", OP.replace("x.abs() ** POWER", "x * x"))
    assert judge_again() == "ok"


def test_a_served_library_that_is_rebuilt_is_loaded_again(cli):
    source = (ROOT / "examples/relu2.cpp").read_text()
    build = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{ROOT}/include", "-o", "k.so", "k.cpp"]
    server, outcomes = Server(cli, *NATIVE), []
    for text in (source, source.replace("GPUBENCH_OK", "GPUBENCH_FAILED")):
        cli.write("k.cpp", text)
        subprocess.run(build, cwd=cli.folder, check=True)
        outcomes.append(server.outcome("k.so"))
    assert outcomes == ["ok", "crash"]


def resident_bytes(process):
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(resident_bytes, children))


def test_a_judge_gives_futures_and_keeps_no_candidates_memory(cli, with_torch, monkeypatch):
    import gpubench

    cli.write("power.py", OP)
    cli.write("shared.py", "POWER = 2\n")
    for number in range(8):
        cli.write(f"k{number}.py", "BALLAST = b'x' * 2**25\n" + SQUARE)
    monkeypatch.chdir(cli.folder)
    with gpubench.Judge(device="host", **QUICK) as judge:
        sizes = []
        for number in range(8):
            _, row = judge.submit({"torch": "torch", "my try": f"k{number}.py:run"}).result()
            assert (row["provider"], row["status"]) == ("my try", "ok")
            assert row["speedup"] > 0
            sizes.append(resident_bytes(judge._process.pid))
        assert sizes[-1] - sizes[2] < 2**25
        with pytest.raises(ValueError, match="cannot read"):
            judge.submit("missing.py:run").result()
        with pytest.raises(TypeError, match="name files"):
            judge.submit(abs)
        pending = judge.submit(cli.write("hangs.py", "import time\ntime.sleep(100)") + ":run")
        judge._process.kill()
        with pytest.raises(RuntimeError, match="has ended"):
            pending.result()


def test_a_judge_leaves_nobody_waiting(with_torch):
    import gpubench

    with gpubench.Judge(op="relu2", sizes="2x64", budget=1, device="host") as judge:
        holder = subprocess.Popen(["sleep", "60"], pass_fds=[judge._requests.fileno()])  # as a fork does
        future = judge.submit("naive")
    assert holder.poll() is None
    holder.kill()
    holder.wait()
    assert future.result(0)[0]["status"] == "ok"
    with gpubench.Judge() as judge, pytest.raises(RuntimeError, match="overflow"):
        judge.submit(seed=10**400).result(30)


def test_each_match_of_a_pattern_streams_its_row_before_the_next_is_run(cli):
    cli.write("tries/factor.h", "#define FACTOR 1\n")
    bodies = {"a": "", "b": "abort()", "c": "pause()", "d": "undeclared"}
    bodies |= {"e": 'static int once = fork() + chdir("/")', "f": 'if (access("tries", F_OK)) return'}
    for name, body in bodies.items():
        cli.write(f"tries/{name}.cpp", RELU2 % body)
    flags = ("--providers", "tries/*.cpp,naive", "--timeout", 1, "--format", "jsonl", "-o", "all.jsonl")
    process = cli.start(*NATIVE, *flags)
    lines, times = zip(*((line, time.monotonic()) for line in process.stdout), strict=True)
    assert process.wait() == 1
    rows = list(map(strict_json, lines))
    assert [row["provider"] for row in rows] == ["naive", *(f"tries/{name}.cpp" for name in bodies)]
    assert list(map(outcome, rows)) == ["ok", "ok", "crash", "timeout", "compile", "ok", "ok"]
    assert times[3] - times[1] > 0.9
    assert "d.cpp:7" in rows[4]["message"]
    assert rows[5]["speedup"]["value"] > 0
    assert cli.read("all.jsonl") == "".join(lines)


def test_a_native_candidates_environment_folder_and_umask_are_its_own(cli):
    cli.write("factor.h", "#include <sys/stat.h>\n#define FACTOR 1\n")
    changed = (
        '(getenv("MINE") != 0) + (getenv("PATH") == 0) + !!access("factor.h", F_OK) + (umask(mask) == 0123)'
    )
    changes = 'static int once = setenv("MINE", "1", 1) + unsetenv("PATH") + chdir("/") + umask(0123)'
    for name, first, count in (("changes", changes, 4), ("plain", "", 0)):
        cli.write(
            f"{name}.cpp",
            RELU2 % f"{first}; int mask = umask(0); umask(mask); if ({changed} != {count}) return",
        )
    server = Server(cli, *NATIVE)
    for _ in range(2):
        rows = server.ask(providers="changes.cpp,plain.cpp")["results"]
        assert list(map(outcome, rows)) == ["ok", "ok"]


def test_watch_runs_again_after_an_edit_of_a_header_or_a_new_match(cli):
    cli.write("a.cpp", RELU2 % "")
    cli.write("factor.h", "#error unfinished\n")
    process = cli.start(*NATIVE, "--providers", "*.cpp", "--format", "jsonl", "--watch")

    def outcomes(count):
        rows = [strict_json(process.stdout.readline()) for _ in range(count)]
        assert any("waiting for a file" in line for line in process.stderr)
        return list(map(outcome, rows))

    assert outcomes(1) == ["compile"]
    cli.write("factor.h", "#define FACTOR 2\n")
    assert outcomes(1) == ["values"]
    edit(cli, "factor.h", "#define FACTOR 1\n")
    assert outcomes(1) == ["ok"]
    cli.write("b.cpp", RELU2 % "return")
    assert outcomes(2) == ["ok", "values"]
    process.terminate()
    assert process.wait() == 143
    assert "no file matches" in cli.refusal(*NATIVE, "--providers", "*.cu", "--watch")


def test_watch_follows_the_modules_of_an_op_and_of_a_provider_that_crashed(cli, with_torch):
    cli.write("power.py", OP)
    cli.write("shared.py", "POWER = \n")
    (cli.folder / "less").mkdir()
    cli.write("tries/k.py", "from helper import run\n")
    flags = [f"--{name}={value}" for name, value in QUICK.items() if name != "budget"]
    process = cli.start(
        "check", *flags, *with_torch, "--providers=tries/k.py:run", "--format=jsonl", "--watch"
    )
    assert "shared.py:1: SyntaxError" in process.stderr.readline()
    for name, contents, expected in [
        ("shared.py", "POWER = 2\n", "load"),
        ("tries/helper.py", "import os\nos.abort()\n", "crash"),
        ("tries/helper.py", SQUARE, "ok"),
        ("shared.py", LOOKS, "ok"),
        ("cubed", "", "values"),
        ("less/one.txt", "", "ok"),
    ]:
        assert any("waiting for a file" in line for line in process.stderr)
        cli.write(name, contents)
        assert outcome(strict_json(process.stdout.readline())) == expected


ON_RAY = """
import json, os, signal, sys
import ray
from ray_judges import judge_all, start_cards

signal.alarm(120)
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=sys.argv[1])
cards = start_cards(2, op="relu2", sizes="4x4096", iters=500, device="host")
process_of_first = lambda: ray.get(cards[0].__ray_call__.remote(lambda _: os.getpid()))
victim, rows = process_of_first(), []
for row in judge_all(cards, ["missing.cu", *(f"k{number}=naive" for number in range(15))], at_once=2):
    rows.append(row)
    if len(rows) == 8:
        os.kill(victim, signal.SIGKILL)
assert process_of_first() != victim
print(json.dumps(rows))
"""


def test_the_ray_example_loses_no_candidate_when_an_actor_is_killed(cli):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("it needs Ray in GPUBENCH_TEST_PYTHON")
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    cli.write("ray_bootstrap_config.yaml", "{}")
    cli.environment |= {
        "HOME": str(cli.folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # It then uses only the loopback address, on Linux too.
        "PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), *filter(None, sys.path)]),
    }
    with tempfile.TemporaryDirectory() as short_path:  # for its sockets
        rows = json.loads(cli.run_script(sys.executable, "-c", ON_RAY, short_path).splitlines()[-1])
    expected = [("missing.cu", "error"), *((f"k{number}", "ok") for number in range(15))]
    assert sorted((row["provider"], row["status"]) for row in rows) == sorted(expected)

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from program import ROOT, TINY, strict_json

WIDTHS = ",".join(map(str, range(1, 3000)))
LONG = ("--op", "silu", "--sizes", WIDTHS, "--tokens", 16, "--device", "host", "-o", "out.json")
SHORT = (*TINY, "--device", "host")

# Its child leaves the process group, as ninja's compilers do.
SLOW_COMPILER = "#!/bin/sh\nsetsid sleep 100 &\necho $! > child\nwait\nexit 1\n"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def text_of(path):
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def interrupt(cli, number):
    """Signals a long run once it has finished two rows, and returns its exit status."""
    process = cli.start(*LONG)
    wait_until(lambda: text_of(cli.folder / "out.json.partial").count("\n") >= 3)
    process.send_signal(number)
    process.communicate(timeout=60)  # It returns only once no worker holds stderr.
    return process.returncode


def start_compiling(cli, *flags):
    """Returns a run whose compiler waits for a child, and that child's id. The compile fails when it ends."""
    compiler = cli.folder / cli.write("slow", SLOW_COMPILER)
    compiler.chmod(0o755)
    cli.environment["CXX"] = str(compiler)
    process = cli.start(*SHORT, "--providers", ROOT / "examples/relu2.cpp", *flags)
    wait_until(lambda: text_of(cli.folder / "child").endswith("\n"))
    return process, int(cli.read("child"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_writes_the_finished_rows(cli, number):
    assert interrupt(cli, number) == 128 + number
    results = strict_json(cli.read("out.json"))
    assert (results["complete"], results["results"][1]["status"]) == (False, "ok")
    assert [path.name for path in cli.folder.iterdir()] == ["out.json"]


def test_rows_outlive_a_kill_and_the_earlier_file_is_kept(cli):
    cli.write("out.json", "earlier")
    assert interrupt(cli, signal.SIGKILL) == -signal.SIGKILL
    assert cli.read("out.json") == "earlier"
    results = cli.json("report", cli.write("cut", cli.read("out.json.partial") + '{"id": "cut o'))
    assert (results["complete"], results["results"][1]["status"]) == (False, "ok")


def test_an_unwritable_output_is_found_before_the_work(cli):
    assert "cannot write no/such/folder.csv" in cli.refusal(*LONG, "-o", "no/such/folder.csv", status=3)


def test_a_full_disk_costs_only_the_file_that_is_on_it(cli):
    cli.run(*SHORT, "-o", "json:/dev/full", "-o", "other.csv", status=3)
    assert "No space left" in cli.errors
    assert "silu_and_mul" in cli.read("other.csv")


def test_a_write_that_is_cut_short_keeps_the_earlier_file_and_prints_the_table(cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))

    table = cli.run(*SHORT, "-o", cli.write("out.json", "earlier"), status=3, preexec_fn=limit_file_size)
    assert cli.read("out.json") == "earlier"
    assert "fused" in table


def test_a_closed_pipe_still_writes_the_files(cli):
    process = cli.start(*SHORT, "-o", "out.json", stderr=subprocess.DEVNULL)
    process.stdout.close()
    assert process.wait() == 3
    assert [path.name for path in cli.folder.iterdir()] == ["out.json"]
    assert strict_json(cli.read("out.json"))["complete"]


def test_a_link_is_written_through(cli):
    (cli.folder / "link.json").symlink_to("real.json")
    cli.run(*SHORT, "-o", "link.json")
    assert (cli.folder / "link.json").is_symlink()
    assert strict_json(cli.read("real.json"))["complete"]


def test_a_full_disk_keeps_the_journal_and_names_it(cli):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    sweep = ("--op", "relu2", "--tokens", 1, "--sizes", "1..1k", "--iters", 5, "--device", "host")
    cli.run(*sweep, "-o", "out.json", status=3, preexec_fn=limit_file_size)
    message = cli.errors
    rows = cli.json("report", "out.json.partial")["results"]
    assert f"out.json.partial` reads {len(rows)} of the 22 rows" in message


def test_ctrl_c_before_the_first_row_keeps_the_earlier_file_and_journal(cli):
    cli.write("out.json.partial", "killed")
    process, _ = start_compiling(cli, "-o", cli.write("out.json", "earlier"))
    process.send_signal(signal.SIGINT)
    assert "nothing was written" in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    kept = {path.name: path.read_text() for path in cli.folder.glob("out.*")}
    assert kept == {"out.json": "earlier", "out.json.partial": "killed"}


def test_the_journal_is_the_newest_runs_and_earlier_ones_are_kept(cli):
    cli.write("out.json.partial", "second")
    cli.write("out.json.partial2", "first")
    interrupt(cli, signal.SIGKILL)
    assert cli.json("report", "out.json.partial")["results"][0]["op"] == "silu"
    assert (cli.read("out.json.partial2"), cli.read("out.json.partial3")) == ("first", "second")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_ends_the_compiler_and_its_children(cli, number):
    process, child = start_compiling(cli)
    process.send_signal(number)
    wait_until(lambda: not Path(f"/proc/{child}").exists())


@pytest.mark.parametrize("flags", [[], ["--dry-run"]], ids=["worker", "no worker"])
def test_a_kill_ends_what_an_ops_file_has_started(cli, flags):
    python = cli.folder / cli.write("python", SLOW_COMPILER.replace("> child", ">> children"))
    python.chmod(0o755)
    process = cli.start("--op", cli.write("op.py", ""), "--python", python, *flags)
    wait_until(lambda: text_of(cli.folder / "children").count("\n") == 1)
    process.kill()
    wait_until(lambda: not any(Path(f"/proc/{child}").exists() for child in cli.read("children").split()))


def test_runs_that_share_an_output_leave_no_journal(cli):
    first, child = start_compiling(cli, "-o", "out.json")
    cli.run(*SHORT, "-o", "out.json")
    assert [path.name for path in cli.folder.glob("out.json.*")] == ["out.json.partial2"]
    os.kill(child, signal.SIGTERM)
    first.communicate()
    assert [path.name for path in cli.folder.glob("out.*")] == ["out.json"]


def test_a_pause_does_not_count_towards_the_timeout(cli):
    process, child = start_compiling(cli, "--timeout", 0.1, "--json")
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)
    process.send_signal(signal.SIGCONT)
    time.sleep(0.1)
    os.kill(child, signal.SIGTERM)
    assert "does not compile" in strict_json(process.communicate()[0])["results"][0]["message"]


@pytest.mark.parametrize(("closed", "status"), [((0,), 0), ((2,), 0), ((0, 2), 0), ((1,), 3)], ids=str)
def test_closed_streams_cost_only_what_would_go_to_them(cli, closed, status):
    cli.run(*SHORT, "-o", "out.json", status=status, preexec_fn=lambda: list(map(os.close, closed)))
    assert status or strict_json(cli.read("out.json"))["complete"]


@pytest.mark.parametrize("name", ["k.cpp", "helper.h", "link.txt", "spec.json"])
def test_an_output_never_replaces_an_input_or_source_code(cli, name):
    files = {"k.cpp": '#include "helper.h"', "helper.h": "// mine", "spec.json": '{"providers": "k.cpp"}'}
    for file, text in files.items():
        cli.write(file, text)
    (cli.folder / "link.txt").symlink_to("k.cpp")
    assert "would be lost" in cli.refusal(*SHORT, "--config", "spec.json", "-o", f"csv:{name}")
    assert {file: cli.read(file) for file in files} == files

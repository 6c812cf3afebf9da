import resource
import signal
import subprocess
import time

import pytest

from program import TINY, strict_json

WIDTHS = ",".join(map(str, range(1, 3000)))
LONG = ("--op", "silu", "--sizes", WIDTHS, "--tokens", 16, "--device", "host", "-o", "out.json")
SHORT = (*TINY, "--device", "host")


def interrupt(cli, number):
    """Signals a long run once it has finished two rows, and returns its exit status."""
    journal = cli.folder / "out.json.partial"
    process = cli.start(*LONG)
    deadline = time.monotonic() + 60
    while not journal.exists() or journal.read_text().count("\n") < 3:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    process.send_signal(number)
    process.communicate(timeout=60)  # It returns only once no worker holds stderr.
    return process.returncode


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
    assert strict_json(cli.read("out.json"))["complete"]


def test_a_link_is_written_through(cli):
    (cli.folder / "link.json").symlink_to("real.json")
    cli.run(*SHORT, "-o", "link.json")
    assert (cli.folder / "link.json").is_symlink()
    assert strict_json(cli.read("real.json"))["complete"]

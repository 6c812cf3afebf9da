"""The commands of examples/github-actions.yml, run as written. Only the measuring is stood in for."""

import gzip
import json
import re
import subprocess
import textwrap

import pytest

from nights import commit, nights, row, run
from program import PROGRAM, ROOT

WORKFLOW = (ROOT / "examples/github-actions.yml").read_text()

NEEDED = ("id", "status", "latency_us", "samples_us", "limit_us")  # The year reads 67,000 files in all.

# A sweep copies the run that was prepared for its commit to its last argument, and ends as a real one would.
STAND_IN = f"""#!/bin/bash
[[ $1 == --* ]] || exec "{PROGRAM}" "$@"
cp "$PREPARED/$GITHUB_SHA" "${{@: -1}}"
exit "${{SWEEP_STATUS:-0}}"
"""


def script_of(name):
    step = re.search(rf"^      - name: {name}\n((?:        .*\n)+)", WORKFLOW, re.M)[1]
    return textwrap.dedent(re.search(r"^        run: (?:\|\n)?(.*)", step, re.M | re.S)[1])


@pytest.fixture
def job(cli):
    """Runs steps as GitHub does, and returns the last one's status and the summary."""
    (cli.folder / cli.write("bin/gpubench", STAND_IN)).chmod(0o755)
    cli.environment |= {
        "PATH": f"{cli.folder}/bin:{cli.environment['PATH']}",
        "PREPARED": str(cli.folder / "prepared"),
        "GITHUB_STEP_SUMMARY": str(cli.folder / "step-summary"),
    }

    def run_steps(*names, **variables):
        cli.write("step-summary", "")
        statuses = [
            subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script_of(name)],
                cwd=cli.folder,
                env=cli.environment | variables,
                capture_output=True,
            ).returncode
            for name in names
        ]
        assert not any(statuses[:-1])
        return statuses[-1], cli.read("step-summary")

    return run_steps


def test_the_nightly_job_over_a_year(cli, job):
    year = range(365)
    levels = {
        "gains": [0.92 if night >= 30 else 1 for night in year],
        "has a bad night": [1.3 if night == 60 else 1 for night in year],
        "is broken and fixed": [1.12 if 100 <= night < 110 else 1 for night in year],
        "drifts and is reverted": [1.02 ** (night - 149) if 150 <= night < 158 else 1 for night in year],
        "is slowed on purpose": [1.1 if night >= 200 else 1 for night in year],
        "comes and goes": [1 if 220 <= night < 240 else None for night in year],
    }
    failed, summaries = {}, []
    for night, one in enumerate(nights(levels, noise=0.002)):
        one |= {"summary": [], "results": [{key: full[key] for key in NEEDED} for full in one["results"]]}
        one["device"] |= {"driver": "590.1"} if night >= 260 else {}
        one["device"] |= {"name": "NVIDIA B200"} if night >= 300 else {}
        cli.write(f"prepared/{commit(night)}", gzip.compress(json.dumps(one).encode()))
        accepted = commit(200)[:12] if night >= 205 else ""
        variables = {"GITHUB_SHA": commit(night), "GITHUB_RUN_ID": str(night), "ACCEPT": accepted}
        status, summary = job("Measure", "Judge the history", **variables)
        failed |= {night: status} if status else {}
        summaries.append(summary)
    slow = [60, *range(100, 110), *range(152, 158), *range(200, 205)]
    assert failed == dict.fromkeys(slow, 4) | {300: 5}
    assert f"| slower | {commit(99)[:12]} | {commit(100)[:12]} |" in summaries[105]
    assert "| drift |" in summaries[153]
    assert "the card changed" in summaries[300]
    assert cli.read("history.html").count("<figure") == 11


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [({}, {}, 0), ({}, {"factor": 1.1}, 4), ({}, {"status": "wrong"}, 4), ({"status": "wrong"}, {}, 0)],
)
def test_the_pull_request_job(cli, job, old, new, status):
    for night, (folder, fields) in enumerate({"base": old, "head": new}.items()):
        cli.write(f"prepared/{commit(night)}", json.dumps(run(night, [row("a", **fields), row("b")])))
        (cli.folder / folder).mkdir()
    variables = {"BASE": commit(0), "HEAD": commit(1), "SWEEP_STATUS": str(int("status" in old | new))}
    assert job("Measure both commits", "Compare them", **variables) == (status, cli.read("summary.md"))
    assert f"New: commit {commit(1)}. Old: commit {commit(0)}." in cli.read("summary.md")


def test_the_sweeps_of_the_workflow_are_valid(cli):
    (sweep,) = set(re.findall(r"gpubench (--.*?) -o", WORKFLOW))
    assert cli.case_ids(*sweep.split())

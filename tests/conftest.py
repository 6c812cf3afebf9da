"""What all the pytest suites share: where the package is, and what a skip means."""

import os
import sys
from pathlib import Path

import pytest

HAS_GPU = Path("/dev/nvidiactl").exists()

# The package is assembled beside the executable. It goes first, so that an installed copy is not tested.
_program = Path(os.environ.setdefault("GPUBENCH_PROGRAM", str(Path(__file__).parents[1] / "build/gpubench")))
sys.path.insert(0, str(_program.resolve().parent / "python"))


def pytest_addoption(parser):
    parser.addoption(
        "--skip-status", type=int, help="exit with this status if a test was skipped and none failed"
    )


@pytest.fixture
def has_gpu():
    return HAS_GPU


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("it needs a GPU")


def pytest_sessionfinish(session, exitstatus):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return
    skips = reporter.stats.get("skipped", [])
    avoidable = [skip for skip in skips if HAS_GPU or "gpu" not in getattr(skip, "keywords", ())]
    if avoidable and os.environ.get("GPUBENCH_TEST_NO_SKIPS") == "1":
        reporter.write_line("\nGPUBENCH_TEST_NO_SKIPS=1 makes a skip a failure.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    elif skips and session.config.option.skip_status:
        session.exitstatus = session.config.option.skip_status
    elif reporter.stats.get("deselected") and session.config.option.skip_status:
        # ctest has a host entry for every file, even one whose tests all need a GPU.
        session.exitstatus = pytest.ExitCode.OK

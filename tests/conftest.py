"""What all the pytest files share: where the package is, the devices, and what a skip means."""

import atexit
import gc
import importlib.util
import itertools
import os
import sys
from pathlib import Path

import pytest

HAS_GPU = Path("/dev/nvidiactl").exists()

# Parts of the names of the tests that take longest on a GPU.
LONGEST = (
    "eager_torch_earns_standard",
    "random_formulas_earn_standard",
    "the_ci_preset",
    "guide.md",
    "formulas.md",
    "torch_compile_takes",
    "solutions_on_a_gpu",
    "pybind_over_two_sources",
    "an_extension_on_the_default_stream",
    "inductor_trains",
    "honest_styles_pass",
    "torch_has_every_choice",
    "row_wise_examples",
)

# The package is assembled beside the executable. It goes first, so that an installed copy is not tested.
_program = Path(os.environ.setdefault("GPUBENCH_PROGRAM", str(Path(__file__).parents[1] / "build/gpubench")))
sys.path.insert(0, str(_program.resolve().parent / "python"))

pytest.register_assert_rewrite("program")

from program import Cli  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--skip-status", type=int, help="exit with this status if a test was skipped and none failed"
    )


@pytest.fixture(autouse=True)
def _seeded_torch() -> None:
    """Only if a test file has imported it, since that takes seconds."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test once on each device. `cli` follows it."""
    return request.param


@pytest.fixture
def torch_device(device):
    return "cpu" if device == "host" else device


@pytest.fixture
def cli(request, tmp_path):
    """It uses the GPU in a test that has the `gpu` marker, and the host in any other."""
    folder = tmp_path / "with space"  # The space finds paths that are not quoted.
    folder.mkdir()
    command = Cli(folder, "cuda" if request.node.get_closest_marker("gpu") else "host")
    yield command
    command.stop()


@pytest.fixture(scope="session")
def with_torch():
    """The flags that Python providers need. PyTorch is only looked for, since importing it takes seconds."""
    if importlib.util.find_spec("torch") is None:
        pytest.skip("it needs PyTorch in GPUBENCH_TEST_PYTHON")
    return ("--python", sys.executable)


@pytest.fixture
def has_gpu():
    return HAS_GPU


def pytest_collection_finish():
    """Going through PyTorch's objects takes the garbage collector seconds, most of all as Python exits."""
    gc.freeze()
    atexit.register(gc.freeze)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """xdist gives each worker an equal slice of the tests. This starts every slice with the longest ones."""
    if not hasattr(config, "workerinput"):
        return
    workers = config.workerinput["workercount"]
    longest = list(dict.fromkeys(item for part in LONGEST for item in items if part in item.name))
    others = (item for item in items if item not in longest)
    ordered = []
    for worker in range(workers):
        end = len(ordered) + (len(items) - len(ordered)) // (workers - worker)
        ordered += longest[worker::workers]
        ordered += itertools.islice(others, max(end - len(ordered), 0))
    items[:] = [*ordered, *others]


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

import importlib.util
import sys

import pytest

pytest.register_assert_rewrite("program")

from program import Cli  # noqa: E402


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

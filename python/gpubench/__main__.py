"""The `gpubench` command of the wheel."""

import importlib.util
import os
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    # The second is a build tree's.
    program = next(path for path in (package / "bin/gpubench", package / "../../gpubench") if path.is_file())
    # The default of --python. An environment with no PyTorch, as pipx makes, leaves that to `python3`.
    os.environ["GPUBENCH_INSTALLED_PYTHON"] = sys.executable if importlib.util.find_spec("torch") else ""
    os.execv(program, ["gpubench", *sys.argv[1:]])


if __name__ == "__main__":
    main()

"""The `gpubench` command of the wheel."""

import os
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    # The second is a build tree's.
    program = next(path for path in (package / "bin/gpubench", package / "../../gpubench") if path.is_file())
    os.execv(program, ["gpubench", *sys.argv[1:]])


if __name__ == "__main__":
    main()

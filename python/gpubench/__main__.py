"""The `gpubench` command of the wheel."""

import os
import sys

from gpubench._engine.abi import program_and_environment


def main() -> None:
    program, environment = program_and_environment()
    os.execve(program, ["gpubench", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Runs clang-tidy on the given C and C++ files, or on all of them. It needs a configured build/.

Reading the standard headers is most of the cost, so the files of a layer, or of its tests, are pasted
into one. A file that only included them would not do: the analyzer and several checks look at the main
file alone.

clang cannot read this CUDA, so .cu files are held to nvcc's warnings, and *.portable.cpp is read as C++.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Earlier versions run every check over the system's headers too, only to drop the findings.
TIDY = "clang-tidy-22"
# It defines the same functions as the rest of its layer.
HOST_ONLY = ROOT / "src/devices/cuda/host_only.cpp"
# Following long calls spends the analyzer's budget inside the standard library. In shallow mode it follows
# short ones, and analyses each long function by itself.
ANALYZER = ["-Xclang", "-analyzer-config", "-Xclang", "mode=shallow,max-nodes=20000"]


def build_flags(commands: dict[str, str]) -> list[str]:
    """Returns every macro, include folder and warning that the build gives to any C++ file."""
    flags: dict[str, None] = {}
    for name, command in commands.items():
        if not name.endswith(".cu"):
            words = shlex.split(command.replace("-isystem ", "-isystem"))
            flags.update({word: None for word in words if word.startswith(("-D", "-I", "-isystem", "-W"))})
    # clang blames us for what libstdc++'s own templates use. The build still warns of our deprecated calls.
    return [*flags, "-Wno-error", "-Wno-unknown-warning-option", "-Wno-deprecated-declarations"]


def unit_of(file: Path) -> Path:
    is_joined = file.is_relative_to(ROOT / "src") or file.stem.endswith("_test")
    if file == HOST_ONLY or not is_joined:
        return file
    return next(folder for folder in file.parents if (folder / "CMakeLists.txt").exists())


def tidy(files: list[Path], flags: list[str]) -> bool:
    lines = [(file, *line) for file in files for line in enumerate(file.read_bytes().splitlines(), 1)]
    with tempfile.NamedTemporaryFile(suffix=files[0].suffix) as unit:
        unit.writelines(text + b"\n" for _, _, text in lines)
        unit.flush()
        command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", unit.name, "--", *flags]
        command += ["-std=c11" if files[0].suffix == ".c" else "-std=c++20", *ANALYZER]
        # Most of the libraries' templates are never instantiated.
        command += ["-fdelayed-template-parsing", "-Wno-delayed-template-parsing-in-cxx20"]
        command += [f"-iquote{folder}" for folder in sorted({file.parent for file in files})]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    place = re.escape(unit.name) + r":(\d+)"
    report = re.sub(place, lambda found: "{}:{}".format(*lines[int(found[1]) - 1][:2]), done.stdout)
    print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", report), end="", flush=True)
    return done.returncode == 0


def main() -> int:
    files = [Path(name).resolve() for name in sys.argv[1:]]
    if not files:
        listed = subprocess.check_output(["git", "ls-files", "*.c", "*.cpp"], cwd=ROOT, text=True)
        files = [ROOT / name for name in listed.splitlines()]
    database = json.loads((ROOT / "build/compile_commands.json").read_text())
    commands = {entry["file"]: entry["command"] for entry in database}
    flags = build_flags(commands)
    if "-DGPUBENCH_HAS_CUDA" not in flags:
        print("This build is host-only, so only the files that it compiles are read.", flush=True)
        joined = [name for name in commands if "/build/src/" in name or "/Unity/" in name]
        compiled = "".join([*commands, *(Path(name).read_text() for name in joined)])
        files = [file for file in files if str(file) in compiled]
    units = defaultdict(list)
    for file in files:
        units[unit_of(file)].append(file)
    # The largest go first, so that no core waits for the last.
    ordered = sorted(units.values(), key=lambda unit: -sum(file.stat().st_size for file in unit))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        passed = list(pool.map(partial(tidy, flags=flags), ordered))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Runs the built executable as a user would, in a folder of its own."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("GPUBENCH_PROGRAM", ROOT / "build/gpubench")).resolve()
PYTHON = os.environ.get("GPUBENCH_TEST_PYTHON", sys.executable)
HAS_GPU = Path("/dev/nvidiactl").exists()
TINY = ("--op", "silu_and_mul", "--sizes", "2x64", "--budget", "2")


def has_module(name):
    code = f"import importlib.util, sys; sys.exit(importlib.util.find_spec('{name}') is None)"
    return subprocess.run([PYTHON, "-c", code]).returncode == 0


needs_torch = unittest.skipUnless(has_module("torch"), "it needs PyTorch in GPUBENCH_TEST_PYTHON")


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"bare {constant} in JSON")

    return json.loads(text, parse_constant=refuse)


class CommandTest(unittest.TestCase):
    device = "host"

    def setUp(self):
        if self.device == "cuda" and not HAS_GPU:
            self.skipTest("it needs a GPU")
        folder = tempfile.TemporaryDirectory(prefix="gpubench test ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.environment = os.environ | {"GPUBENCH_CACHE": str(self.folder / "cache")}

    def environment_with_package(self):
        return self.environment | {"PYTHONPATH": str(PROGRAM.parent / "python")}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    def read(self, name):
        return (self.folder / name).read_text()

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(
            [PROGRAM, *map(str, arguments)], cwd=self.folder, env=self.environment, text=True, **options
        )

    def gpubench(self, *arguments, status=0, **options):
        """Returns its stdout, and keeps its stderr."""
        process = self.start(*arguments, **options)
        output, self.errors = process.communicate()
        self.assertEqual(process.returncode, status, f"{arguments}\n{self.errors}\n{(output or '')[:6000]}")
        return output

    def results(self, *arguments, status=0):
        return strict_json(self.gpubench(*arguments, "--device", self.device, "--json", status=status))

    def rows(self, *arguments, status=0):
        """By provider, for a run of one case."""
        return {row["provider"]: row for row in self.results(*arguments, status=status)["results"]}

    def assert_all_right(self, *arguments):
        rows = self.results(*arguments)["results"]
        self.assertEqual([(row["id"], row["message"]) for row in rows if row["status"] != "ok"], [])
        return rows

    def assert_refused(self, arguments, *fragments, status=2):
        self.assertEqual(self.gpubench(*arguments, status=status), "")
        self.assertEqual(self.errors.count("\n"), 1, self.errors)
        for fragment in fragments:
            self.assertIn(fragment, self.errors)

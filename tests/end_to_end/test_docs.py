"""The docs' examples run as they are shown. A block marked `sh gpu` needs a card."""

import re
import subprocess
import unittest

from harness import PROGRAM, PYTHON, ROOT, CommandTest, needs_torch

PAGES = sorted(ROOT.glob("docs/*.md"))


def blocks(marker):
    pattern = re.compile(rf"^```{marker}\n(.*?)^```$", re.M | re.S)
    return [(page.name, text) for page in PAGES for text in pattern.findall(page.read_text())]


@needs_torch
class Docs(CommandTest):
    def assert_run(self, marker, *program):
        self.assertTrue(blocks(marker))
        self.write("bin/python3", f'#!/bin/sh\nexec "{PYTHON}" "$@"\n')
        (self.folder / "bin/python3").chmod(0o755)
        environment = self.environment_with_package() | {
            "PATH": f"{PROGRAM.parent}:{self.folder}/bin:{self.environment['PATH']}",
        }
        for page, text in blocks(marker):
            done = subprocess.run(
                [*program, "-c", text], cwd=self.folder, env=environment, capture_output=True, text=True
            )
            self.assertEqual(done.returncode, 0, f"{page}\n{text}\n{done.stderr}")

    def test_commands_run(self):
        self.assert_run("sh", "bash", "-e")

    def test_python_runs(self):
        self.assert_run("python", PYTHON)


class GpuTimingDocs(CommandTest):
    device = "cuda"

    def test_commands_run(self):
        Docs.assert_run(self, "sh gpu", "bash", "-e")


class Links(unittest.TestCase):
    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page in (ROOT / "README.md", *PAGES):
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                if anchor:
                    headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                    self.assertIn(
                        anchor, [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                    )

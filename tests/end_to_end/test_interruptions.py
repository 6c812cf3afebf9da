import resource
import signal
import subprocess
import time
from pathlib import Path

from harness import TINY, CommandTest, strict_json

LONG = (
    "--op",
    "silu",
    "--sizes",
    ",".join(map(str, range(1, 3000))),
    "--tokens",
    16,
    "--device",
    "host",
    "-o",
    "out.json",
)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


class Interruptions(CommandTest):
    def interrupt(self, number):
        journal = self.folder / "out.json.partial"
        process = self.start(*LONG)
        wait_until(lambda: journal.exists() and journal.read_text().count("\n") >= 3)
        process.send_signal(number)
        process.communicate(timeout=60)  # returns only once no worker holds its stderr
        return process.returncode

    def test_a_signal_writes_the_finished_rows(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            self.assertEqual(self.interrupt(number), 128 + number)
            results = strict_json(self.read("out.json"))
            self.assertEqual((results["complete"], results["results"][1]["status"]), (False, "ok"))
            self.assertEqual([path.name for path in self.folder.iterdir()], ["out.json"])

    def test_rows_outlive_a_kill_and_the_earlier_file_is_kept(self):
        self.write("out.json", "earlier")
        self.interrupt(signal.SIGKILL)
        self.assertEqual(self.read("out.json"), "earlier")
        self.write("cut", self.read("out.json.partial") + '{"id": "cut o')
        results = strict_json(self.gpubench("report", "cut", "--json"))
        self.assertEqual((results["complete"], results["results"][1]["status"]), (False, "ok"))

    def test_an_unwritable_output_is_found_before_the_work(self):
        self.assert_refused((*LONG, "-o", "no/such/folder.csv"), "cannot write no/such/folder.csv", status=3)

    def test_a_full_disk_gets_a_clear_ending_and_loses_nothing(self):
        self.gpubench(*TINY, "-o", "json:/dev/full", "-o", "other.csv", status=3)
        self.assertIn("No space left", self.errors)
        self.assertIn("silu_and_mul", self.read("other.csv"))
        self.write("out.json", "earlier")
        table = self.gpubench(
            *TINY,
            "--device",
            "host",
            "-o",
            "out.json",
            status=3,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)),
        )
        self.assertEqual((self.read("out.json"), "fused" in table), ("earlier", True))

    def test_a_closed_pipe_still_writes_the_files(self):
        process = self.start(*TINY, "-o", "out.json", stderr=subprocess.DEVNULL)
        process.stdout.close()
        self.assertEqual(process.wait(), 3)
        self.assertTrue(strict_json(self.read("out.json"))["complete"])

    def test_a_link_is_written_through(self):
        (self.folder / "link.json").symlink_to(Path("real.json"))
        self.gpubench(*TINY, "-o", "link.json")
        self.assertTrue(
            (self.folder / "link.json").is_symlink() and strict_json(self.read("real.json"))["complete"]
        )

from harness import CommandTest


class Selftest(CommandTest):
    def test_every_planted_fault_is_caught_and_no_built_in_accused(self):
        report = self.gpubench("selftest", "--device", self.device, "--trials", 2, "--budget", 1)
        self.assertIn("20 of 20 faults caught; 0 of 40 built-in rows accused", report)
        self.assertRegex(report, r"false alarms.*\n(.* of 2.*\n){3}")


class GpuSelftest(Selftest):
    device = "cuda"

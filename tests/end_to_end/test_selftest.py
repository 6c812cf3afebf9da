import re

import pytest


@pytest.mark.parametrize(
    "device", ["host", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.serial])]
)
def test_every_planted_fault_is_caught_and_no_right_kernel_accused(cli, device):
    report = cli.run("selftest", "--device", device, "--trials", 2, "--budget", 1)
    faults = 46 if device == "cuda" else 45
    assert f"{faults} of {faults} faults caught; 0 of 66 built-in rows accused; 0 of 14 honest" in report
    assert re.search(r"false alarms.*\n(.* of 2.*\n){3}", report)

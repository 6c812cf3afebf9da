import re

import pytest


@pytest.mark.parametrize(
    "device", ["host", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.serial])]
)
def test_every_planted_fault_is_caught_and_no_built_in_accused(cli, device):
    report = cli.run("selftest", "--device", device, "--trials", 2, "--budget", 1)
    assert "20 of 20 faults caught; 0 of 40 built-in rows accused" in report
    assert re.search(r"false alarms.*\n(.* of 2.*\n){3}", report)

import os

import pytest
import torch


@pytest.fixture
def device():
    return torch.device(os.environ.get("GPUBENCH_TEST_DEVICE", "cpu"))

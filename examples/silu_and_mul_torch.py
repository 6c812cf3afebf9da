"""A PyTorch function as a provider.

gpubench --op silu_and_mul --mode fwd,bwd --providers fused,examples/silu_and_mul_torch.py:silu_and_mul
"""

import torch


def silu_and_mul(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """With two inputs it gets gate and up apart, and autograd supplies its backward."""
    return torch.nn.functional.silu(gate) * up

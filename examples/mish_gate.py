"""A new gated activation: Mish of the gate, times up. `fused` generates its kernel from this function.

gpubench --op examples/mish_gate.py --sizes 8192x2048 --mode fwd,bwd
gpubench --op examples/mish_gate.py --sizes 8192x2048 --param format=none,fp8,nvfp4 --param experts=32
gpubench new examples/mish_gate.py --fused > mish.cu
"""

import torch


def activation(gate: torch.Tensor, up: torch.Tensor, beta: float = 1.0) -> torch.Tensor:
    return gate * torch.tanh(torch.nn.functional.softplus(gate, beta)) * up

"""Importing this registers gpubench's fused kernels as `torch.ops.gpubench.<op>`."""

from gpubench._torch_ops import register_operators

register_operators()

"""A user's op in plain PyTorch: its file, its inputs, its fp64 truth and its grades."""

from gpubench._user_op.definition import Definition
from gpubench._user_op.errors import OpError, OpTooLarge
from gpubench._user_op.input_sets import INPUT_SETS
from gpubench._user_op.instance import Binding, Instance, Outline, Point
from gpubench._user_op.layout import Spec
from gpubench._user_op.loading import load_module
from gpubench._user_op.parameters import Parameter
from gpubench._user_op.signature import returned_tensors

__all__ = [
    "INPUT_SETS",
    "Binding",
    "Definition",
    "Instance",
    "OpError",
    "OpTooLarge",
    "Outline",
    "Parameter",
    "Point",
    "Spec",
    "load_module",
    "returned_tensors",
]

"""A file for each family of operators, which lists their NumPy functions in `REFERENCE_OPS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from im2cube.model import NodeContext

# Gives a node's output, or a list of its outputs. All its inputs are among the context's constants.
Function: TypeAlias = Callable[[NodeContext], Any]


@dataclass(frozen=True)
class ReferenceOp:
    """How the reference computes one operator."""

    op_type: str
    function: Function
    # It is given 16-bit floats as float32, and its first result takes its first input's type.
    is_arithmetic: bool = True


def arithmetic(functions: Mapping[str, Function]) -> tuple[ReferenceOp, ...]:
    """Declares operators that compute in float32 at least, and round their result once."""
    return tuple(ReferenceOp(*each) for each in functions.items())


def exact(functions: Mapping[str, Function]) -> tuple[ReferenceOp, ...]:
    """Declares operators that get their inputs as they are, and choose their own result's type."""
    return tuple(ReferenceOp(*each, is_arithmetic=False) for each in functions.items())

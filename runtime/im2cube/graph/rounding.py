"""The terms in which an operator says how much rounding can change each element of its result.

The bounds are worst cases, so they hold for any input, and for any order of summation unless they
use `sum_depth`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import ml_dtypes
import numpy as np

from im2cube.common.arrays import FLOAT16, FLOAT32, Array, DType, is_float, is_numeric
from im2cube.model import Node

Bound: TypeAlias = Array | float


@dataclass(frozen=True)
class Rounding:
    """How a step's method rounds, beyond what its types imply."""

    winograd: int = 0  # the width of the tiles in which convs of three taps are transformed
    weight_shrink: float = 1.0  # weights may be divided by this much, which makes more subnormal
    bias_error: float = 0.0  # of a bias that is rounded to join integer sums

    @classmethod
    def worst(cls, roundings: Sequence["Rounding"]) -> "Rounding":
        """The rounding whose error bounds cover those of all the given ones."""
        winograd = max(each.winograd for each in roundings)
        shrink = max(each.weight_shrink for each in roundings)
        return cls(winograd, shrink, max(each.bias_error for each in roundings))


@dataclass(frozen=True)
class Format:
    """How a step rounds: by at most `unit` times the value, plus `tiny`."""

    unit: float = 0.0
    tiny: float = 0.0
    largest: float = math.inf
    smallest: float = 0.0  # below this, values are subnormal and lose digits
    dtype: DType | None = field(default=None, compare=False)
    method: Rounding = field(default_factory=Rounding)

    @classmethod
    def of(cls, dtype: DType | None) -> "Format":
        if dtype is None or not is_float(dtype):
            return cls()
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        # fp16's subnormals are in everyday use. Those of wider types may be flushed to zero.
        tiny = float(info.smallest_subnormal) / 2 if dtype == FLOAT16 else float(info.tiny)
        return cls(float(info.eps) / 2, tiny, float(info.max), float(info.tiny), dtype)

    def rounding(self, value: Array) -> Array:
        return self.unit * np.abs(value) + self.tiny


@dataclass(frozen=True)
class Bounded:
    """A float64 value, and how far from it a correct device can be."""

    value: Array
    error: Bound = 0.0
    # A device may fold later scales and shifts into the last node with weights. These describe it.
    terms: int = 0  # products in each sum; a folded shift is rounded again with each of them
    underflow: float = 0.0  # the error of subnormal weights, which a folded scale does not shrink

    @property
    def exact(self) -> bool:
        return isinstance(self.error, float) and self.error == 0


@dataclass(frozen=True, eq=False)
class NodeRun:
    """A node as the float64 reference computed it, and the type that the device worked in."""

    node: Node
    operands: Sequence[Bounded]  # one for each of `node.reads`
    result: Array
    working: Format
    evaluate: Callable[[Node, Sequence[Array]], list[Array]]  # the reference, for other operands
    output: int = 0  # which of the node's outputs `result` is

    @property
    def data(self) -> Bounded:
        return self.operands[0]


@dataclass(frozen=True)
class ErrorBound:
    """What a node's own arithmetic may add to the error, before its result is rounded.

    The error that it inherits is found by moving each input to both ends of its range. That is
    sound only for element-wise and monotone nodes, so any other must set `covers_inputs`.
    """

    own: Callable[[NodeRun], Bound]
    covers_inputs: bool = False
    # For a node with weights: how many products each output sums.
    terms: Callable[[NodeRun], int] | None = None
    # A device may fold it into earlier weights, and so make them subnormal.
    scales_weights: bool = False


EXACT = ErrorBound(lambda _: 0.0)  # for a node that only selects or copies elements


def peak(value: Array) -> float:
    """The largest finite magnitude."""
    largest = float(np.abs(value).max(initial=0))
    return largest if math.isfinite(largest) else peak(value[np.isfinite(value)])


SUMS = Format.of(FLOAT32)  # the accumulator of every float step


def sum_depth(count: int) -> float:
    """The most additions that one term goes through, when a formula sums so many as a tree."""
    return min(count, 6 * math.log2(max(count, 1)) + 8)


def product_error(run: NodeRun) -> Bound:
    """The error of a product, whose constant factor is rounded and may be subnormal.

    For a division, that factor is the reciprocal.
    """
    sizes = sum(np.abs(operand.value) for operand in run.operands)
    return 2 * run.working.unit * np.abs(run.result) + run.working.tiny * sizes


def _measured_error(run: NodeRun) -> Bound:
    """The error of an operator that only the host runs, found by running it in the working type.

    No formula suits them all: a normalisation can lose any number of digits. But the host runs the
    reference's own code in the working type, so doing the same here shows what that type costs.
    """
    result, dtype = run.result, run.working.dtype
    usual = 16 * run.working.unit * (np.abs(result) + peak(result))
    if dtype is None:
        return usual
    values = (operand.value for operand in run.operands)
    rounded = [v.astype(dtype) if is_numeric(v) and is_float(v.dtype) else v for v in values]
    narrow = run.evaluate(run.node, rounded)[run.output]
    if narrow.shape != result.shape:  # its shape depends on the data
        return usual
    return np.asarray(usual + np.nan_to_num(np.abs(narrow - result), posinf=0))


MEASURED = ErrorBound(_measured_error)

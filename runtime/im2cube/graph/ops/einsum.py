"""Einsum of two operands, as a MatMul between Transposes."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from im2cube.graph import OnnxOp
from im2cube.graph.axes import (
    all_axes,
)
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, Evaluation
from im2cube.model import Emit, NodeContext, Unhandled

_PRODUCT = re.compile(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)")


def _einsum(context: NodeContext, emit: Emit) -> None:
    if not (match := _PRODUCT.fullmatch(context.attribute("equation").replace(" ", ""))):
        raise Unhandled("not two operands and a result, each spelled out")
    left, right, result = labels = match.groups()
    pairs = {pair for i in (0, 1) for pair in zip(labels[i], context.shape(i), strict=True)}
    sizes = dict(pairs)
    repeats = any(len({*each}) < len(each) for each in labels)
    if repeats or len(sizes) < len(pairs) or not {*left} ^ {*right} <= {*result}:
        raise Unhandled("a diagonal, a broadcast or a sum over one operand")
    stack = [label for label in result if label in left and label in right]
    rows, columns = ([label for label in result if label not in other] for other in (right, left))
    depth = [label for label in left if label not in result]

    def matrices(index: int, *groups: Sequence[str]) -> object:
        perm = [labels[index].index(label) for group in groups for label in group]
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        if context.is_constant(index):
            return context.value(index).transpose(perm).reshape(shape)
        return emit("Reshape", emit("Transpose", context.node.inputs[index], perm=perm), shape)

    product = emit("MatMul", matrices(0, stack, rows, depth), matrices(1, stack, depth, columns))
    order = stack + rows + columns
    spread = emit("Reshape", product, np.array([sizes[label] for label in order], np.int64))
    if order != [*result]:
        emit("Transpose", spread, perm=[order.index(label) for label in result])


def _error(run: Evaluation) -> Bound:
    """Each operand may be rounded, and the products are summed in fp32."""
    sizes = [np.abs(operand.value) for operand in run.operands]
    widest = [
        size + operand.error + run.working.rounding(size)
        for size, operand in zip(sizes, run.operands, strict=True)
    ]
    ones = [np.ones_like(size) for size in sizes]
    exact, most, terms = (run.evaluate(run.node, each)[0] for each in (sizes, widest, ones))
    return np.asarray(most - exact + (terms + 2) * SUMS.unit * most)


def _einsum_axes(context: NodeContext, index: int) -> Iterable[int]:
    """The axes of an operand that are summed over, or that form a diagonal."""
    equation = context.attribute("equation").replace(" ", "")
    if "->" not in equation or "..." in equation:
        return all_axes(context, index)
    operands, result = equation.split("->")
    labels = operands.split(",")[index]
    return [at for at, each in enumerate(labels) if each not in result or labels.count(each) > 1]


ONNX_OPS = (
    OnnxOp("Einsum", _einsum_axes, ErrorBound(_error, covers_inputs=True), decomposition=_einsum),
)

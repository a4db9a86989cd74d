"""Carries error bounds through the nodes of a step. Each operator's own is in `graph/ops`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import BOOL, Array, is_float, is_numeric
from im2cube.graph.registry import onnx_op
from im2cube.graph.rounding import MEASURED, Bound, Bounded, Format, NodeRun, peak
from im2cube.model import Node
from im2cube.reference import evaluate_node


def widen(array: Array) -> Array:
    return np.asarray(array, np.float64) if is_numeric(array) and is_float(array.dtype) else array


def evaluate(node: Node, values: Sequence[Array]) -> list[Array]:
    """The reference's float64 results. `values` holds one array for each of `node.reads`."""
    if len({*node.inputs}) < len(node.inputs):  # one tensor in two places may get two values
        node = replace(node, inputs=tuple(n and f"{n}:{at}" for at, n in enumerate(node.inputs)))
    given = iter(values)
    inputs = [next(given) if name else None for name in node.inputs + node.captures]
    return [widen(result) for result in evaluate_node(node, inputs)]


def propagate(node: Node, operands: Sequence[Bounded], working: Format) -> list[Bounded]:
    """A node's results, with bounds that allow for rounding each one to the working type."""
    results = evaluate(node, [operand.value for operand in operands])
    may_flip = results[0].dtype == BOOL and not all(operand.exact for operand in operands)
    may_flip |= node.op_type == "QuantizeLinear"
    if not operands or not (is_float(results[0].dtype) or may_flip):
        return [Bounded(result) for result in results]
    runs = [NodeRun(node, operands, y, working, evaluate, at) for at, y in enumerate(results)]
    op = onnx_op(node)
    bound = op.error_bound if op else MEASURED
    if may_flip:  # the error is how many steps off a correct device may be: for a bool, 1
        return [Bounded(run.result, bound.own(run)) for run in runs]
    terms = max(operand.terms for operand in operands)
    underflow = max(operand.underflow for operand in operands)
    if bound.terms:
        terms = bound.terms(runs[0])
        underflow = working.tiny * working.method.weight_shrink * terms * peak(operands[0].value)
    floor = underflow if bound.terms or bound.scales_weights else 0.0
    inherited = [0.0] * len(runs) if bound.covers_inputs else _inherited(node, operands, results)
    return [
        Bounded(result, error + bound.own(run) + working.rounding(result) + floor, terms, underflow)
        for run, result, error in zip(runs, results, inherited, strict=True)
    ]


def _inherited(node: Node, operands: Sequence[Bounded], results: Sequence[Array]) -> list[Bound]:
    """The error that each result inherits, found by pushing each input to both ends of its range.

    That is sound for element-wise and monotone nodes.
    """
    values = [operand.value for operand in operands]
    errors: list[Bound] = [0.0] * len(results)
    for index, operand in enumerate(operands):
        if operand.exact:
            continue
        low, high = (
            evaluate(node, [*values[:index], end, *values[index + 1 :]])
            for end in (operand.value - operand.error, operand.value + operand.error)
        )
        for at, result in enumerate(results):
            if is_float(result.dtype):
                change = np.fmax(np.abs(low[at] - result), np.abs(high[at] - result))
                errors[at] = errors[at] + change
    return errors

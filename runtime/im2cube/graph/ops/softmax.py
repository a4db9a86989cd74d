"""Softmax, which is always computed in fp32."""

import math
from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from im2cube.common.arrays import FLOAT32, Array, DType
from im2cube.graph.context import NodeContext
from im2cube.graph.indexing import softmax_axes
from im2cube.graph.model import Node
from im2cube.graph.onnx_op import Imported, OnnxOp, Role
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, Evaluation, peak
from im2cube.graph.steps import Graph, Operator, Step
from im2cube.graph.tensors import Tensor


@dataclass(frozen=True)
class Softmax(Operator):
    """Over the middle axis of the input seen as [outer, length, inner]."""

    outer: int
    length: int
    inner: int

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return FLOAT32

    def with_batch(self, step: Step, graph: Graph, size: int) -> Self | None:
        rows, rest = divmod(self.outer, graph.tensors[step.inputs[0]].shape[0])
        return None if rest else replace(self, outer=rows * size)


def _softmax(context: NodeContext) -> Imported:
    shape, axes = (
        context.stored(context.shape()),
        sorted(map(context.stored_axis, softmax_axes(context))),
    )
    first, end = axes[0], axes[-1] + 1
    op = Softmax(math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:]))
    return Imported(op if end - first == len(axes) else None, [context.shape()])


def _error(run: Evaluation) -> Bound:
    data = run.data
    shift = float(np.max(data.error)) + run.working.unit * peak(data.value)
    own = 8 * run.working.unit + _longest_row(run.node, run.result) * SUMS.unit
    return run.result * (float(np.expm1(2 * shift)) + own)


def _longest_row(node: Node, result: Array) -> int:
    # Before opset 13, Softmax joins all axes from `axis` on.
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    return int(result.shape[axis] if node.opset >= 13 else math.prod(result.shape[axis:]))


ONNX_OPS = (
    OnnxOp(
        "Softmax",
        ErrorBound(_error, covers_inputs=True),
        _softmax,
        takes_either_layout=True,
        role=Role.BOUNDS,
    ),
)

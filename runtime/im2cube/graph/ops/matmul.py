"""Matrix products: Gemm, MatMul, and Einsum of two operands."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from im2cube.common.arrays import Array, Shape, as_float32
from im2cube.errors import ModelError
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step
from im2cube.graph.axes import all_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.weighted import SUM_OF_PRODUCTS, Weighted
from im2cube.graph.ranges import Range, applied
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun
from im2cube.model import Emit, NodeContext, Unhandled
from im2cube.model.indexing import with_rank
from im2cube.model.windows import Window


@dataclass(frozen=True, eq=False)
class MatMul(Weighted):
    """A product with constant weights, from [..., K] to [..., O]: Gemm and MatMul."""

    weight: Array  # [O, K]
    bias: Array  # [O]
    activation: Activation | None = None

    channel_axis = -1

    def as_conv(self) -> Conv:
        """The pointwise conv that does the same to the channels of each pixel."""
        fields: dict[str, Any] = {**vars(self), "weight": self.weight[:, :, None, None]}
        return Conv(**fields, window=Window())


@dataclass(frozen=True)
class BatchedMatMul(Operator):
    """NumPy's matmul of two inputs, as in attention. One of them may be in `Graph.constants`."""

    reads_constants = True

    def macs(self, step: Step, graph: Graph) -> int:
        return graph.tensors[step.outputs[0]].size * graph.tensors[step.inputs[0]].shape[-1]

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        depth = graph.tensors[step.inputs[0]].shape[-1]
        return applied("mul", applied("mul", *inputs), Range(depth, depth))

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        return True

    def keeps_items_apart(self, step: Step, graph: Graph) -> bool:
        ranks = {len(graph.tensors[name].shape) for name in step.inputs}
        is_stack = len(ranks) == 1 and min(ranks) > 2
        return is_stack and graph.constants.keys().isdisjoint(step.inputs)


@dataclass(frozen=True)
class Products:
    """The matrices of a `BatchedMatMul`, which are all row-major."""

    rows: int
    depth: int
    columns: int
    # Each axis that they are stacked on: its size, and the left and the right stride.
    stack: tuple[tuple[int, int, int], ...]

    @classmethod
    def of(cls, step: Step, graph: Graph) -> "Products":
        left, right = matrix_shapes(*(graph.tensors[name].shape for name in step.inputs))

        def stride(shape: Shape, axis: int) -> int:
            return math.prod(shape[axis + 1 :]) if shape[axis] > 1 else 0

        stack = tuple(
            (size, stride(left, axis), stride(right, axis))
            for axis, size in enumerate(map(max, left[:-2], right[:-2]))
            if size > 1
        )
        return cls(left[-2], left[-1], right[-1], stack)

    @property
    def count(self) -> int:
        return math.prod(size for size, _, _ in self.stack)


def matrix_shapes(left: Shape, right: Shape) -> tuple[Shape, Shape]:
    """The operands' shapes with one rank, of 2 or more. A vector becomes a row or a column."""
    rank = max(len(left), len(right), 2)
    return with_rank(left, rank), with_rank(right if len(right) > 1 else (*right, 1), rank)


def _check_depths(context: NodeContext, left: int, right: int) -> None:
    if left != right:
        raise ModelError(
            f"cannot multiply {list(context.shape(0))} by {list(context.shape(1))}: "
            f"the input has {left} features, but the weight expects {right}"
        )


def _gemm(context: NodeContext) -> Imported:
    left, right = context.shape(0), context.shape(1)
    if not left or len(right) != 2:
        raise ModelError(f"cannot multiply {list(left)} by {list(right)}: expected matrices")
    flip_a = context.attribute("transA", 0) and len(left) > 1
    flip_b = context.attribute("transB", 0)
    *rows, depth = (*left[:-2], left[-1], left[-2]) if flip_a else left
    weight_depth, columns = right[::-1] if flip_b else right
    _check_depths(context, depth, weight_depth)
    shape, bias_shape = (*rows, columns), context.shape(2) if context.has(2) else ()
    if np.broadcast_shapes(bias_shape, shape) != shape:
        raise ModelError(f"the bias {list(bias_shape)} does not broadcast to {list(shape)}")
    if not context.has_constant_weights:
        return Imported.on_host("weights that are computed from data", [shape])
    if flip_a or not rows or math.prod(bias_shape[:-1]) != 1:
        return Imported.on_host("transA, a vector as input, or a bias for each row", [shape])
    weight = as_float32(context.value(1) if flip_b else context.value(1).T)
    if (alpha := context.attribute("alpha", 1.0)) != 1:
        weight = weight * alpha
    bias = np.zeros(columns, np.float32)
    if context.has(2) and (beta := context.attribute("beta", 1.0)):
        bias += as_float32(context.value(2)).ravel() * beta
    return Imported(MatMul(weight, bias), [shape])


def _matmul(context: NodeContext) -> Imported:
    left, right = context.shape(0), context.shape(1)
    if not left or not right:
        raise ModelError(f"cannot multiply {list(left)} by {list(right)}: expected matrices")
    (*left_stack, _, depth), (*right_stack, right_depth, columns) = matrix_shapes(left, right)
    _check_depths(context, depth, right_depth)
    stack = np.broadcast_shapes(tuple(left_stack), tuple(right_stack))
    shape = (*stack, *left[-2:-1], *right[1:][-1:])
    if context.is_constant(1) and len(left) > 1 and len(right) == 2:
        weight = as_float32(context.value(1).T)
        return Imported(MatMul(weight, np.zeros(columns, np.float32)), [shape])
    return Imported(BatchedMatMul(), [shape], (0, 1))


def _gemm_axes(context: NodeContext, index: int) -> range:
    axes = all_axes(context, index)
    return axes[-1:] if index == 0 and not context.attribute("transA", 0) else axes


def _matmul_axes(context: NodeContext, index: int) -> range:
    axes = all_axes(context, index)
    return axes[-1:] if index == 0 else axes[-2:]


_TWO_OPERANDS = re.compile(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)")


def _einsum(context: NodeContext, emit: Emit) -> None:
    """Emits an Einsum of two operands as a MatMul between Transposes."""
    if not (match := _TWO_OPERANDS.fullmatch(context.attribute("equation").replace(" ", ""))):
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

    order = stack + rows + columns
    if context.is_constant(1) and not stack and rows and len(depth) == len(columns) == 1:
        # With no Reshape, later passes can make it a layer with weights, such as a pointwise conv.
        perm = [left.index(label) for label in rows + depth]
        data = emit("Transpose", context.node.inputs[0], perm=perm)
        spread = emit("MatMul", data, matrices(1, depth, columns))
    else:
        operands = matrices(0, stack, rows, depth), matrices(1, stack, depth, columns)
        shape = np.array([sizes[label] for label in order], np.int64)
        spread = emit("Reshape", emit("MatMul", *operands), shape)
    if order != [*result]:
        emit("Transpose", spread, perm=[order.index(label) for label in result])


def _einsum_error(run: NodeRun) -> Bound:
    """The error of an Einsum: each operand may be rounded, and the products are summed in fp32."""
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
    OnnxOp(
        "Einsum", _einsum_axes, ErrorBound(_einsum_error, covers_inputs=True), decomposition=_einsum
    ),
    OnnxOp("Gemm", _gemm_axes, SUM_OF_PRODUCTS, _gemm, is_parametric=True),
    OnnxOp("MatMul", _matmul_axes, SUM_OF_PRODUCTS, _matmul, is_parametric=True, weight_rank=2),
)

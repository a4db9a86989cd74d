"""Whether a node keeps the items of a batch apart, from its shapes at two batch sizes.

A node is trusted only if the axes that it works along are known here, and the batch is on none.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from im2cube.common.arrays import Shape
from im2cube.model import NodeContext, indexing, sampling


class Mixes(Exception):
    """What a node does to the items of a batch. The text follows the node's name."""


@dataclass(frozen=True)
class BatchPlace:
    """Where a tensor has its batch: `axis` counts through `outer` things, then the items, then
    whatever else has been folded into it."""

    axis: int = 0
    outer: int = 1

    def before(self, shape: Shape) -> int:
        """How many times the batch comes round, as the elements are read in order."""
        return math.prod(shape[: self.axis]) * self.outer


def reshaped_place(shape: Shape, axis: int, before: int, batch: int) -> BatchPlace | None:
    """The place on this axis of a reshaped tensor, if the batch falls wholly within it."""
    outer, rest = divmod(before, math.prod(shape[:axis]))
    return (
        BatchPlace(axis, outer)
        if outer and not rest and shape[axis] % (outer * batch) == 0
        else None
    )


def check_node(context: NodeContext, places: Mapping[int, BatchPlace]) -> None:
    """`places` has the node's inputs that hold a batch, by position."""
    if not (worked_axes := _WORKED_AXES.get(context.node.op_type)):
        raise Mixes("is not known to keep the items of a batch apart")
    if any(place.axis in worked_axes(context, index) for index, place in places.items()):
        raise Mixes("works across the items of a batch")
    if context.node.op_type.endswith("Elements") and len(places) < len(context.node.inputs):
        raise Mixes("indexes a constant by an item's place in the batch")
    if len({place.outer for place in places.values()}) > 1:
        raise Mixes("pairs one item of a batch with another")


# The axes of an input along which elements are combined, moved or told apart by position.
_Axes: TypeAlias = Callable[[NodeContext, int], Iterable[int]]


def _all(context: NodeContext, index: int) -> range:
    return range(len(context.shape(index)))


def _of_data(axes: Callable[[NodeContext], Iterable[int]]) -> _Axes:
    """For a node whose other inputs are weights or settings, of which every item gets all."""
    return lambda context, index: _all(context, index) if index else axes(context)


def _axis(default: int) -> _Axes:
    return lambda context, _: [context.axis(context.attribute("axis", default))]


def _from(first: Callable[[NodeContext], int]) -> _Axes:
    return _of_data(lambda context: _all(context, 0)[first(context) :])


def _changed(flags: Callable[[NodeContext], Iterable[object]]) -> _Axes:
    return _of_data(lambda context: [axis for axis, flag in enumerate(flags(context)) if flag])


def _sliced(context: NodeContext) -> list[bool]:
    pairs = zip(indexing.slice_ranges(context), context.shape(), strict=True)
    return [taken != range(size) for taken, size in pairs]


def _matmul(context: NodeContext, index: int) -> Iterable[int]:
    if index == 0:
        return _all(context, 0)[-1:]
    return _all(context, 1)[-2:]


def _gemm(context: NodeContext, index: int) -> Iterable[int]:
    if index == 0 and not context.attribute("transA", 0):
        return _all(context, 0)[-1:]
    return _all(context, index)


def _gather(context: NodeContext, index: int) -> Iterable[int]:
    return () if index else _axis(0)(context, 0)


def _einsum(context: NodeContext, index: int) -> Iterable[int]:
    equation = context.attribute("equation").replace(" ", "")
    if "->" not in equation or "..." in equation:
        return _all(context, index)
    operands, result = equation.split("->")
    labels = operands.split(",")[index]
    return [at for at, each in enumerate(labels) if each not in result or labels.count(each) > 1]


def _quantizer(context: NodeContext) -> Iterable[int]:
    """A scale for each index of an axis tells them apart. Blocks have a scale on every axis."""
    if math.prod(context.shape(1)) == 1:
        return ()
    return _axis(1)(context, 0) if len(context.shape(1)) == 1 else _all(context, 0)


def _recurrent(context: NodeContext, index: int) -> Iterable[int]:
    """The input and the initial states have the batch beside the time or the direction."""
    if index not in (0, 5, 6):
        return _all(context, index)
    return (1, 2) if context.attribute("layout", 0) else (0, 2)


def _roll(context: NodeContext) -> Iterable[int]:
    return [*map(context.axis, context.setting("dims", 1))] or _all(context, 0)


def _each(op_types: str, axes: _Axes) -> dict[str, _Axes]:
    return dict.fromkeys(op_types.split(), axes)


_WORKED_AXES: Mapping[str, _Axes] = {
    **_each(
        """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast CastLike Ceil Celu Clip Cos Cosh Div
        Dropout Elu Equal Erf Exp Expand Flatten Floor Gelu Greater GreaterOrEqual HardSigmoid
        HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg
        Not Or Pow PRelu Reciprocal Relu Reshape Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
        Softsign Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Transpose Unsqueeze Where
        Xor""",
        lambda context, index: (),
    ),
    **_each(
        """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace DepthwiseConv
        GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization Im2col InstanceNormalization
        LpPool LRN SpaceToDepth""",
        _from(lambda _: 1),
    ),
    **_each(
        """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
        ReduceSum ReduceSumSquare""",
        _of_data(indexing.reduced_axes),
    ),
    **_each("ArgMax ArgMin Concat GatherElements ScatterElements Split", _axis(0)),
    **_each("DequantizeLinear QuantizeLinear", _of_data(_quantizer)),
    **_each("GRU LSTM RNN", _recurrent),
    **_each("Hardmax LogSoftmax Softmax", _of_data(indexing.softmax_axes)),
    **_each("LayerNormalization RMSNormalization", _from(lambda c: c.attribute("axis", -1))),
    **_each("LpNormalization TopK", _axis(-1)),
    **_each(
        "Resize Upsample", _changed(lambda c: [not s.is_identity for s in sampling.stretches(c)])
    ),
    "CumSum": _of_data(lambda context: [context.axis(context.value(1).item())]),
    "Edge": _from(lambda _: -2),
    "Einsum": _einsum,
    "Gather": _gather,
    "Gemm": _gemm,
    "GridSample": lambda context, index: _all(context, index)[1:],
    "MatMul": _matmul,
    # Its indices count through the batch.
    "MaxPool": _from(lambda context: 0 if context.has_extra_outputs else 1),
    "Pad": _changed(lambda context: map(any, indexing.pad_widths(context))),
    "Roll": _of_data(_roll),
    "Slice": _changed(_sliced),
    "Tile": _changed(lambda context: context.value(1) != 1),
}

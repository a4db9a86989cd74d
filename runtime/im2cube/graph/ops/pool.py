"""Pools."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from im2cube.errors import ModelError
from im2cube.graph import Graph, Imported, OnnxOp, Operator, Step, host_only
from im2cube.graph.axes import all_axes, image_axes
from im2cube.graph.ops.volume import pool_by_slices
from im2cube.graph.ranges import Range, hull
from im2cube.graph.rounding import EXACT, SUMS, Bound, ErrorBound, NodeRun
from im2cube.model import NodeContext, Unhandled
from im2cube.model.windows import Pair, Slide, Window, pool_slides, to_window


@dataclass(frozen=True)
class Pool(Operator):
    """A max or average pool. The part of a window past the pads (ceil_mode) never counts."""

    kind: Literal["max", "average"]
    window: Window
    output_size: Pair
    count_include_pad: bool = False

    is_batchwise = True
    is_channelwise = True

    @property
    def title(self) -> str:
        return f"{self.kind.title()}Pool"

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return hull((*inputs, Range(0.0, 0.0)))

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        is_read = self.window.covers(graph.tensors[step.inputs[0]].nchw[2:], self.output_size)
        return is_read and (self.kind == "average" or given.is_rectified)


@dataclass(frozen=True)
class GlobalAverage(Operator):
    """The mean of each plane. The output may or may not keep the axes of size 1."""

    is_batchwise = True
    is_channelwise = True

    def bounds(self, step: Step, graph: Graph, inputs: Sequence[Range]) -> Range:
        return inputs[0]

    def passes_on(self, step: Step, graph: Graph, index: int, given: Range, mixes: bool) -> bool:
        return True


def _operator(context: NodeContext, slides: list[Slide]) -> Operator | None:
    plane = context.stored(context.shape())[2:]
    is_max = "Max" in context.node.op_type
    whole = all(
        (slide.kernel, slide.dilation, slide.before, slide.after) == (size, 1, 0, 0)
        for slide, size in zip(slides, plane, strict=True)
    )
    if whole and not is_max:
        return GlobalAverage()
    # A window that holds only padding has no agreed value.
    if len(slides) > 2 or any(max(slide.before, slide.after) >= slide.span for slide in slides):
        return None
    rows, columns = [1, *(slide.count for slide in slides)][-2:]
    include_pad = bool(context.attribute("count_include_pad", 0))
    return Pool("max" if is_max else "average", to_window(slides), (rows, columns), include_pad)


def _pool(context: NodeContext) -> Imported:
    if context.has_extra_outputs:
        raise Unhandled
    if len(context.shape()) < 3:
        raise ModelError(f"the input must have a rank of 3 or more; got {list(context.shape())}")
    slides = pool_slides(context)
    shape = (*context.shape()[:2], *(slide.count for slide in slides))
    reason = f"{len(slides)}-D" if len(slides) > 2 else "a window that holds only padding"
    return Imported(_operator(context, slides), [shape], reason=reason)


def _mean_error(run: NodeRun) -> Bound:
    data, *axes = (operand.value for operand in run.operands)
    count = math.prod(
        run.node.attributes.get("kernel_shape", [data.size // max(run.result.size, 1)])
    )
    share = run.working.unit + (count + 2) * SUMS.unit
    return share * run.evaluate(run.node, [np.abs(data), *axes])[0]


def _max_pool_axes(context: NodeContext, index: int) -> Iterable[int]:
    """The axes of a MaxPool. Its second output, the indices, counts through the batch too."""
    return all_axes(context, index) if context.has_extra_outputs else image_axes(context, index)


MEAN = ErrorBound(_mean_error)

ONNX_OPS = (
    OnnxOp("AveragePool", image_axes, MEAN, _pool, pool_by_slices),
    OnnxOp("GlobalAveragePool", image_axes, MEAN, _pool),
    OnnxOp("GlobalMaxPool", image_axes, EXACT, _pool, pool_by_slices),
    OnnxOp("MaxPool", _max_pool_axes, EXACT, _pool, pool_by_slices),
    *host_only("GlobalLpPool LpPool", image_axes),
)

"""Tile and Expand, which gather the same indices again and again."""

import numpy as np

from im2cube.common.arrays import Shape
from im2cube.errors import ModelError
from im2cube.graph import Imported, OnnxOp
from im2cube.graph.axes import (
    BatchPlace,
    ShapeInput,
    changed_axes,
    no_axes,
)
from im2cube.graph.ops.gather import gathered
from im2cube.graph.rounding import EXACT
from im2cube.model import Emit, NodeContext
from im2cube.model.indexing import with_rank


def _repeated(context: NodeContext, shape: Shape) -> Imported:
    sizes = context.shape()
    changed = [new != old for new, old in zip(shape, sizes, strict=True)]
    return gathered(context, shape, changed, lambda axis: np.arange(shape[axis]) % sizes[axis])


def _tile(context: NodeContext) -> Imported:
    sizes, repeats = context.shape(), context.value(1).ravel().tolist()
    if len(repeats) != len(sizes) or min(repeats, default=0) < 0:
        raise ModelError(f"repeats must be {len(sizes)} numbers from 0; got {repeats}")
    return _repeated(context, tuple(n * times for n, times in zip(sizes, repeats, strict=True)))


def _expand(context: NodeContext) -> Imported:
    sizes, wanted = context.shape(), context.value(1).ravel().tolist()
    rank = max(len(sizes), len(wanted))
    pairs = list(zip(with_rank(sizes, rank), with_rank(wanted, rank), strict=True))
    if any(new < 0 or (new != old and 1 not in (old, new)) for old, new in pairs):
        raise ModelError(f"cannot expand {list(sizes)} to {wanted}")
    shape = tuple(new if old == 1 else old for old, new in pairs)
    return _repeated(context, shape) if rank == len(sizes) else Imported(None, [shape])


def _expand_to_higher_rank(context: NodeContext, emit: Emit) -> None:
    wanted = context.value(1)
    sizes = np.array(with_rank(context.shape(), wanted.size), np.int64)
    emit("Expand", emit("Reshape", context.node.inputs[0], sizes), wanted)


def _expanded_batch(context: NodeContext, place: BatchPlace, batch: int) -> int | None:
    """The entry of an Expand's shape that holds the batch. A 1 is broadcast, and so holds none."""
    wanted = context.value(1)
    at = place.axis + len(wanted) - len(context.shape())
    return at if at >= 0 and wanted[at] > 1 else None


_TILED_AXES = changed_axes(lambda context: context.value(1) != 1)

ONNX_OPS = (
    OnnxOp(
        "Expand",
        no_axes,
        EXACT,
        _expand,
        _expand_to_higher_rank,
        is_parametric=True,
        shape_input=ShapeInput(1, _expanded_batch),
    ),
    OnnxOp("Tile", _TILED_AXES, EXACT, _tile, is_parametric=True, takes_either_layout=True),
)

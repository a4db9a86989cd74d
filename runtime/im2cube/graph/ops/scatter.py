"""ScatterND with constant indices, as PyTorch exports an assignment to a slice."""

import math

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.graph import OnnxOp
from im2cube.graph.axes import all_axes
from im2cube.graph.rounding import Bound, ErrorBound, NodeRun
from im2cube.model import Emit, NodeContext, Unhandled

_COMBINES = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _scatter(context: NodeContext, emit: Emit) -> None:
    """Emits a ScatterND as a Gather from the data and the updates, laid end to end on one axis."""
    if not context.is_constant(1):
        raise Unhandled("indices that the graph computes or is fed")
    shape, indices = context.shape(), context.value(1)
    indexed = shape[: indices.shape[-1]]
    if context.shape(2) != (wanted := (*indices.shape[:-1], *shape[indices.shape[-1] :])):
        raise ModelError(f"the updates must be {list(wanted)}; got {list(context.shape(2))}")
    if not indices.size:
        raise Unhandled("no indices")
    if ((indices < np.negative(indexed)) | (indices >= indexed)).any():
        raise ModelError(f"an index is out of range for the shape {list(shape)}")
    flat = np.ravel_multi_index(tuple(indices.reshape(-1, len(indexed)).T), indexed, mode="wrap")
    outer, size, places = _along_one_axis(np.asarray(flat), indexed)
    data = emit("Reshape", context.node.inputs[0], (outer, size, -1))
    updates = emit("Reshape", context.node.inputs[2], (outer, len(places), -1))
    if (reduction := context.attribute("reduction", "none")) != "none":
        if len(np.unique(places)) < len(places):
            raise Unhandled("a reduction with repeated indices")
        updates = emit(_COMBINES[reduction], emit("Gather", data, places, axis=1), updates)
    sources = np.arange(size)
    sources[places] = size + np.arange(len(places))
    joined = emit("Concat", data, updates, axis=1)
    emit("Reshape", emit("Gather", joined, sources, axis=1), shape)


def _along_one_axis(flat: Array, shape: Shape) -> tuple[int, int, Array]:
    """Flat indices as the same few places in each of as many equal rows as can be.

    Returns the number of rows, their size, and the places.
    """
    for axis in range(len(shape) - 1, 0, -1):
        rows, size = math.prod(shape[:axis]), math.prod(shape[axis:])
        if len(flat) % rows == 0:
            places = flat.reshape(rows, -1) - size * np.arange(rows)[:, np.newaxis]
            if (places == places[0]).all() and places.max() < size:
                return rows, size, places[0]
    return 1, math.prod(shape), flat


def _error(run: NodeRun) -> Bound:
    """The error of a ScatterND, which may round a constant operand before it adds or multiplies."""
    if run.node.attributes.get("reduction", "none") not in ("add", "mul"):
        return 0.0
    data, indices, updates = (operand.value for operand in run.operands)
    return 2 * run.working.rounding(run.evaluate(run.node, [abs(data), indices, abs(updates)])[0])


ONNX_OPS = (OnnxOp("ScatterND", all_axes, ErrorBound(_error), decomposition=_scatter),)

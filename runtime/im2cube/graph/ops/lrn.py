"""Local response normalisation: x / (bias + alpha · mean(x²))^beta, over nearby channels."""

import math

import numpy as np

from im2cube.errors import ModelError
from im2cube.graph import OnnxOp
from im2cube.graph.axes import (
    image_axes,
)
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, Evaluation
from im2cube.model import Emit, Node, NodeContext, Unhandled


def _settings(node: Node) -> tuple[float, float, float]:
    given = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0} | dict(node.attributes)
    return given["alpha"], given["beta"], given["bias"]


def _lrn(context: NodeContext, emit: Emit) -> None:
    """Each window becomes an axis. Its norm is scaled before it is squared, to stay within fp16."""
    x, shape, size = context.node.inputs[0], context.shape(), context.attribute("size")
    if size < 1 or len(shape) < 2:
        raise ModelError(f"size must be positive, and the rank 2 or more; got {size}, {len(shape)}")
    (batch, channels), (alpha, beta, bias) = shape[:2], _settings(context.node)
    if alpha < 0:
        raise Unhandled("a negative alpha")
    padded = emit("Pad", x, ((size - 1) // 2, size // 2), np.zeros((), context.dtype), (1,))
    taps = emit("Gather", padded, np.add.outer(range(size), range(channels)).ravel(), axis=1)
    norm = emit("ReduceL2", emit("Reshape", taps, (batch, size, -1)), (1,))
    scaled = emit("Mul", norm, np.array(math.sqrt(alpha / size), context.dtype))
    base = emit("Add", emit("Mul", scaled, scaled), np.array(bias, context.dtype))
    factor = emit("Pow", base, np.float32(-beta))
    emit("Reshape", emit("Mul", emit("Reshape", x, (batch, 1, -1)), factor), shape)


def _error(run: Evaluation) -> Bound:
    """The base's root is a norm, so the inputs' errors move it by no more than their own norm."""
    x, given = np.broadcast_arrays(run.data.value, run.data.error)
    size, (alpha, beta, bias) = run.node.attributes["size"], _settings(run.node)
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares, errors = (
        np.lib.stride_tricks.sliding_window_view(np.pad(each**2, widths), size, 1).mean(-1)
        for each in (x, given + run.working.tiny)
    )
    base = np.abs(bias + alpha * squares)
    moved = 2 * np.sqrt(abs(alpha) * errors / base) + 4 * run.working.tiny / base
    rounded = 8 * run.working.unit + (size + 8 + 6 * np.abs(np.log(base))) * SUMS.unit
    share = np.maximum(1 - moved - rounded, SUMS.unit) ** -abs(beta) - 1 + 2 * run.working.unit
    inherited = given * base**-beta * (1 + share) + run.working.tiny * np.abs(x)
    return np.asarray(inherited + share * np.abs(run.result))


ONNX_OPS = (OnnxOp("LRN", image_axes, ErrorBound(_error, covers_inputs=True), decomposition=_lrn),)

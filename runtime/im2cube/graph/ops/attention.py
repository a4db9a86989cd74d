"""Attention, as two matrix products around a Softmax."""

import math

import numpy as np

from im2cube.common.arrays import BOOL, Array
from im2cube.errors import ModelError
from im2cube.graph import OnnxOp
from im2cube.graph.axes import all_axes
from im2cube.graph.rounding import SUMS, Bound, ErrorBound, NodeRun, peak
from im2cube.model import Emit, NodeContext, Unhandled

_SWAP = [0, 2, 1, 3]  # the heads and the positions
_LARGEST_BIAS = 32  # further down, a key gets no share, unless all of its row are as low


def _attention(context: NodeContext, emit: Emit) -> None:
    if any(map(context.has, (4, 5, 6))):
        raise Unhandled("a cache of keys and values")
    names = "q_num_heads", "kv_num_heads", "kv_num_heads"
    is_joined, (batch, *_) = len(context.shape()) == 3, context.shape()
    heads = [
        context.attribute(n) if is_joined else context.shape(i)[1] for i, n in enumerate(names)
    ]
    if min(heads) < 1 or heads[0] % heads[1]:
        raise ModelError(f"the {heads[1]} heads of the keys must divide the queries' {heads[0]}")

    def by_head(index: int) -> str:
        x = context.node.inputs[index]
        if is_joined:
            x = emit("Reshape", x, (batch, context.shape(index)[1], heads[index], -1))
            x = emit("Transpose", x, perm=_SWAP)
        if heads[index] < heads[0]:
            x = emit("Gather", x, np.arange(heads[0]) // (heads[0] // heads[index]), axis=1)
        return x

    # The queries are scaled first, so that the scores stay within fp16.
    size = context.shape()[-1] // (heads[0] if is_joined else 1)
    queries = emit("Mul", by_head(0), context.attribute("scale", size**-0.5))
    scores = emit("MatMul", queries, emit("Transpose", by_head(1), perm=[0, 1, 3, 2]))
    if (cap := context.attribute("softcap", 0.0)) > 0:
        scores = emit("Mul", emit("Tanh", emit("Div", scores, cap)), cap)
    if (bias := _bias(context, emit)) is None:
        shares = emit("Softmax", scores)
    else:
        scores = emit("Add", scores, bias)
        # A query that may attend to no key gets zeros.
        is_blind = emit("IsInf", emit("ReduceMax", bias, (-1,)), detect_positive=0)
        shares = emit("Where", is_blind, 0.0, emit("Softmax", scores))
    result = emit("MatMul", shares, by_head(2))
    if is_joined:
        emit("Reshape", emit("Transpose", result, perm=_SWAP), (batch, context.shape()[1], -1))


def _bias(context: NodeContext, emit: Emit) -> str | Array | None:
    """What the mask, the causal order and the window add to the scores, if there is any of them."""
    queries, keys = (context.shape(index)[-2] for index in (0, 1))
    zero, never = np.array(0, context.dtype), np.array(-math.inf, context.dtype)
    behind, ahead = (context.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    ahead = 0 if context.attribute("is_causal", 0) else ahead
    fixed = None
    if max(behind, ahead) >= 0:
        lead = np.arange(keys) - np.arange(queries)[:, np.newaxis]
        hidden = ((behind >= 0) & (lead < -behind)) | ((ahead >= 0) & (lead > ahead))
        fixed = np.where(hidden, never, zero)
    if not context.has(3):
        return fixed
    bias = context.node.inputs[3]
    if context.tensors[bias].dtype == BOOL:
        bias = emit("Where", bias, zero, never)
    elif context.tensors[bias].dtype != context.dtype:
        raise Unhandled("a mask of another type")
    if (missing := keys - context.shape(3)[-1]) > 0:
        bias = emit("Pad", bias, (0, missing), never, (-1,))
    return bias if fixed is None else emit("Add", bias, fixed)


def _error(run: NodeRun) -> Bound:
    """The error of an Attention, whose scores and shares may each be rounded.

    A score is at most the product of two norms, and its error becomes a relative one of the share.
    """
    queries, keys, values, *rest = (operand.value for operand in run.operands)
    attributes, unit = run.node.attributes, run.working.unit
    size = queries.shape[-1] // (attributes["q_num_heads"] if queries.ndim == 3 else 1)
    norms = (peak(np.linalg.norm(each.reshape(-1, size), axis=1)) for each in (queries, keys))
    score = math.prod(norms) * abs(attributes.get("scale", size**-0.5))
    bias = min(peak(rest[0] * 1.0), _LARGEST_BIAS) if any(run.node.inputs[3:4]) else 0
    shift = (8 * unit + size * SUMS.unit) * score + 2 * unit * bias
    summing = 8 * unit + keys.shape[-2] * (2 * SUMS.unit + run.working.tiny)
    return float(peak(values) * (math.expm1(min(2 * shift, 1)) + summing))


def _axes(context: NodeContext, index: int) -> range:
    """Every axis but the batch. A mask has one only if it has all four axes."""
    axes = all_axes(context, index)
    return axes if index == 3 and len(axes) < 4 else axes[1:]


ONNX_OPS = (
    OnnxOp("Attention", _axes, ErrorBound(_error, covers_inputs=True), decomposition=_attention),
)

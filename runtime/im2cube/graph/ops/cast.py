"""Cast between float types, to them from uint8, and to and from bool."""

import numpy as np

from im2cube.common.arrays import BOOL, PRECISIONS
from im2cube.graph import Imported, OnnxOp, host_only
from im2cube.graph.axes import no_axes
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.logic import differs, may_cross
from im2cube.graph.ops.read_image import CastBytes
from im2cube.graph.ops.reshape import identity
from im2cube.graph.rounding import Bound, ErrorBound, Format, NodeRun
from im2cube.graph.terms import Input, apply
from im2cube.model import NodeContext
from im2cube.model.protos import to_dtype


def _cast(context: NodeContext) -> Imported:
    """Imports a Cast. A device keeps its own precision, so between floats it is a no-op clip."""
    dtype = to_dtype(context.attribute("to"))
    if dtype == context.dtype:
        return identity(context)
    if dtype == BOOL:
        return Imported(Formula("Cast", differs(Input(0), 0.0)), [context.shape()], dtype=dtype)
    if context.dtype == BOOL and dtype in (*PRECISIONS.values(), np.int64):
        op = Formula("Cast", apply("and", Input(0), 1.0))
        return Imported(op, [context.shape()], dtype=dtype, reads_bools=True)
    if dtype not in PRECISIONS.values():
        return Imported(None, [context.shape()], dtype=dtype, reason=f"to {dtype}")
    if context.dtype == np.uint8:
        return Imported(CastBytes(), [context.shape()], dtype=dtype)
    return Imported(Activation("clip", -np.inf, np.inf), [context.shape()], dtype=dtype)


def _error(run: NodeRun) -> Bound:
    """The error of a Cast, which a device may skip if the type is narrower than its own."""
    if run.result.dtype == BOOL:
        return may_cross(run.data.value, run.data.error)
    return Format.of(to_dtype(run.node.attributes["to"])).rounding(run.result)


ONNX_OPS = (
    OnnxOp("Cast", no_axes, ErrorBound(_error), _cast, takes_either_layout=True),
    *host_only("CastLike", no_axes),
)

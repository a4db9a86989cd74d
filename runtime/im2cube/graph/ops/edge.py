"""Edge, of the domain im2cube. It keeps its input's type, and sums in fp32."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import DType, Shape
from im2cube.errors import InputError
from im2cube.graph import Imported, OnnxOp, Operator
from im2cube.graph.axes import axes_from
from im2cube.graph.rounding import Bound, ErrorBound, NodeRun, peak
from im2cube.model import DOMAIN, NodeContext, Tensor
from im2cube.model.arguments import check_own_node

TYPES = ("float16", "float32")


@dataclass(frozen=True)
class Edge(Operator):
    """The horizontal gradient filter over the last two axes."""

    def working_type(self, requested: DType, source: Tensor) -> DType:
        return source.dtype


def check_edge(shape: Shape) -> None:
    if len(shape) < 2:
        raise InputError(f"Edge takes [..., H, W], a rank of at least 2; got shape {list(shape)}")


def _edge(context: NodeContext) -> Imported:
    check_own_node(context, TYPES)
    check_edge(context.shape())
    return Imported(Edge(), [context.shape()])


def _error(run: NodeRun) -> Bound:
    """The error of a result that sums six pixels, each divided by 3."""
    data = run.data
    return 2 * (float(np.max(data.error)) + 4 * run.working.unit * peak(data.value))


ONNX_OPS = (
    OnnxOp("Edge", axes_from(-2), ErrorBound(_error, covers_inputs=True), _edge, domain=DOMAIN),
)

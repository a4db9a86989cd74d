"""Tanh, an activation whose kernels are `tanh.h` in each back end's `activations`."""

from im2cube.graph import Imported, OnnxOp, Role
from im2cube.graph.axes import no_axes
from im2cube.graph.ops.activation import CURVE, Activation
from im2cube.model import NodeContext


def _tanh(context: NodeContext) -> Imported:
    return Imported(Activation("tanh"), [context.shape()])


ONNX_OPS = (OnnxOp("Tanh", no_axes, CURVE, _tanh, role=Role.BOUNDS),)

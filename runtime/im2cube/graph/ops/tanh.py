"""Tanh, an activation whose kernels are `tanh.h` in each back end's `activations`."""

from im2cube.graph.context import NodeContext
from im2cube.graph.onnx_op import Imported, OnnxOp, Role
from im2cube.graph.ops.activation import CURVE, Activation


def _tanh(context: NodeContext) -> Imported:
    return Imported(Activation("tanh"), [context.shape()])


ONNX_OPS = (OnnxOp("Tanh", CURVE, _tanh, role=Role.BOUNDS),)

"""Tanh."""

from im2cube.graph.onnx_op import OnnxOp
from im2cube.graph.ops.activation import CURVE

ONNX_OPS = (OnnxOp("Tanh", CURVE),)

"""ONNX in: a file read and checked, its nodes, their attributes, and the feeds that it takes."""

from im2cube.model.context import NodeContext, Unhandled, blame
from im2cube.model.emitter import Emit, Emitter, Names
from im2cube.model.model import (
    DOMAIN,
    DOMAIN_VERSION,
    INNER_DOMAIN,
    Ancestry,
    Body,
    Evaluate,
    Model,
    Node,
    ValueInfo,
    with_nested,
)
from im2cube.model.registry import Registry
from im2cube.model.tensors import Quantization, Tensor, Types

__all__ = [
    "DOMAIN",
    "DOMAIN_VERSION",
    "INNER_DOMAIN",
    "Ancestry",
    "Body",
    "Emit",
    "Emitter",
    "Evaluate",
    "Model",
    "Names",
    "Node",
    "NodeContext",
    "Quantization",
    "Registry",
    "Tensor",
    "Types",
    "Unhandled",
    "ValueInfo",
    "blame",
    "with_nested",
]

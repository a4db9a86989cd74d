"""Operators outside today's standard, which are replaced by standard nodes as a model is read.

Each file here declares some in its tuple `REWRITES`. Unlike a decomposition, a rewrite knows no
shapes, and the reference too sees only its result.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from im2cube.errors import ModelError
from im2cube.model import Emit, Names, Node, Registry, blame
from im2cube.model.emitter import Replacement


@dataclass(frozen=True)
class Rewrite:
    """The rule for one such operator.

    `emit_nodes` emits standard nodes, the last of which gives the result. It passes
    `name=node.name` for the one that does the main work. Constant floats take the type of the
    node's first input.
    """

    op_type: str
    emit_nodes: Callable[[Node, Emit], object]
    domain: str = ""
    opsets: Container[int] | None = None  # None stands for all


def find_rewrite(
    registry: Registry, domain: str, op_type: str, opset: int | None
) -> Rewrite | None:
    found: Rewrite | None = registry.by_op_type(__name__, "REWRITES").get(op_type)
    if found and found.domain == domain and (found.opsets is None or opset in found.opsets):
        return found
    return None


def rewrite(node: Node, node_names: Names, tensor_names: Names) -> Sequence[Node]:
    """The nodes that stand for this one: for most, itself."""
    if not (found := find_rewrite(node.registry, node.domain, node.op_type, node.opset)):
        return [node]
    replacement = _StandardNodes(node, node_names, tensor_names)
    with blame(node):
        if not node.reads or len(node.outputs) != 1:
            raise ModelError("it must have an input and one output")
        found.emit_nodes(node, replacement.emit)
    return replacement.finish()


class _StandardNodes(Replacement):
    """A replacement whose nodes enter the model, so each has a name of its own.

    No types are known yet, so a constant is a Constant node, and a CastLike gives it its type.
    """

    def __init__(self, original: Node, node_names: Names, tensor_names: Names) -> None:
        super().__init__(original, tensor_names)
        self._node_names = node_names

    def emit(self, op_type: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        reads = [each if isinstance(each, str) else self._constant_node(each) for each in inputs]
        output = self.names.new(f"{self.original.outputs[0]}/{op_type}")
        name = name or self._node_names.new(f"{self.original.name}/{op_type}")
        self.add(op_type, reads, output, name, **attributes)
        return output

    def _constant_node(self, value: Any) -> str:
        array = np.asarray(value)
        constant = self.emit("Constant", value=onnx.numpy_helper.from_array(array))
        if array.dtype.kind == "f":
            return self.emit("CastLike", constant, self.original.inputs[0])
        return constant

"""Operators outside today's standard, which are replaced by standard nodes as a model is read.

A file in `graph/ops` declares them in its tuple `REWRITES`. Unlike a decomposition, a rewrite knows
no shapes, and the reference too sees only its result.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import onnx

from im2cube.common.discovery import collect
from im2cube.errors import ModelError
from im2cube.graph import Emit
from im2cube.model import Node, blame
from im2cube.model.names import Names
from im2cube.model.protos import to_node

_OPSET = 21  # of the nodes that rewrites emit, unless they give another


@dataclass(frozen=True)
class Rewrite:
    """`emit_nodes` emits standard nodes, the last of which gives the result.

    It passes `name=node.name` for the one that does the main work. Constant floats take the type
    of the node's first input.
    """

    op_type: str
    emit_nodes: Callable[[Node, Emit], object]
    domain: str = ""
    opsets: Container[int] | None = None  # None stands for all


@cache
def _rewrites() -> Mapping[tuple[str, str], Rewrite]:
    return {(each.domain, each.op_type): each for each in collect("im2cube.graph.ops", "REWRITES")}


def find_rewrite(domain: str, op_type: str, opset: int | None) -> Rewrite | None:
    found = _rewrites().get((domain, op_type))
    return found if found and (found.opsets is None or opset in found.opsets) else None


def rewrite(node: Node, node_names: Names, tensor_names: Names) -> list[Node]:
    """The nodes that stand for this one: for most, itself."""
    if not (found := find_rewrite(node.domain, node.op_type, node.opset)):
        return [node]
    nodes: list[Node] = []

    def operand(value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        constant = emit("Constant", value=onnx.numpy_helper.from_array(array))
        return emit("CastLike", constant, node.inputs[0]) if array.dtype.kind == "f" else constant

    def emit(op_type: str, *inputs: Any, name: str = "", opset: int = _OPSET, **given: Any) -> str:
        reads = [operand(each) for each in inputs]
        output = tensor_names.new(f"{node.outputs[0]}/{op_type}")
        proto = onnx.helper.make_node(op_type, reads, [output], **given)
        nodes.append(to_node(proto, name or node_names.new(f"{node.name}/{op_type}"), opset))
        return output

    with blame(node):
        if not node.reads or len(node.outputs) != 1:
            raise ModelError("it must have an input and one output")
        found.emit_nodes(node, emit)
    return [*nodes[:-1], replace(nodes[-1], outputs=node.outputs)]

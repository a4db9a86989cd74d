"""The nodes of the domain im2cube."""

from im2cube.errors import ModelError
from im2cube.graph import arguments
from im2cube.graph.context import NodeContext
from im2cube.graph.ops.edge import Edge
from im2cube.graph.ops.im2col import Im2col
from im2cube.graph.rules import Rule, Translation
from im2cube.graph.rules.weighted import conv


def _check(context: NodeContext, *attributes: str) -> None:
    """ONNX has no schema to catch a misspelt attribute here."""
    node = context.node
    if (len(node.reads), len(node.writes)) != (1, 1):
        raise ModelError(f"expected 1 input and 1 output; got {node.inputs} and {node.outputs}")
    if unknown := node.attributes.keys() - attributes:
        known = ", ".join(attributes) or "none"
        raise ModelError(f"the attributes are {known}; got {', '.join(sorted(unknown))}")
    arguments.check_type(node.op_type, context.dtype)


def im2col(context: NodeContext) -> Translation:
    _check(context, "kernel_size", "dilation", "padding", "stride")
    window, shape = arguments.im2col_window(context.shape(), context.node.attributes)
    return Translation(Im2col(window), [shape])


def roll(context: NodeContext) -> Translation:
    _check(context, "shifts", "dims")
    return Translation(
        arguments.normal_roll(context.shape(), context.node.attributes), [context.shape()]
    )


def edge(context: NodeContext) -> Translation:
    _check(context)
    arguments.check_edge(context.shape())
    return Translation(Edge(), [context.shape()])


RULES: dict[str, Rule] = {"DepthwiseConv": conv, "Edge": edge, "Im2col": im2col, "Roll": roll}

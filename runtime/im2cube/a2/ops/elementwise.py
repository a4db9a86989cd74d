"""An activation, or an Add of two tensors of one shape, in whichever layout the input has."""

from im2cube.a2.activations import launch_elementwise
from im2cube.a2.builder import Builder
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.graph.steps import Graph, Step


def is_plain_add(binary: Binary, step: Step, graph: Graph) -> bool:
    shapes = {graph.tensors[name].shape for name in step.inputs}
    return binary.kind == "add" and len(shapes) == 1


def lower(op: Activation | Binary, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    layout = builder.cheapest_layout(*step.inputs)
    source, *addends = (builder.read(name, layout, dtype) for name in step.inputs)
    result = builder.write(step.outputs[0], layout, dtype)
    if isinstance(op, Activation):
        name = op.kind.title().replace("_", "")
        return Lowered(name, launch_elementwise(builder, source, None, op, result))
    return Lowered("Add", launch_elementwise(builder, source, addends[0], op.activation, result))


LOWERINGS = (Lowering(Activation, lower), Lowering(Binary, lower, is_plain_add))

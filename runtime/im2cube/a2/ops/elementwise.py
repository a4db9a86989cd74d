"""An activation, or an Add of two tensors of one shape, in whichever layout the input has."""

from im2cube.a2.builder import Builder
from im2cube.a2.stages import StageList, Stored, element_type
from im2cube.a2.tiling.epilogue import GRAIN, accepts_activation, epilogue_fields
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.binary import Binary
from im2cube.lowering import Lowered, Lowering


def launch_elementwise(
    stages: StageList,
    source: Stored,
    addend: Stored | None,
    activation: Activation | None,
    output: Stored,
) -> str:
    """Adds the stage output = activation(source + addend), and returns its tiling in words.

    All three tensors have one descriptor.
    """
    size = output.desc.size
    epilogue = epilogue_fields(stages, source, addend, activation, output, size)
    cores = min(ceil_div(size, GRAIN), stages.chip.vector_cores)
    stages.launch(
        "elementwise",
        cores,
        epilogue=epilogue,
        type=element_type(source, output),
        cores=cores,
        size=size,
        grain=GRAIN,
    )
    return f"{epilogue['tile']} a tile, {counted(cores, 'core')}"


def lower(op: Activation | Binary, step: Step, builder: Builder) -> Lowered:
    layout = builder.cheapest_layout(*step.inputs)
    source, *addends = (builder.read(name, layout, step.types.input) for name in step.inputs)
    result = builder.write(step.outputs[0], layout, step.types.output)
    if isinstance(op, Activation):
        return Lowered(op.title, launch_elementwise(builder, source, None, op, result))
    return Lowered("Add", launch_elementwise(builder, source, addends[0], op.activation, result))


LOWERINGS = (Lowering(Activation, lower, accepts_activation),)

"""A constant border, as a gather of rows and columns."""

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.ops.gather import gather_pixels
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.pad import Pad
from im2cube.graph.steps import Step


def lower(pad: Pad, step: Step, builder: Builder) -> Lowered:
    layout = builder.cheapest_layout(step.inputs[0])
    source = builder.read(step.inputs[0], layout, step.types.output)
    top, bottom, left, right = pad.pads
    _, _, height, width = source.desc.nchw
    rows = np.pad(np.arange(height), (top, bottom), constant_values=-1)
    columns = np.pad(np.arange(width), (left, right), constant_values=-1)
    builder.bind(step.outputs[0], gather_pixels(builder, source, rows, columns, pad.value))
    return Lowered("Pad")


LOWERINGS = (Lowering(Pad, lower),)

import numpy as np

from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.ops.resize import resample
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.pad import Pad
from im2cube.graph.ops.resize import Resize, Taps
from im2cube.graph.steps import Step


def _lower(op: Pad, step: Step, tensors: Tensors) -> Lowered:
    def bordered(size: int, before: int, after: int) -> Taps:
        origins = np.pad(np.arange(size), (before, after), constant_values=-1)
        return Taps(origins, origins, np.zeros(len(origins)))

    _, _, height, width = tensors[step.inputs[0]].nchw
    resize = Resize(bordered(height, *op.pads[:2]), bordered(width, *op.pads[2:]))
    resample(resize, step, tensors, op.value)
    return Lowered("Pad")


LOWERINGS = (Lowering(Pad, _lower, floats),)

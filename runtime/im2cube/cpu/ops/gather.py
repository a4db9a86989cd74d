import numpy as np

from im2cube.common.arrays import Array
from im2cube.cpu import abi
from im2cube.cpu.builder import Builder
from im2cube.cpu.ops.accepts import floats
from im2cube.cpu.program import NO_IMAGE, Image
from im2cube.cpu.tensors import Tensors
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.gather import GatherChannels
from im2cube.graph.steps import Step


def _lower(op: GatherChannels, step: Step, tensors: Tensors) -> Lowered:
    sources = [(tensors.image(name), tensors[name].nchw[1]) for name in step.inputs]
    for name, indices in zip(step.outputs, op.indices, strict=True):
        target = tensors.new_image(name)
        batch, _, height, width = tensors[name].nchw
        first = -1  # index -1 means zeros, so treat those as a first input of one channel
        for source, channels in [(NO_IMAGE, 1), *sources]:
            own = np.where(indices < first + channels, indices - first, -1)
            gather_channels(tensors.builder, source, target, own, batch * height * width)
            first += channels
    return Lowered(tensors.graph.onnx_name(step))


def gather_channels(
    builder: Builder, source: Image, target: Image, indices: Array, pixels: int
) -> None:
    """Channel j of the target gets channel indices[j], unless that is negative."""
    places = np.flatnonzero(indices >= 0)
    if not len(places):
        return
    origins = indices[places]
    breaks = (np.diff(places) != 1) | (np.diff(origins) != (0 if source is NO_IMAGE else 1))
    starts = np.flatnonzero(np.r_[True, breaks])
    lengths = np.diff(starts, append=len(places))
    table = abi.table("ChannelRun", source=origins[starts], target=places[starts], length=lengths)
    runs = builder.constant(table)
    layer = builder.layer("Gather", source=source, target=target, runs=runs, run_count=len(table))
    builder.spread(layer, pixels, cost=len(places))


LOWERINGS = (Lowering(GatherChannels, _lower, floats),)

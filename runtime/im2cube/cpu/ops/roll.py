import math

from im2cube.common.arrays import dense_strides
from im2cube.cpu.ops.accepts import any_type
from im2cube.cpu.plan.tensors import Tensors
from im2cube.graph import Step
from im2cube.graph.ops.roll import Roll
from im2cube.lowering import Lowered, Lowering


def _lower(op: Roll, step: Step, tensors: Tensors) -> Lowered:
    source, target, element_size = tensors.raw_arrays(step)
    # An axis with no shift is merged into the one before it, which makes rows longer.
    axes = [(1, 0)]
    for size, shift in zip((*op.shape, element_size), (*op.shifts, 0), strict=True):
        outer, outer_shift = axes[-1]
        axes[-1:] = [axes[-1], (size, shift)] if shift else [(outer * size, outer_shift * size)]
    length, shift = axes.pop()
    sizes, shifts = zip(*axes or [(1, 0)], strict=True)
    strides = dense_strides((*sizes, length))[:-1]
    layer = tensors.builder.layer(
        "Roll",
        axes={"rank": len(sizes), "shape": sizes},
        source={"buffer": source, "step": 1, "strides": strides},
        target=target,
        length=length,
        shift=shift,
        shifts=shifts,
    )
    tensors.builder.spread(layer, math.prod(sizes), length)
    return Lowered("Roll", exact=True)


LOWERINGS = (Lowering(Roll, _lower, any_type),)

"""Edge, on the stencil template. It sums in fp32."""

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.layouts import Layout, c0_of
from im2cube.a2.tiling.stencil import Needs, Stencil
from im2cube.a2.tiling.windows import Axis, WindowTile
from im2cube.common.arrays import FLOAT32
from im2cube.common.integers import ceil_div
from im2cube.graph import Step
from im2cube.graph.ops.edge import Edge
from im2cube.lowering import Lowered, Lowering

_PASSES = 11  # of the Vector unit over a tile


class EdgeStencil(Stencil):
    def needs(self, y: WindowTile, x: WindowTile, model: CycleModel) -> Needs:
        depth = ceil_div(y.band, c0_of(FLOAT32))
        rows, pitch = depth * c0_of(FLOAT32), (ceil_div(x.extent, 16) | 1) * 16
        work = rows * pitch * FLOAT32.itemsize
        is_narrow = self.source.desc.dtype != FLOAT32  # then the halo rows are widened too
        widened = np.maximum(rows, y.extent * is_narrow) * pitch * FLOAT32.itemsize
        passes = _PASSES + np.gcd(depth, 16)  # an even depth puts lanes in the same banks
        cycles = passes * (work / 256 + model.vector_latency)
        return Needs(pitch, pitch, rows, (work, widened), cycles)


def _with_halo(size: int, halo: int) -> Axis:
    return Axis(size, size, kernel=2 * halo + 1, pad_before=halo, pad_after=halo)


def lower(_: Edge, step: Step, builder: Builder) -> Lowered:
    tensor = builder.graph.tensors[step.inputs[0]]
    source = builder.read(step.inputs[0], Layout.PLAIN, step.types.input)
    result = builder.write(step.outputs[0], Layout.PLAIN, step.types.output)
    height, width = tensor.shape[-2:]
    y, x = _with_halo(tensor.size // width, 1), _with_halo(width, c0_of(step.types.input))
    return EdgeStencil(source, result, y, x).launch(builder, "edge", "Edge", height=height)


LOWERINGS = (Lowering(Edge, lower),)

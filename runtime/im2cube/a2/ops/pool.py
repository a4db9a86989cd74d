"""Max and average pooling, on the stencil template."""

from dataclasses import dataclass

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.ops.formula.launcher import requantize
from im2cube.a2.target.cycles import CycleModel
from im2cube.a2.target.layouts import Layout, as_int8, quantizer_fields
from im2cube.a2.tiling.search import cuts
from im2cube.a2.tiling.stencil import Needs, Stencil
from im2cube.a2.tiling.windows import Axis, WindowTile, window_axes
from im2cube.common.arrays import BFLOAT16, FLOAT32, INT8
from im2cube.graph import Graph, Step
from im2cube.graph.ops.pool import Pool
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.model import Quantization

_TILE_OPERATIONS, _TAP_OPERATIONS = 600, 100  # of the scalar unit, about


@dataclass(frozen=True)
class PoolStencil(Stencil):
    widens: bool

    def tap_groups(self, axis: Axis) -> list[int]:
        return cuts(axis.kernel)

    def needs(self, y: WindowTile, x: WindowTile, model: CycleModel) -> Needs:
        desc = self.source.desc
        cell = desc.c0 * (4 if self.widens else max(desc.dtype.itemsize, 2))
        halves = 2 * desc.c0 * (desc.dtype == INT8)
        widened = y.extent * x.extent * (self.widens * cell + halves)
        folded, totals = y.band * x.extent * cell, y.band * x.band * cell
        passed = widened + 2 * (y.taps * folded + x.taps * totals)
        return Needs(
            in_pitch=x.extent * desc.c0,
            out_pitch=x.band * desc.c0,
            out_rows=y.band,
            work_bytes=(widened, totals + folded),
            cycles=np.maximum(
                passed / 256 + (y.taps + x.taps + 2) * model.vector_latency,
                model.estimated(_TILE_OPERATIONS + _TAP_OPERATIONS * (y.taps + x.taps)),
            ),
        )


def _axes(pool: Pool, step: Step, graph: Graph) -> tuple[Axis, Axis]:
    return window_axes(pool.window, graph.tensors[step.inputs[0]].nchw[2:], pool.output_size)


def windows_touch_image(pool: Pool, step: Step, graph: Graph) -> Verdict:
    """Refuses a dilated window that steps over a small image, and so has no finite value."""
    for axis in _axes(pool, step, graph):
        starts = np.arange(axis.out_size) * axis.stride - axis.pad_before
        if np.where(starts < 0, starts % axis.dilation, starts).max() >= axis.size:
            return Refusal("a dilated window that misses the image")
    return True


def lower(pool: Pool, step: Step, builder: Builder) -> Lowered:
    dtype = INT8 if step.is_quantized else step.types.input
    source = builder.read(step.inputs[0], Layout.PLANAR, dtype)
    result = builder.write(step.outputs[0], Layout.PLANAR, dtype)
    y, x = _axes(pool, step, builder.graph)
    is_average = pool.kind == "average"
    widens = dtype == BFLOAT16 or (dtype != FLOAT32 and is_average)
    old = new = Quantization(1, 0)
    if step.is_quantized:
        old, new = (as_int8(builder.graph.tensors[name]) for name in step.inputs + step.outputs)
    # The greatest integer is found first, since a change of scale keeps the order.
    pooled = result if is_average or old == new else builder.scratch(result.desc)

    def counted(axis: Axis) -> dict[str, int]:
        if pool.count_include_pad:
            return {"first": 0, "count": axis.pad_before + axis.size + axis.pad_after}
        return {"first": axis.pad_before, "count": axis.size}

    lowered = PoolStencil(source, pooled, y, x, widens).launch(
        builder,
        "pool",
        f"{pool.title} {pool.window.title}",
        outside=old.zero_point if is_average else -128 if step.is_quantized else -np.inf,
        isAverage=is_average,
        widens=widens,
        rows=counted(y),
        columns=counted(x),
        input=quantizer_fields(old),
        output=quantizer_fields(new),
    )
    if builder.lanes.get(source) == "last channel":
        builder.lanes[result] = "last channel"
    if pooled is not result:
        requantize(builder, pooled, old, new, result)
    return lowered


LOWERINGS = (
    Lowering(Pool, lower, windows_touch_image),
    Lowering(Pool, lower, windows_touch_image, quantized=True),
)

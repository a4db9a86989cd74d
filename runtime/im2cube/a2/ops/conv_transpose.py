"""ConvTranspose, as a conv of the input with zeros put between its pixels."""

from dataclasses import replace
from functools import partial
from operator import mul

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.moves.pieces import MOST_ENLARGED, enlarge, gather_pixels
from im2cube.a2.ops.conv.cube import launch_conv
from im2cube.a2.ops.conv.integers import cube_types, on_cube, pad_value
from im2cube.a2.ops.conv.problem import fits_load3d
from im2cube.a2.target.layouts import Layout
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.common.arrays import Array, Shape
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv, ConvTranspose
from im2cube.lowering import Lowered, Lowering, Refusal, Verdict
from im2cube.model.windows import Window


def accepts(op: ConvTranspose, step: Step, graph: Graph) -> Verdict:
    window = Window(op.window.kernel, dilations=op.window.dilations)
    fits = fits_load3d(window) or Refusal("a kernel or dilation past Load3D's limits")
    return accepts_activation(op, step, graph) and fits


def lower(op: ConvTranspose, step: Step, builder: Builder) -> Lowered:
    types = cube_types(step)
    source = builder.read(step.inputs[0], Layout.PLANAR, types.input)
    result = builder.write(step.outputs[0], Layout.PLANAR, types.output)
    grouped = op.weight.reshape(op.groups, -1, *op.weight.shape[1:]).swapaxes(1, 2)
    weight = grouped.reshape(-1, *grouped.shape[2:])[:, :, ::-1, ::-1]
    sizes = source.desc.nchw[2:], result.desc.nchw[2:]
    padded = _padded_window(op.window, *sizes)
    window = padded or Window(op.window.kernel, dilations=op.window.dilations)
    conv = on_cube(Conv(weight, op.bias, window, op.groups, op.activation), step, builder.graph)
    spread, fill = source, pad_value(conv)
    if not padded:
        rows, columns = map(partial(_spread, op.window), range(2), *sizes)
        spread = gather_pixels(builder, source, rows, columns, fill)
    elif op.window.strides != (1, 1):
        height, width = map(mul, sizes[0], op.window.strides)
        spread = builder.scratch(source.desc.resized(2, height).resized(3, width))
        enlarge(builder, source, spread, fill)
    lowered = launch_conv(builder, conv, types, spread, result)
    return replace(lowered, operator=f"ConvTranspose {op.window.title}")


def _padded_window(window: Window, plane: Shape, result: Shape) -> Window | None:
    """The conv's window over an input that the strides enlarge. None if that must be cropped."""
    pads: list[int] = []
    for axis in range(2):
        before = window.span[axis] - 1 - window.pads[2 * axis]
        enlarged = plane[axis] * window.strides[axis]
        pads += before, result[axis] + window.pads[2 * axis] - enlarged
    top, bottom, left, right = pads
    found = Window(window.kernel, dilations=window.dilations, pads=(top, bottom, left, right))
    fits = min(pads) >= 0 and window.strides[1] <= MOST_ENLARGED and fits_load3d(found)
    return found if fits else None


def _spread(window: Window, axis: int, size: int, out_size: int) -> Array:
    """The input's position at each position under the conv's windows, or -1 for a zero."""
    reach = window.span[axis] - 1
    places = np.arange(out_size + reach) - reach + window.pads[2 * axis]
    index, between = np.divmod(places, window.strides[axis])
    return np.where((between == 0) & (index >= 0) & (index < size), index, -1)


LOWERINGS = (
    Lowering(ConvTranspose, lower, accepts),
    Lowering(ConvTranspose, lower, accepts, quantized=True),
)

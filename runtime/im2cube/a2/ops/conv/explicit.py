"""A conv as Im2col followed by a matrix product, which takes any window."""

import math
from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.ops.conv.cube import conv_name, launch_conv, read_residual
from im2cube.a2.ops.im2col import launch_im2col
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.common.integers import round_up
from im2cube.errors import ModelError
from im2cube.graph import Step
from im2cube.graph.ops.conv import Conv
from im2cube.lowering import Lowered
from im2cube.model.limits import MAX_ELEMENTS
from im2cube.model.windows import Window


def lower_explicit(conv: Conv, step: Step, builder: Builder) -> Lowered:
    """The columns are the input of a pointwise conv, which is the Cube's matrix product."""
    types = step.types
    is_pointwise = conv.window == Window()  # then the input is its own column matrix
    layout = Layout.PLANAR if is_pointwise else Layout.PLAIN
    columns = builder.read(step.inputs[0], layout, types.input)
    residual = read_residual(step, builder)
    unfolding = ""
    if not is_pointwise:
        source, columns = columns, builder.scratch(_columns_desc(conv, step, builder))
        tiling, _ = launch_im2col(builder, conv.window, source.desc.nchw[2:], source, columns)
        builder.show(f"{step.outputs[0]}:columns", columns)
        unfolding = f"Im2col {tiling}; then "
    planar = convert(builder, columns, replace(columns.desc, layout=Layout.PLANAR))
    result = builder.write(step.outputs[0], Layout.PLANAR, types.output)
    weight = conv.weight.reshape(len(conv.weight), -1, 1, 1)
    product = replace(conv, weight=weight, window=Window())
    lowered = launch_conv(builder, product, types, planar, result, residual)
    return replace(lowered, operator=conv_name(conv), tiling=unfolding + lowered.tiling)


def _columns_desc(conv: Conv, step: Step, builder: Builder) -> TensorDesc:
    batch, _, height, width = builder.graph.tensors[step.outputs[0]].nchw
    depth = conv.groups * math.prod(conv.weight.shape[1:])
    if (size := batch * round_up(depth, 16) * height * width) > MAX_ELEMENTS:
        raise ModelError(
            f"the column matrix of {step.nodes[0]!r} needs {size:,} elements, and the limit is "
            f"{MAX_ELEMENTS:,}; use a smaller batch"
        )
    return TensorDesc(Layout.PLAIN, step.types.input, (batch, depth, height, width))

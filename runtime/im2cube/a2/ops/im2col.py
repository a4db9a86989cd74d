"""Im2col as an operator, and a conv as Im2col followed by a matrix product."""

import math
from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.conv.launch import conv_name, launch_conv
from im2cube.a2.im2col import launch_im2col
from im2cube.a2.relayout import convert
from im2cube.a2.target.layouts import Form, Layout
from im2cube.a2.tiling.windows import describe_window
from im2cube.common.integers import round_up
from im2cube.errors import ModelError
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.limits import MAX_ELEMENTS
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.im2col import Im2col
from im2cube.graph.steps import Step
from im2cube.graph.windows import Window


def lower(im2col: Im2col, step: Step, builder: Builder) -> Lowered:
    dtype = builder.form_of(step.inputs[0]).dtype
    source = builder.read(step.inputs[0], Layout.PLAIN, dtype)
    result = builder.write(step.outputs[0], Layout.PLAIN, dtype)
    height, width = (*builder.graph.tensors[step.inputs[0]].shape, 1)[2:4]
    tiling, memory = launch_im2col(builder, im2col.window, (height, width), source, result)
    return Lowered(f"Im2col {describe_window(im2col.window)}", tiling, {"UB": memory}, exact=True)


def lower_conv(conv: Conv, step: Step, builder: Builder) -> Lowered:
    """The columns are the input of a pointwise conv, which is the Cube's matrix product."""
    dtype = step.types.output
    is_pointwise = conv.window == Window()  # then the input is its own column matrix
    columns = builder.read(step.inputs[0], Layout.BLOCKED if is_pointwise else Layout.PLAIN, dtype)
    residual = builder.read(step.inputs[1], Layout.BLOCKED, dtype) if step.inputs[1:] else None
    unfolding = ""
    if not is_pointwise:
        source, columns = columns, builder.scratch(_column_form(conv, step, builder))
        tiling, _ = launch_im2col(builder, conv.window, source.form.nchw[2:], source, columns)
        builder.show(f"{step.outputs[0]}:columns", columns)
        unfolding = f"Im2col {tiling}; then "
    blocked = convert(builder, columns, replace(columns.form, layout=Layout.BLOCKED))
    result = builder.write(step.outputs[0], Layout.BLOCKED, dtype)
    weight = conv.weight.reshape(len(conv.weight), -1, 1, 1)
    product = replace(conv, weight=weight, window=Window())
    lowered = launch_conv(builder, product, blocked, result, residual)
    operator = f"{conv_name(conv)} {describe_window(conv.window)}"
    return replace(lowered, operator=operator, tiling=unfolding + lowered.tiling)


def _column_form(conv: Conv, step: Step, builder: Builder) -> Form:
    batch, _, height, width = builder.graph.tensors[step.outputs[0]].nchw
    depth = conv.groups * math.prod(conv.weight.shape[1:])
    if (size := batch * round_up(depth, 16) * height * width) > MAX_ELEMENTS:
        raise ModelError(
            f"the column matrix of {step.nodes[0]!r} needs {size:,} elements, and the limit is "
            f"{MAX_ELEMENTS:,}; use a smaller batch"
        )
    return Form(Layout.PLAIN, step.types.output, (batch, depth, height, width))


LOWERINGS = (Lowering(Im2col, lower), Lowering(Conv, lower_conv))

"""Gemm and MatMul, as a pointwise conv of one-pixel images."""

from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.conv.launch import launch_conv
from im2cube.a2.relayout import convert
from im2cube.a2.target.layouts import Form, Layout
from im2cube.execution.lowering import Lowered, Lowering
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.steps import Step
from im2cube.graph.windows import Window


def lower(matmul: MatMul, step: Step, builder: Builder) -> Lowered:
    dtype = step.types.output
    (name,), (output,) = step.inputs, step.outputs
    columns, depth = matmul.weight.shape
    rows = builder.graph.tensors[name].size // depth
    source_form = Form(Layout.BLOCKED, dtype, (rows, depth, 1, 1))
    # Only with two axes are the channels of `nchw` the matrix's columns.
    is_matrix = builder.form_of(name).nchw == source_form.nchw
    source = builder.read(name, Layout.BLOCKED if is_matrix else Layout.PLAIN, dtype)
    result = builder.scratch(Form(Layout.BLOCKED, dtype, (rows, columns, 1, 1)))
    conv = Conv(matmul.weight[:, :, None, None], matmul.bias, Window(), 1, matmul.activation)
    lowered = launch_conv(builder, conv, convert(builder, source, source_form), result)
    nchw = builder.graph.tensors[output].nchw
    if nchw != result.form.nchw:
        result = convert(builder, result, Form(Layout.PLAIN, dtype, nchw))
    builder.bind(output, result)
    return replace(lowered, operator="MatMul")


LOWERINGS = (Lowering(MatMul, lower),)

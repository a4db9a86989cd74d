"""Gemm and MatMul, as a pointwise conv of one-pixel images."""

from dataclasses import replace

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.ops.conv import integers
from im2cube.a2.ops.conv.cube import launch_conv
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.graph import Step
from im2cube.graph.ops.matmul import MatMul
from im2cube.lowering import Lowered, Lowering


def lower(matmul: MatMul, step: Step, builder: Builder) -> Lowered:
    types = integers.cube_types(step)
    (name,), (output,) = step.inputs, step.outputs
    columns, depth = matmul.weight.shape
    rows = builder.graph.tensors[name].size // depth
    source_desc = TensorDesc(Layout.PLANAR, types.input, (rows, depth, 1, 1))
    # Only with two axes are the channels of `nchw` the matrix's columns.
    is_matrix = builder.desc_of(name).nchw == source_desc.nchw
    source = builder.read(name, Layout.PLANAR if is_matrix else Layout.PLAIN, types.input)
    result = builder.scratch(TensorDesc(Layout.PLANAR, types.output, (rows, columns, 1, 1)))
    conv, choice = (
        integers.on_cube(matmul.as_conv(), step, builder.graph),
        builder.current.assignment,
    )
    source = convert(builder, source, source_desc)
    lowered = launch_conv(
        builder, conv, types, source, result, split=choice.split if choice else None
    )
    nchw = builder.graph.tensors[output].nchw
    if nchw != result.desc.nchw:
        result = convert(builder, result, TensorDesc(Layout.PLAIN, types.output, nchw))
    builder.bind(output, result)
    return replace(lowered, operator="MatMul")


LOWERINGS = (Lowering(MatMul, lower), Lowering(MatMul, lower, quantized=True))

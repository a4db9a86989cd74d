"""Gemm and MatMul, as a pointwise conv of one-pixel images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.ops.conv import integers
from im2cube.a2.ops.conv.cube import cube_choices, launch_conv
from im2cube.a2.ops.conv.problem import ConvTiles
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.a2.tiling.splits import Split
from im2cube.graph import Step
from im2cube.graph.ops.matmul import MatMul
from im2cube.lowering import Lowered, Lowering
from im2cube.lowering.requantization import rounding_of


def offer_vector_products(context: OfferContext) -> Iterator[Offer]:
    """A product of one row, such as a classifier, under each split of its columns."""
    for index, step, matmul in context.steps_of(MatMul):
        if context.graph.tensors[step.inputs[0]].shape[:-1] == (1,):
            conv = integers.on_cube(matmul.as_conv(), step, context.graph)
            for choice in cube_choices(context, conv, step):
                lowering = partial(lower, matmul, step, tiles=choice.tiles, split=choice.split)
                yield choice.offer(index, Assignment(step, lowering))


def lower(
    matmul: MatMul,
    step: Step,
    builder: Builder,
    tiles: ConvTiles | None = None,
    split: Split | None = None,
) -> Lowered:
    types = integers.cube_types(step)
    (name,), (output,) = step.inputs, step.outputs
    columns, depth = matmul.weight.shape
    rows = builder.graph.tensors[name].size // depth
    source_desc = TensorDesc(Layout.PLANAR, types.input, (rows, depth, 1, 1))
    # Only with two axes are the channels of `nchw` the matrix's columns.
    is_matrix = builder.desc_of(name).nchw == source_desc.nchw
    source = builder.read(name, Layout.PLANAR if is_matrix else Layout.PLAIN, types.input)
    result = builder.scratch(TensorDesc(Layout.PLANAR, types.output, (rows, columns, 1, 1)))
    conv = integers.on_cube(matmul.as_conv(), step, builder.graph)
    source = convert(builder, source, source_desc)
    lowered = launch_conv(builder, conv, types, source, result, tiles=tiles, split=split)
    nchw = builder.graph.tensors[output].nchw
    if nchw != result.desc.nchw:
        result = convert(builder, result, TensorDesc(Layout.PLAIN, types.output, nchw))
    builder.bind(output, result)
    return replace(lowered, operator="MatMul", rounding=rounding_of(step, builder.graph))


OFFERS = (offer_vector_products,)
LOWERINGS = (
    Lowering(MatMul, lower, accepts_activation),
    Lowering(MatMul, lower, integers.accepts_integers, quantized=True),
)

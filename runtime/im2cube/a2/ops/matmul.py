"""Gemm and MatMul, as a pointwise conv of one-pixel images."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import convert
from im2cube.a2.offers import Assignment, Offer, OfferContext
from im2cube.a2.ops.conv import integers
from im2cube.a2.ops.conv.cube import cube_choices, launch_conv
from im2cube.a2.ops.conv.problem import ConvTiles
from im2cube.a2.ops.late_residual import with_next_add
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.a2.tiling.epilogue import accepts_activation
from im2cube.a2.tiling.splits import Split, row_splits
from im2cube.graph import Graph, Step
from im2cube.graph.editor import Editor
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


def offer_rows(context: OfferContext) -> Iterator[Offer]:
    """A float product of many rows, shared freely and by its rows, with any Add after it too.

    So a transformer layer's groups of cores meet only around its attention.
    """
    graph, editor = context.graph, Editor(context.graph)
    for index, step, matmul in context.steps_of(MatMul):
        shape = graph.tensors[step.outputs[0]].shape
        if step.is_quantized or not context.options.fuse or math.prod(shape[:-1]) == 1:
            continue
        descs = _matrices(matmul, step, graph)
        if len(shape) == 2 or any(desc.unused_lanes for desc in descs):
            continue  # it is not plain, or a change of layout comes between
        added = None if matmul.activation else with_next_add(editor, step)
        # To the conv, each row is an image.
        as_rows: dict[Split | None, Split | None] = {None: None}
        for split in row_splits(shape, context.chip):
            as_rows[Split("images", split.of_rows(descs[0].nchw[0]).size)] = split
        for each in filter(None, (step, added)):
            for choice in cube_choices(context, matmul.as_conv(), each, descs, [*as_rows]):
                lowering = partial(lower, matmul, each, tiles=choice.tiles, split=choice.split)
                rows = as_rows[choice.split]
                offer = choice.offer(index, Assignment(each, lowering))
                reads = {step.inputs[0]: rows}
                yield replace(offer, reads=reads, writes=rows, span=1 + (each is added))


def _matrices(matmul: MatMul, step: Step, graph: Graph) -> tuple[TensorDesc, TensorDesc]:
    """The descriptors of a product's input and result, with an image for each row."""
    (columns, depth), types = matmul.weight.shape, integers.cube_types(step)
    rows = graph.tensors[step.inputs[0]].size // depth
    return (
        TensorDesc(Layout.PLANAR, types.input, (rows, depth, 1, 1)),
        TensorDesc(Layout.PLANAR, types.output, (rows, columns, 1, 1)),
    )


def lower(
    matmul: MatMul,
    step: Step,
    builder: Builder,
    tiles: ConvTiles | None = None,
    split: Split | None = None,
) -> Lowered:
    types = integers.cube_types(step)
    (name, *added), (output,) = step.inputs, step.outputs
    source_desc, result_desc = _matrices(matmul, step, builder.graph)
    # Only with two axes are the channels of `nchw` the matrix's columns.
    is_matrix = builder.desc_of(name).nchw == source_desc.nchw
    source = builder.read(name, Layout.PLANAR if is_matrix else Layout.PLAIN, types.input)
    residual, result = None, builder.scratch(result_desc)
    if added:
        residual = convert(builder, builder.read(added[0], Layout.PLAIN, types.output), result_desc)
    conv = integers.on_cube(matmul.as_conv(), step, builder.graph)
    source = convert(builder, source, source_desc)
    lowered = launch_conv(builder, conv, types, source, result, residual, tiles, split)
    nchw = builder.graph.tensors[output].nchw
    if nchw != result.desc.nchw:
        result = convert(builder, result, TensorDesc(Layout.PLAIN, types.output, nchw))
    builder.bind(output, result)
    return replace(lowered, operator="MatMul", rounding=rounding_of(step, builder.graph))


OFFERS = (offer_vector_products, offer_rows)
LOWERINGS = (
    Lowering(MatMul, lower, accepts_activation),
    Lowering(MatMul, lower, integers.accepts_integers, quantized=True),
)

"""An inverted residual block as one stage, with its wide tensors in L1: `fused_block.asc`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.offers import Assignment, Code, Offer, OfferContext, planar_descs
from im2cube.a2.ops.block.problem import FusedConvs, block_of
from im2cube.a2.ops.block.search import best_block_tiles
from im2cube.a2.ops.block.tiles import BIAS_PITCH, BlockTiles
from im2cube.a2.ops.conv.cube import extended, mixes_groups, variant_name, with_finite_lanes
from im2cube.a2.ops.conv.integers import IntegerConv, cube_types, pad_value
from im2cube.a2.ops.conv.problem import input_split
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import FRACTAL, FRACTAL_ROWS
from im2cube.a2.tiling.epilogue import epilogue_fields
from im2cube.a2.tiling.splits import Split, buffer_splits, prefetch_cycles
from im2cube.common.arrays import Array, DType
from im2cube.common.features import Feature
from im2cube.common.wording import counted
from im2cube.graph import Step
from im2cube.graph.ops.block import Block
from im2cube.graph.ops.conv import Conv
from im2cube.graph.rounding import Rounding
from im2cube.lowering import Lowered
from im2cube.lowering.blocks import as_block, possible_blocks
from im2cube.model import Types

_INSTRUCTIONS = 1100


def offer_blocks(context: OfferContext) -> Iterator[Offer]:
    """Every run of convs that the kernel can take as one, down to a depthwise conv alone."""
    options = context.options
    if not options.fuse or options.depthwise == "vector" or options.im2col == "explicit":
        return
    for index, step in possible_blocks(context.graph, fewest_convs=1):
        yield from _offers(context, index, step)
        last = index + len(step.parts) - 1
        if pool := context.average_after(last):
            for offer in _offers(context, index, step, averages=True):
                both = (*offer.assignments, Assignment(pool))
                yield replace(offer, assignments=both, span=offer.span + 1)
        if context.activation_for_squeeze(last):
            bare = as_block((*step.parts[:-1], step.parts[-1].parts[0]))
            yield from (replace(o, leaves_activation=True) for o in _offers(context, index, bare))


def _offers(
    context: OfferContext, index: int, step: Step, averages: bool = False
) -> Iterator[Offer]:
    """A block's offers, one for each split that some tiling matches."""
    chip, options = context.chip, context.options
    if not (block := block_of(step, context.graph, averages)):
        return
    needs = Feature.BLOCKS | (Feature.SATURATION if block.scaling.saturates else Feature.NONE)
    if needs & context.graph.avoids:
        return
    _, result = planar_descs(step, context.graph)
    for split in context.splits(result):
        by = split and split.by
        # A projection needs every plane, and a mean every pixel.
        if (by == "planes" and block.project) or (by == "pixels" and averages):
            continue
        reads = _input_split(block, split)
        wait = prefetch_cycles(reads, chip, options)
        if found := best_block_tiles(block.problem, chip, options.buffers, split, wait):
            tiles, cycles = found
            own = Assignment(
                step,
                partial(lower, block, step, tiles, split),
                takes_image_pitch=True,
                mixes_groups=mixes_groups(block.depthwise, step),
                saturates=block.scaling.saturates,
            )
            kernel = "fused_block with rests" if any(block.problem.rests) else "fused_block"
            groups = {Code(kernel, step.types.input, _INSTRUCTIONS): int(tiles.cores)}
            yield Offer(
                index,
                (own,),
                cycles,
                {step.inputs[0]: reads},
                split,
                len(step.parts),
                groups=groups,
                ends_on_cube=not block.problem.vector,
            )


def _input_split(block: FusedConvs, split: Split | None) -> Split | None:
    """How a block's input is split when its output has `split`. None if groups share input."""
    for conv in block.scaling.convs:
        split = input_split(conv, split)
    return split


def lower(
    block: FusedConvs, step: Step, tiles: BlockTiles, split: Split | None, builder: Builder
) -> Lowered:
    problem, types = block.problem, cube_types(step)
    source = builder.read(step.inputs[0], block.layout, types.input)
    if not block.expand:
        source = with_finite_lanes(builder, source)
    addend = None
    if problem.has_residual:
        stored = builder.read(step.parts[-1].inputs[1], Layout.PLANAR, types.output)
        addend = with_finite_lanes(builder, stored)
    result = builder.write(step.outputs[0], Layout.PLANAR, types.output)
    if addend is None or builder.lanes.get(addend) == "last channel":
        builder.lanes[result] = "last channel"
    if problem.averages:
        builder.means[result] = builder.scratch(result.desc.resized(2, 1).resized(3, 1))
    means = builder.means.get(result)
    return launch_block(builder, block, tiles, types, source, result, addend, split, means)


def launch_block(
    stages: StageList,
    block: FusedConvs,
    tiles: BlockTiles,
    types: Types,
    source: Stored,
    result: Stored,
    addend: Stored | None,
    split: Split | None = None,
    means: Stored | None = None,
) -> Lowered:
    vector = None
    if block.problem.vector:
        summed = int(tiles.summed_planes)
        vector = epilogue_fields(stages, result, None, block.activation, result, None, summed)
    own = ((tensor, split) for tensor in (addend, result, means))
    stages.launch(
        "fused_block_mixed" if vector else "fused_block",
        int(tiles.cores),
        buffer_splits((source, _input_split(block, split)), *own),
        input=source,
        weights=stages.constant(pack_weights(block, tiles, types.weight)),
        bias=stages.constant(pack_bias(block, tiles, types.accumulator)),
        addend=addend or 0,
        output=result,
        means=means or 0,
        vector=vector,
        variant=variant_name(types),
        inputPitch=source.image_planes,
        addendPitch=(addend or result).image_planes,
        outputPitch=result.image_planes,
        **_fields(block, tiles),
    )
    chunk = counted(tiles.chunk_planes, "plane")
    items = "pairs of images" if tiles.images > 1 else f"{tiles.rows}-row bands"
    return Lowered(
        Block.join_titles(*(conv.title for conv in block.scaling.convs)),
        f"{items}, {chunk} at a time, {counted(int(tiles.cores), 'core')}",
        {"L1": int(tiles.l1_bytes)},
        rounding=Rounding(weight_shrink=block.scaling.shrink),
    )


def _has_relu(conv: Conv | None) -> bool:
    return conv is not None and conv.activation is not None


def _in_one_word(planes: tuple[int, ...]) -> int:
    return sum(plane << index * constant("REST_PLANE_BITS") for index, plane in enumerate(planes))


def _fields(block: FusedConvs, tiles: BlockTiles) -> dict[str, Any]:
    """The fields of `FusedBlockTiling` that do not depend on where tensors are."""
    problem, planes = block.problem, tiles.slice_planes
    fractal = FRACTAL // problem.itemsize
    depth = problem.input_channels * problem.input_y.kernel * problem.input_x.kernel
    if block.expand and not problem.is_stem:
        depth = block.expand.weight.shape[1]
    first = planes * (problem.expand_depth + problem.taps) * problem.c0**2
    *starts, project = accumulate((n * fractal for n in problem.rest_fractals), initial=first)
    rests = [
        {"weights": start, "count": len(rest.planes), "planes": _in_one_word(rest.planes)}
        for start, rest in zip(starts, block.rests, strict=True)
    ]
    return {
        "items": tiles.items,
        "coreItems": tiles.core_items,
        "weightSize": tiles.weight_fractals * fractal,
        "earlySize": tiles.early_fractals * fractal,
        "inputSize": int(tiles.input_bytes) // problem.itemsize,
        "biasSize": tiles.bias_size,
        "planes": problem.planes,
        "slicePlanes": planes,
        "sliceCores": tiles.slice_cores,
        "chunkPlanes": tiles.chunk_planes,
        "sumSize": int(tiles.sum_fractals) * FRACTAL_ROWS**2,
        "saturates": block.scaling.saturates,
        **dict(zip(("expandRest", "filterRest", "projectRest"), rests, strict=True)),
        "hasRests": any(problem.rests),
        "buffers": tiles.buffers,
        "mixed": problem.vector is not None,
        "averages": problem.averages,
        "meanScale": 1 / (problem.y.out_size * problem.x.out_size),
        "expand": {
            "y": problem.input_y.fields(0),
            "x": problem.input_x.fields(0),
            "planes": problem.input_planes,
            "channels": problem.input_channels,
            "usedDepth": depth,
            "isPointwise": not problem.is_stem,
            "repeats": problem.expand_passes - 1,
            "tilePixels": int(tiles.expand_fractals) * FRACTAL_ROWS,
            "relu": _has_relu(block.expand),
            "zeroPoint": pad_value(block.expand),
        },
        "filter": {
            "y": problem.y.fields(tiles.rows),
            "x": replace(problem.x, pad_after=problem.pad_to(problem.pitch // tiles.images)).fields(
                0
            ),
            "weights": planes * problem.expand_depth * problem.c0**2,
            "depthPitch": planes * int(sum(tiles.passes)) * problem.c0,
            "stepSize": int(tiles.step_fractals) * fractal,
            "bias": planes * problem.c0,
            "pitch": problem.pitch,
            "rowPixels": problem.x.size * tiles.images,
            "paired": tiles.images > 1,
            "loadTaps": int(tiles.load_taps),
            "loadStride": 1 if tiles.shares_rows else problem.y.stride,
            "rowStep": problem.y.stride if tiles.shares_rows else 1,
            "evenPasses": int(tiles.passes[0]),
            "oddPasses": int(tiles.passes[1]),
            "tilePlanes": int(tiles.filter_planes),
            "stepPlanes": int(tiles.step_planes),
            "tileRows": int(tiles.filter_rows),
            "stepDepth": int(tiles.step_taps) * problem.c0,
            "relu": _has_relu(block.depthwise),
            "zeroPoint": pad_value(block.depthwise),
        },
        "project": {
            "weights": project,
            "bias": planes * (problem.c0 + BIAS_PITCH),
            "columns": problem.columns,
            "tilePlanes": int(tiles.project_planes),
            "relu": _has_relu(block.project),
        },
        "epilogue": {
            "weights": (tiles.weight_fractals - tiles.epilogue_fractals) * fractal,
            "bias": tiles.bias_size - tiles.epilogue_columns,
            "parts": problem.epilogue_parts,
            "hasAddend": problem.has_residual,
            "tilePlanes": int(tiles.epilogue_planes),
            "relu": block.scaling.epilogue.relu,
        },
    }


OFFERS = (offer_blocks,)


_SCALE = np.dtype(np.uint64)


def pack_weights(block: FusedConvs, tiles: BlockTiles, dtype: DType) -> Array:
    """A block's weights, by slice: those of each conv in turn, and the epilogue's diagonals."""
    problem = block.problem
    c0, width = problem.c0, tiles.slice_planes * problem.c0
    columns = len(range(0, problem.planes, tiles.slice_planes)) * width
    parts = []
    if block.expand:
        lanes = min(problem.input_channels, c0)
        matrix = _matrix(block.expand, columns, lanes, problem.expand_depth * c0)
        step = tiles.chunk_planes * c0
        slices = []
        for start in range(0, columns, width):
            used = min(width, problem.planes * c0 - start)
            chunks = np.split(matrix[start : start + width], [*range(step, used, step), used])
            slices.append(np.concatenate([_fractals(chunk, c0) for chunk in chunks]))
        parts.append(np.stack(slices))
    parts.append(_diagonals(block.depthwise, tiles, columns).reshape(columns // width, -1))
    parts += (np.tile(rest, (columns // width, 1)) for rest in _rests(block, tiles, columns))
    if block.project:
        parts.append(_fractals(_matrix(block.project, problem.columns, c0, width), c0)[None])
    epilogue = np.multiply.outer(np.array(block.scaling.epilogue.parts), np.eye(c0))
    parts.append(np.tile(epilogue.reshape(-1), (columns // width, 1)))
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        return np.hstack([part.astype(dtype) for part in parts])


def _rests(block: FusedConvs, tiles: BlockTiles, columns: int) -> Iterator[Array]:
    """The weights of each second pass. Every slice holds all of them."""
    problem, c0 = block.problem, block.problem.c0
    expand, depthwise, project = block.rests
    if expand.conv:
        lanes = min(problem.input_channels, c0)
        matrix = _matrix(expand.conv, columns, lanes, problem.expand_depth * c0)
        yield from (_fractals(matrix[at * c0 : (at + 1) * c0], c0) for at in expand.planes)
    if depthwise.conv:
        diagonals = _diagonals(depthwise.conv, tiles, columns)
        places = (divmod(at, tiles.slice_planes) for at in depthwise.planes)
        yield from (diagonals[part, :, at].reshape(-1) for part, at in places)
    if project.conv:
        matrix = _matrix(project.conv, problem.columns, c0, columns)
        yield from (_fractals(matrix[:, at * c0 : (at + 1) * c0], c0) for at in project.planes)


def pack_bias(block: FusedConvs, tiles: BlockTiles, dtype: DType) -> Array:
    """A block's biases, by slice: each conv's in turn and the epilogue's, and then any scales."""
    convs, epilogue = (block.expand, block.depthwise, block.project), block.scaling.epilogue
    biases = [conv.bias if conv else np.zeros(1) for conv in convs]
    tables = [_table(block, tiles, [*biases, np.array([epilogue.bias])], dtype)]
    if block.problem.is_quantized:
        scales = [conv.scales if isinstance(conv, IntegerConv) else np.zeros(1) for conv in convs]
        tables.append(_table(block, tiles, [*scales, np.array([epilogue.scale])], _SCALE))
    return np.hstack([table.view(dtype) for table in tables])


def _table(block: FusedConvs, tiles: BlockTiles, values: list[Array], dtype: DType) -> Array:
    """Each channel's value in the three convs and the epilogue, laid out as [slice][column]."""
    problem = block.problem
    slices = len(range(0, problem.planes, tiles.slice_planes))
    inner = slices * tiles.slice_planes * problem.c0
    counts = inner, inner, problem.columns, slices * tiles.epilogue_columns
    parts = [extended(each.astype(dtype), n) for each, n in zip(values, counts, strict=True)]
    parts[1] = np.pad(parts[1].reshape(-1, problem.c0), ((0, 0), (0, BIAS_PITCH - problem.c0)))
    return np.hstack([part.reshape(slices, -1) for part in parts])


def _matrix(conv: Conv, columns: int, lanes: int, depth: int) -> Array:
    """A conv's weights as [column][depth], in Load3D's order.

    The conv has one tap, or else one plane of `lanes`.
    """
    outputs, inputs = conv.weight.shape[:2]
    taps = conv.weight.reshape(outputs, inputs, -1).swapaxes(1, 2)
    rows = np.pad(taps, ((0, 0), (0, 0), (0, -inputs % lanes))).reshape(outputs, -1)
    return extended(np.pad(rows, ((0, 0), (0, depth - rows.shape[1]))), columns)


def _fractals(matrix: Array, c0: int) -> Array:
    """A matrix of [column][depth] in the flat order [depth / C0][column][C0]."""
    return matrix.reshape(len(matrix), matrix.shape[1] // c0, c0).swapaxes(0, 1).reshape(-1)


def _diagonals(conv: Conv, tiles: BlockTiles, columns: int) -> Array:
    """The depthwise weights as diagonal matrices: [slice][step][plane][tap][column][C0].

    The window's rows are in the order of the kernel's passes.
    """
    problem, c0 = tiles.problem, tiles.problem.c0
    weight = conv.weight[:, 0]
    if tiles.passes[1]:
        weight = np.concatenate([weight[:, 0::2], weight[:, 1::2]], axis=1)
    channel = extended(np.arange(conv.groups), columns)
    dense = np.zeros((columns, problem.taps, c0), weight.dtype)
    dense[np.arange(columns), :, channel % c0] = weight.reshape(conv.groups, -1)[channel]
    steps = problem.x.kernel if tiles.splits_taps else 1
    shape = -1, tiles.slice_planes, c0, problem.taps // steps, steps, c0
    return dense.reshape(shape).transpose(0, 4, 1, 3, 2, 5)

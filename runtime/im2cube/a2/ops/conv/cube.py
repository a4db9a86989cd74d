"""Conv on the Cube, through Load3D: its offers, its launch, and the packing of its weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from im2cube.a2.builder import Builder
from im2cube.a2.moves.relayout import zeroed
from im2cube.a2.offers import Assignment, Code, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv.estimate import EpilogueCost
from im2cube.a2.ops.conv.integers import (
    IntegerConv,
    cube_types,
    integer_epilogue,
    on_cube,
    pad_value,
    weight_parts,
)
from im2cube.a2.ops.conv.problem import (
    ConvProblem,
    ConvTiles,
    conv_problem,
    fits_load3d,
    input_layout,
    input_split,
    merged_groups,
)
from im2cube.a2.ops.conv.search import best_tiles
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.cycles import REPEAT_CYCLES
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL_ROWS, L0A_BYTES
from im2cube.a2.tiling.epilogue import Quantizing, epilogue_fields, float_passes, stays_narrow
from im2cube.a2.tiling.splits import Split, buffer_splits, is_vector, prefetch_cycles
from im2cube.common.arrays import FLOAT16, PRECISION_NAMES, Array, DType, is_float
from im2cube.common.wording import counted
from im2cube.graph import Graph, Step
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.quantize import Dequantize
from im2cube.graph.ops.reshape import Reshape
from im2cube.lowering import Lowered
from im2cube.lowering.requantization import rounding_of
from im2cube.model import Types

_MAX_GAP = constant("MAX_GAP_DATABLOCKS")
_INSTRUCTIONS = 750


class AddsLast(Conv):
    """A float conv whose residual is added after its activation."""


@dataclass(frozen=True)
class CubeChoice:
    """A conv's best tiles under one split, and what the schedule weighs them by."""

    tiles: ConvTiles
    split: Split | None
    input_split: Split | None
    cycles: float
    prefetch: float
    groups: Mapping[Code, int]
    is_mixed: bool

    def offer(self, index: int, assignment: Assignment) -> Offer:
        reads = {assignment.step.inputs[0]: self.input_split}
        return Offer(
            index,
            (assignment,),
            self.cycles,
            reads,
            self.split,
            prefetch=self.prefetch,
            groups=self.groups,
            ends_on_cube=not self.is_mixed,
        )


def offer_cube(context: OfferContext, index: int, step: Step) -> Iterator[Offer]:
    """A conv's offers on the Cube, one for each split that some tiling matches."""
    assert isinstance(step.op, Conv)
    conv = on_cube(step.op, step, context.graph)
    for choice in cube_choices(context, conv, step):
        lowering = partial(lower, conv, step, choice.tiles, choice.split)
        own = Assignment(
            step, lowering, takes_image_pitch=True, mixes_groups=mixes_groups(conv, step)
        )
        yield choice.offer(index, own)


def mixes_groups(conv: Conv, step: Step) -> bool:
    """Whether every group of a float conv shares a matrix with another."""
    merged = merged_groups(conv, c0_of(step.types.input))
    return not step.is_quantized and merged > 1 and conv.groups % merged != 1


def adds_on_cube(conv: Conv, step: Step, graph: Graph) -> bool:
    """Whether the Cube adds a step's residual, which leaves nothing for the Vector cores."""
    _, result = planar_descs(step, graph)
    return (
        len(step.inputs) > 1
        and not step.is_quantized
        and not isinstance(conv, AddsLast)
        and result.dtype.itemsize == 2
        and 1 < result.pixels <= _MAX_GAP
        and epilogue_cost(conv, False, result.dtype) is None
    )


def cube_choices(
    context: OfferContext,
    conv: Conv,
    step: Step,
    rows: tuple[TensorDesc, TensorDesc] | None = None,
    splits: Sequence[Split | None] = (),
) -> Iterator[CubeChoice]:
    """The tiles under each split, for a `conv` that `on_cube` made of the step.

    With `rows`, the conv sees the step's input and output as those matrices. Any `splits` stand
    for the usual ones.
    """
    chip, options = context.chip, context.options
    if options.im2col == "explicit" or not fits_load3d(conv.window):
        return
    source, result = rows or planar_descs(step, context.graph)
    source = replace(source, layout=input_layout(conv, source.nchw, source.dtype))
    adds = not rows and adds_on_cube(conv, step, context.graph)
    problem = conv_problem(conv, source, result, adds=adds)
    epilogue = epilogue_cost(conv, len(step.inputs) > 1 and not adds, result.dtype)
    cuts_row = not rows and source.layout is Layout.PLANAR
    for split in splits or context.splits(result, cuts_row=cuts_row):
        reads = input_split(conv, split)
        wait = prefetch_cycles(reads, chip, options)
        lead = max(wait, context.idle_cube_cycles(step))
        if not (found := best_tiles(problem, chip, options.buffers, epilogue, split, lead)):
            continue
        tiles, cycles = found
        if is_vector(result) and _ends_model(step, context.graph):
            # A last stage converts the scores, by planes.
            is_local = split is not None and split.by == "planes"
            cycles += round(context.small_step_cycles + (0 if is_local else context.barrier_cycles))
        first_panel = tiles.panel_bytes(problem) / chip.model.cube_read_rate
        cores, _ = tiles.shares(problem, chip.cube_cores)
        groups = {Code("conv", source.dtype, _INSTRUCTIONS): cores}
        yield CubeChoice(
            tiles, split, reads, cycles, 0 if lead else first_panel, groups, bool(epilogue)
        )


def _ends_model(step: Step, graph: Graph) -> bool:
    """Whether nothing but Reshapes and Dequantizes comes after a step."""
    readers = [each for each in graph.steps if step.outputs[0] in each.inputs]
    return all(isinstance(r.op, Reshape | Dequantize) and _ends_model(r, graph) for r in readers)


def lower(
    conv: Conv, step: Step, tiles: ConvTiles, split: Split | None, builder: Builder
) -> Lowered:
    name, types = step.inputs[0], cube_types(step)
    layout = input_layout(conv, builder.graph.tensors[name].nchw, types.input)
    source, residual = builder.read(name, layout, types.input), read_residual(step, builder)
    result = builder.write(step.outputs[0], Layout.PLANAR, types.output)
    adds = adds_on_cube(conv, step, builder.graph)
    lowered = launch_conv(builder, conv, types, source, result, residual, tiles, split, adds)
    return replace(lowered, rounding=rounding_of(step, builder.graph))


def with_finite_lanes(stages: StageList, tensor: Stored) -> Stored:
    """The tensor, with its unused lanes zeroed unless they are known to be finite.

    A diagonal matrix multiplies those lanes by 0 for every channel of their plane.
    """
    is_finite = stages.lanes.get(tensor) == "last channel" or not is_float(tensor.desc.dtype)
    return tensor if is_finite else zeroed(stages, tensor)


def read_residual(step: Step, builder: Builder) -> Stored | None:
    """The tensor that a conv's epilogue adds, if any. It has the output's type."""
    if len(step.inputs) == 1:
        return None
    return builder.read(step.inputs[1], Layout.PLANAR, cube_types(step).output)


def epilogue_cost(conv: Conv, residual: bool, dtype: DType) -> EpilogueCost | None:
    """The work that a conv leaves to the Vector cores, if any. Fixpipe can do a plain ReLU."""
    if last := integer_epilogue(conv):
        passes = 12 if residual else 4
        if isinstance(last, Quantizing):
            if last.looks_up:  # a Gather, and four instructions around it
                return EpilogueCost(1, 5, (REPEAT_CYCLES["Gather"][1] + 2.5) / 64)
            passes = 6 + 4 * residual + 2 * bool(last.source)
            passes += float_passes(last.activation)
        return EpilogueCost(1 + residual, passes, passes / 80)
    activation = conv.activation
    if not residual and (activation is None or activation.kind == "relu"):
        return None
    return vector_cost(activation, residual, dtype)


def vector_cost(
    activation: Activation | None, residual: bool, dtype: DType, averages: bool = False
) -> EpilogueCost:
    """The work of a float epilogue, which may also sum each plane of its result."""
    passes, summing = float_passes(activation) + 2 * residual, 3 * averages
    if stays_narrow(activation, dtype):
        each = passes * dtype.itemsize / 256 + summing / 64
        return EpilogueCost(1 + residual, passes + summing, each)
    passes += 2 + residual + summing
    return EpilogueCost(1 + residual, passes, passes / 64)


def launch_conv(
    stages: StageList,
    conv: Conv,
    types: Types,
    source: Stored,
    result: Stored,
    residual: Stored | None = None,
    tiles: ConvTiles | None = None,
    split: Split | None = None,
    adds: bool = False,
) -> Lowered:
    """Adds a conv's stage on the Cube. Tiles are searched if none are given.

    `source` is planar or four-channel, and the other tensors are planar. The Cube `adds` the
    residual, or else the Vector cores do.
    """
    if residual and adds:
        residual = with_finite_lanes(stages, residual)
    has_one_tap = conv.window.kernel == (1, 1)
    # A grouped conv spreads an Inf among neighbouring channels anyway, so a copy does no more harm.
    is_clean = has_one_tap if conv.groups == 1 else stages.lanes.get(source) == "last channel"
    if not is_clean and not isinstance(conv, IntegerConv):
        source = zeroed(stages, source)
    if residual is None or stages.lanes.get(residual) == "last channel":
        stages.lanes[result] = "last channel"
    # A matrix's rows share one pitch in the epilogue, and its load has a short field for it.
    is_sliced = any(tensor and tensor.whole_planes for tensor in (source, result, residual))
    problem = conv_problem(conv, source.desc, result.desc, adds=adds)
    if is_sliced and problem.source == "matrix":  # which an offer cannot foresee
        problem, tiles = conv_problem(conv, source.desc, result.desc, as_matrix=False), None
    epilogue = epilogue_cost(conv, residual is not None and not adds, types.output)
    if tiles is None:
        wait = prefetch_cycles(input_split(conv, split), stages.chip, stages.options)
        found = best_tiles(problem, stages.chip, stages.options.buffers, epilogue, split, wait)
        assert found, "a conv that fits Load3D has a tiling"
        tiles = found[0]
    cores, core_items = tiles.shares(problem, stages.chip.cube_cores)
    function, sums, variant = integer_epilogue(conv) or conv.activation, result, variant_name(types)
    if isinstance(function, Quantizing) and not function.source:
        # Fixpipe stores fp16 in the order of the result's elements, with the same pitch of images.
        shape = result.desc.resized(1, result.image_planes * result.desc.c0).nchw
        sums, variant = stages.scratch(TensorDesc(Layout.PLAIN, FLOAT16, shape)), f"{variant}_fp16"
    stages.launch(
        "conv_mixed" if epilogue else "conv",
        cores,
        buffer_splits((source, input_split(conv, split)), (result, split), (residual, split)),
        input=source,
        weights=stages.constant(pack_weights(conv, problem, tiles, types.weight)),
        bias=stages.constant(pack_bias(conv, problem, types.accumulator)),
        output=sums,
        addend=residual if adds else 0,
        identity=stages.constant(np.eye(FRACTAL_ROWS, dtype=types.weight)) if adds else 0,
        variant=variant,
        zeroPoint=pad_value(conv),
        relu=conv.activation is not None and not (epilogue and function is conv.activation),
        coreItems=core_items,
        mixed=epilogue is not None,
        epilogue=epilogue
        and epilogue_fields(stages, sums, residual, function, result)
        | {"addsLast": isinstance(conv, AddsLast)},
        source=problem.source,
        batch=problem.batch,
        y=problem.y.fields(tiles.band_rows),
        x=problem.x.fields(tiles.band_columns),
        planes=problem.planes,
        columns=problem.columns,
        groups=problem.groups,
        groupPlanes=problem.group_planes,
        groupColumns=problem.group_columns,
        planeDepth=problem.plane_depth,
        depth=problem.depth,
        partDepth=problem.part_depth,
        usedDepth=source.desc.nchw[1] if has_one_tap else problem.part_depth,
        inputPitch=source.image_planes,
        outputPitch=result.image_planes,
        addendPitch=(residual or result).image_planes,
        bands=tiles.bands(problem),
        panels=tiles.panels(problem),
        panelGroups=tiles.panel_groups,
        panelColumns=tiles.panel_columns,
        panelsOuter=tiles.panels_outer,
        bandPlanes=tiles.band_planes,
        panelDepth=tiles.panel_depth,
        bandSize=int(tiles.band_bytes(problem)) // problem.itemsize,
        addendSize=adds * tiles.m * tiles.n,
        addendPlanes=L0A_BYTES // tiles.buffers // (tiles.m * DATABLOCK),
        mTile=tiles.m,
        nTile=tiles.n,
        kTile=tiles.k,
        mUnfold=tiles.m_unfold,
        buffers=tiles.buffers,
        l0cBuffers=tiles.l0c_buffers,
    )
    band = f"{tiles.band_rows}×{tiles.band_columns}"
    return Lowered(
        conv.title,
        f"{tiles.m}×{tiles.k}×{tiles.n}, band {band}, {counted(cores, 'core')}",
        {memory: int(size) for memory, size in tiles.memory(problem).items()},
    )


def variant_name(types: Types) -> str:
    """The enumerator of `ConvVariant` that has these types."""
    return "_".join(PRECISION_NAMES.get(each, each.name) for each in vars(types).values())


def pack_weights(conv: Conv, problem: ConvProblem, tiles: ConvTiles, dtype: DType) -> Array:
    """A conv's weights as FRACTAL_Z: [group][column tile][part][depth / C0][column][C0].

    Unused columns repeat the last output channel, so they are finite wherever it is. With weights
    of 0 they would be NaN after an infinite input, even where a Clip brings each channel back into
    range.
    """
    matrices = np.dstack([_matrices(part, problem, dtype) for part in weight_parts(conv)])
    fractals = matrices.reshape(problem.groups, problem.group_columns, -1, problem.c0)
    starts = [
        start
        for panel in range(0, problem.group_columns, tiles.panel_columns)
        for start in range(panel, min(panel + tiles.panel_columns, problem.group_columns), tiles.n)
    ]
    pieces = np.split(fractals, starts[1:], axis=1)
    return np.hstack([piece.swapaxes(1, 2).reshape(problem.groups, -1) for piece in pieces])


def pack_bias(conv: Conv, problem: ConvProblem, dtype: DType) -> Array:
    """Each column's bias, and then any scales."""
    columns = problem.groups * problem.group_columns
    tables = [conv.bias.astype(dtype), *([conv.scales] if isinstance(conv, IntegerConv) else [])]
    return np.concatenate([extended(table, columns).view(dtype) for table in tables])


def extended(channels: Array, count: int) -> Array:
    """An array with `count` channels: those given, and then copies of the last."""
    return channels.take(np.arange(count), axis=0, mode="clip")


def _matrices(conv: Conv, problem: ConvProblem, dtype: DType) -> Array:
    """A conv's weights as [group][column][depth], with depth as plane, tap, channel for Load3D."""
    outputs, inputs = conv.weight.shape[:2]
    c0 = problem.pixel_bytes // problem.itemsize
    taps = problem.plane_depth // c0
    merged = merged_groups(conv, problem.c0)
    # An output channel reads only the inputs of its own group: a rectangle on the diagonal.
    column = np.arange(outputs)[:, None]
    channel = column // (outputs // conv.groups) % merged * inputs + np.arange(inputs)
    columns = problem.groups * problem.group_columns
    dense = np.zeros((columns, problem.group_planes * c0, taps), dtype)
    with np.errstate(over="ignore"):  # `validate` reports the infinities
        dense[column, channel] = conv.weight.reshape(outputs, inputs, taps)
    dense[outputs:] = dense[outputs - 1]
    ordered = dense.reshape(columns, problem.group_planes, c0, taps).swapaxes(2, 3)
    rows = ordered.reshape(problem.groups, problem.group_columns, -1)
    return np.pad(rows, ((0, 0), (0, 0), (0, problem.part_depth - rows.shape[2])))

"""Conv on the Cube, through Load3D."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial

from im2cube.a2.builder import Builder
from im2cube.a2.moves.lanes import zeroed
from im2cube.a2.offers import Assignment, Offer, OfferContext, planar_descs
from im2cube.a2.ops.conv.estimate import EpilogueCost
from im2cube.a2.ops.conv.integers import IntegerConv, cube_types, on_cube, pad_value
from im2cube.a2.ops.conv.packing import pack_bias, pack_weights
from im2cube.a2.ops.conv.problem import conv_problem, fits_load3d, input_layout, input_split
from im2cube.a2.ops.conv.search import best_tiles
from im2cube.a2.ops.conv.tiles import ConvTiles
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.layouts import Layout
from im2cube.a2.tiling.epilogue import epilogue_fields, float_passes, stays_narrow
from im2cube.a2.tiling.splits import Split, buffer_splits, is_vector, prefetch_cycles
from im2cube.a2.tiling.windows import describe_window
from im2cube.common.arrays import PRECISION_NAMES, DType
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.graph import Graph, Step
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.quantize import Dequantize
from im2cube.graph.ops.reshape import Reshape
from im2cube.lowering import Lowered
from im2cube.model import Types


@dataclass(frozen=True)
class CubeChoice:
    """A conv's best tiles under one split, and what the schedule weighs them by."""

    tiles: ConvTiles
    split: Split | None
    input_split: Split | None
    cycles: float
    prefetch: float

    def offer(self, index: int, assignment: Assignment) -> Offer:
        reads = {assignment.step.inputs[0]: self.input_split}
        return Offer(index, (assignment,), self.cycles, reads, self.split, prefetch=self.prefetch)


def offer_cube(context: OfferContext, index: int, step: Step) -> Iterator[Offer]:
    """A conv's offers on the Cube, one for each split that some tiling matches."""
    assert isinstance(step.op, Conv)
    conv = on_cube(step.op, step, context.graph)
    for choice in cube_choices(context, conv, step):
        lowering = partial(lower, conv, step, choice.tiles, choice.split)
        yield choice.offer(index, Assignment(step, lowering, takes_image_pitch=True))


def cube_choices(context: OfferContext, conv: Conv, step: Step) -> Iterator[CubeChoice]:
    """The tiles under each split, for a `conv` that `on_cube` made of the step."""
    chip, options = context.chip, context.options
    if options.im2col == "explicit" or not fits_load3d(conv.window):
        return
    source, result = planar_descs(step, context.graph)
    source = replace(source, layout=input_layout(conv, source.nchw, source.dtype))
    problem = conv_problem(conv, source, result)
    epilogue = epilogue_cost(conv, len(step.inputs) > 1, result.dtype)
    for split in context.splits(result):
        reads = input_split(conv, split)
        wait = prefetch_cycles(reads, chip, options)
        if not (found := best_tiles(problem, chip, options.buffers, epilogue, split, wait)):
            continue
        tiles, cycles = found
        if is_vector(result) and _ends_model(step, context.graph):
            # A last stage converts the scores, by planes.
            is_local = split is not None and split.by == "planes"
            cycles += round(context.small_step_cycles + (0 if is_local else context.barrier_cycles))
        first_panel = tiles.panel_bytes(problem) / chip.model.cube_read_rate
        yield CubeChoice(tiles, split, reads, cycles, 0 if wait else first_panel)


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
    return launch_conv(builder, conv, types, source, result, residual, tiles, split)


def read_residual(step: Step, builder: Builder) -> Stored | None:
    """The epilogue adds it to the stored result, so it has the output's type."""
    if len(step.inputs) == 1:
        return None
    return builder.read(step.inputs[1], Layout.PLANAR, cube_types(step).output)


def epilogue_cost(conv: Conv, residual: bool, dtype: DType) -> EpilogueCost | None:
    """What the Vector cores must add to the Cube's work. Fixpipe itself can do a plain ReLU."""
    if isinstance(conv, IntegerConv):
        passes = 12 if residual else 4
        return EpilogueCost(1 + residual, passes, passes / 80) if conv.epilogue else None
    activation = conv.activation
    if not residual and (activation is None or activation.kind == "relu"):
        return None
    passes = float_passes(activation) + 2 * residual
    if stays_narrow(activation, dtype):
        return EpilogueCost(1 + residual, passes, passes * dtype.itemsize / 256)
    passes += 2 + residual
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
) -> Lowered:
    """`source` is planar or four-channel, the rest planar. Tiles are searched if not given."""
    has_one_tap = conv.window.kernel == (1, 1)
    # A grouped conv spreads an Inf among neighbouring channels anyway, so a copy does no more harm.
    is_clean = has_one_tap if conv.groups == 1 else stages.lanes.get(source) == "last channel"
    if not is_clean and not isinstance(conv, IntegerConv):
        source = zeroed(stages, source)
    if residual is None or stages.lanes.get(residual) == "last channel":
        stages.lanes[result] = "last channel"
    # A matrix's rows share one pitch in the epilogue, and its load has a short field for it.
    is_sliced = any(tensor and tensor.whole_planes for tensor in (source, result, residual))
    problem = conv_problem(conv, source.desc, result.desc)
    if is_sliced and problem.source == "matrix":  # which an offer cannot foresee
        problem, tiles = conv_problem(conv, source.desc, result.desc, as_matrix=False), None
    epilogue = epilogue_cost(conv, residual is not None, types.output)
    if tiles is None:
        wait = prefetch_cycles(input_split(conv, split), stages.chip, stages.options)
        found = best_tiles(problem, stages.chip, stages.options.buffers, epilogue, split, wait)
        assert found, "a conv that fits Load3D has a tiling"
        tiles = found[0]
    items = tiles.bands(problem) * tiles.panels(problem)
    core_items = tiles.core_items or ceil_div(items, stages.chip.cube_cores)
    cores = ceil_div(items, core_items)
    function = conv.epilogue if isinstance(conv, IntegerConv) else conv.activation
    stages.launch(
        "conv_mixed" if epilogue else "conv",
        cores,
        buffer_splits((source, input_split(conv, split)), (result, split), (residual, split)),
        input=source,
        weights=stages.constant(pack_weights(conv, problem, tiles, types.weight)),
        bias=stages.constant(pack_bias(conv, problem, types.accumulator)),
        output=result,
        variant=variant_name(types),
        zeroPoint=pad_value(conv),
        relu=conv.activation is not None and (isinstance(conv, IntegerConv) or not epilogue),
        coreItems=core_items,
        mixed=epilogue is not None,
        epilogue=epilogue and epilogue_fields(stages, result, residual, function, result),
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
        mTile=tiles.m,
        nTile=tiles.n,
        kTile=tiles.k,
        mUnfold=tiles.m_unfold,
        buffers=tiles.buffers,
        l0cBuffers=tiles.l0c_buffers,
    )
    band = f"{tiles.band_rows}×{tiles.band_columns}"
    return Lowered(
        conv_name(conv),
        f"{tiles.m}×{tiles.k}×{tiles.n}, band {band}, {counted(cores, 'core')}",
        {memory: int(size) for memory, size in tiles.memory(problem).items()},
    )


def variant_name(types: Types) -> str:
    """The `ConvVariant`."""
    return "_".join(PRECISION_NAMES.get(each, each.name) for each in astuple(types))


def conv_name(conv: Conv) -> str:
    grouped = "Depthwise" if conv.weight.shape[1] == 1 else "GroupConv"
    return f"{'Conv' if conv.groups == 1 else grouped} {describe_window(conv.window)}"

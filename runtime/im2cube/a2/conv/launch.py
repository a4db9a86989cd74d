"""A conv between two buffers, as one stage."""

from im2cube.a2.activations import finish_fields, float_passes, stays_narrow
from im2cube.a2.conv.estimate import Finish
from im2cube.a2.conv.packing import pack_bias, pack_weights
from im2cube.a2.conv.problem import ConvProblem, conv_problem
from im2cube.a2.conv.search import best_tiles
from im2cube.a2.conv.tiles import ConvTiles
from im2cube.a2.passes.splits import Split, input_split
from im2cube.a2.stages import TYPE_CODES, StageList, Stored
from im2cube.a2.tiling.windows import describe_window
from im2cube.common.arrays import DType
from im2cube.common.integers import ceil_div
from im2cube.common.wording import counted
from im2cube.execution.lowering import Lowered
from im2cube.graph.ops.activation import Activation
from im2cube.graph.ops.conv import Conv


def vector_finish(activation: Activation | None, residual: bool, dtype: DType) -> Finish | None:
    """What the Vector cores must add to the Cube's work. Fixpipe itself can do a plain ReLU."""
    if not residual and (activation is None or activation.kind == "relu"):
        return None
    passes = float_passes(activation) + 2 * residual
    if stays_narrow(activation, dtype):
        return Finish(1 + residual, passes, passes * dtype.itemsize / 256)
    passes += 2 + residual
    return Finish(1 + residual, passes, passes / 64)


def launch_conv(
    stages: StageList,
    conv: Conv,
    source: Stored,
    result: Stored,
    residual: Stored | None = None,
    tiles: ConvTiles | None = None,
    split: Split | None = None,
) -> Lowered:
    """`source` is blocked or four-channel, the rest blocked. Tiles are searched if not given."""
    dtype = result.form.dtype
    problem = conv_problem(conv, source.form, result.form)
    finish = vector_finish(conv.activation, residual is not None, dtype)
    if tiles is None:
        found = best_tiles(problem, stages.chip, stages.options.buffers, finish, split)
        assert found, "a conv that fits Load3D has a tiling"
        tiles = found[0]
    items = tiles.bands(problem) * tiles.blocks(problem)
    core_items = tiles.core_items or ceil_div(items, stages.chip.cube_cores)
    cores = ceil_div(items, core_items)
    splits = {tensor.buffer: split for tensor in (result, residual) if tensor}
    stages.launch(
        "conv_mixed" if finish else "conv",
        cores,
        splits | {source.buffer: input_split(conv, split)},
        input=source,
        weights=stages.constant(pack_weights(conv, problem, tiles, dtype)),
        bias=stages.constant(pack_bias(conv, problem)),
        output=result,
        type=TYPE_CODES[dtype],
        relu=conv.activation is not None and not finish,
        coreItems=core_items,
        mixed=finish is not None,
        finish=finish and finish_fields(stages, result, residual, conv.activation, result),
        **_shape_fields(problem, tiles),
    )
    band = f"{tiles.band_rows}×{tiles.band_columns}"
    return Lowered(
        f"{conv_name(conv)} {describe_window(conv.window)}",
        f"{tiles.m}×{tiles.k}×{tiles.n}, band {band}, {counted(cores, 'core')}",
        {memory: int(size) for memory, size in tiles.memory(problem).items()},
    )


def conv_name(conv: Conv) -> str:
    if conv.groups == 1:
        return "Conv"
    return "Depthwise" if conv.weight.shape[1] == 1 else "GroupConv"


def _shape_fields(problem: ConvProblem, tiles: ConvTiles) -> dict[str, object]:
    return {
        "source": problem.source,
        "batch": problem.batch,
        "y": problem.y.fields(tiles.band_rows),
        "x": problem.x.fields(tiles.band_columns),
        "planes": problem.planes,
        "columns": problem.columns,
        "groups": problem.groups,
        "groupPlanes": problem.group_planes,
        "groupColumns": problem.group_columns,
        "blockGroups": tiles.block_groups,
        "blockColumns": tiles.block_columns,
        "blocksOuter": tiles.blocks_outer,
        "bandPlanes": tiles.band_planes,
        "blockDepth": tiles.block_depth,
        "bandBytes": int(tiles.band_bytes(problem)),
        "blockBytes": tiles.block_bytes(problem),
        "mTile": tiles.m,
        "nTile": tiles.n,
        "kTile": tiles.k,
        "mUnfold": tiles.m_unfold,
        "buffers": tiles.buffers,
        "l0cBuffers": tiles.l0c_buffers,
    }

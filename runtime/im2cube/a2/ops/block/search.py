"""The block's tiler, and the closed form of its cycles that it ranks candidates by."""

from functools import partial
from typing import NamedTuple

import numpy as np

from im2cube.a2.ops.block.problem import BlockProblem
from im2cube.a2.ops.block.tiles import BlockTiles
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.cycles import CycleModel, Numbers, requests
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL, FRACTAL_ROWS
from im2cube.a2.tiling.search import best, cross, cuts, longest, searched
from im2cube.a2.tiling.splits import Split
from im2cube.common.integers import ceil_div

_MOST_CHUNK = 16
_SUMS = FRACTAL_ROWS * FRACTAL_ROWS
_SPILLING = 1.6  # machine instructions for each operation of the kernel's source


class _ConvCost(NamedTuple):
    """One conv's share of an item: its tiles and steps, and its cycles on each pipe."""

    tiles: Numbers
    steps: Numbers
    mte1: Numbers
    mac: Numbers
    fixpipe: Numbers
    operations: Numbers  # scalar, in the kernel's source


def best_block_tiles(
    problem: BlockProblem, chip: Chip, buffers: int, split: Split | None, wait: float
) -> tuple[BlockTiles, int] | None:
    """The fastest tiling and its cycles. The weights start to load `wait` cycles early."""
    make = partial(BlockTiles, problem, buffers)
    return searched(make, _search, problem, chip, buffers, split, wait)


def candidates(
    problem: BlockProblem, chip: Chip, buffers: int, split: Split | None
) -> list[Numbers]:
    """The chosen fields of every valid `BlockTiles`."""
    height = problem.y.out_size
    lengths = sorted({ceil_div(height, bands) for bands in range(1, height + 1)})
    slices = [problem.planes] if problem.columns or split else cuts(problem.planes)
    if split and split.by == "planes":
        slices = [split.size]
    elif split and split.by == "pixels":
        height = split.size // problem.x.out_size
        lengths = [length for length in range(1, height + 1) if height % length == 0]
    pairs = problem.can_pair and not (split and split.size % 2)
    fields: list[Numbers] = cross(
        zip(lengths),
        zip(size for size in slices if ceil_div(problem.planes, size) <= chip.cube_cores),
        zip(range(1, _MOST_CHUNK + 1)),
        ((0, 0), (1, 0), (1, 1)),
        zip((0, 1) if problem.columns else (0,)),
        zip((1, 2) if pairs else (1,)),
    )
    rows, planes, *_, images = fields
    bands = ceil_div(height, rows)
    cores = chip.cube_cores // ceil_div(problem.planes, planes)
    if split:
        fields.append(bands * (split.size // images if split.by == "images" else 1))
    elif problem.averages:
        fields.append(ceil_div(problem.batch // images, cores) * bands)
    else:
        fields.append(ceil_div(problem.batch // images * bands, cores))
    is_valid = BlockTiles(problem, buffers, *fields).is_valid()
    return [field[is_valid] for field in fields]


def _search(
    problem: BlockProblem, chip: Chip, buffers: int, split: Split | None, wait: float
) -> list[int]:
    fields = candidates(problem, chip, buffers, split)
    return best(fields, True, estimate_cycles(BlockTiles(problem, buffers, *fields), chip, wait))


def estimate_cycles(tiles: BlockTiles, chip: Chip, wait: float) -> Numbers:
    problem, model = tiles.problem, chip.model
    chunks = ceil_div(tiles.slice_planes, tiles.chunk_planes)
    works = [_filter(model, tiles)]
    works += [_epilogue(model, tiles)] if problem.epilogue_parts else []
    works += [_expand(model, tiles, chunks)] if problem.input_planes else []
    works += [_project(model, tiles)] if problem.columns else []

    to_mmad = model.mte1_latency + model.mmad_latency + 2 * model.flag_latency
    apart = waiting = 0
    for work in works:
        # A buffer makes its round trip once for each tile; two buffers make two at a time.
        feeding = work.mte1 + work.mac + work.steps * to_mmad
        draining = (work.mac + work.fixpipe + work.tiles * to_mmad) * (work.tiles > 0)
        trips = np.maximum(feeding, draining) / tiles.buffers
        scalar = model.estimated(_SPILLING * work.operations)
        apart += longest(work.mte1, work.mac, work.fixpipe, trips, scalar)
        # The first tile of a conv waits for the last of the conv before to pass every pipe.
        waiting += (
            (work.mac + work.fixpipe) / (work.tiles if np.any(work.tiles) else work.steps)
            + to_mmad
            + model.mte1_latency
        )
    # With two buffers, other chunks fill such waits, except around a core's first and last.
    item = apart + waiting * (chunks if tiles.buffers == 1 else 0.05)
    ends = waiting * np.where(chunks > 1, 0.2, 0.45) * (tiles.buffers > 1)
    if problem.columns and not problem.epilogue_parts:
        item = item + _output(model, tiles, problem.columns // problem.c0, tiles.rows)

    size, count = requests(tiles.input_bytes, DATABLOCK)
    load = model.transfer(size, count, model.cube_read_rate) + model.latency()
    sharing = np.where(tiles.slice_cores > 1, model.shared_read_factor, 1)
    weights, late = (
        model.transfer(*requests(fractals * FRACTAL), model.cube_read_rate) * sharing
        for fractals in (tiles.early_fractals, tiles.weight_fractals - tiles.early_fractals)
    )
    # The first projection follows a few chunks of the other convs.
    lead = item * np.minimum(2 * tiles.buffers - 1, chunks) / chunks / 2
    stall = tiles.is_late * (np.maximum(late + model.latency(1) - lead, 0) + model.estimated(30))
    share = np.minimum(tiles.core_items, tiles.items)
    # The last band of an image may be short, but it loads as many weights into L0B as any.
    filled = problem.batch * problem.y.out_size / (tiles.items * tiles.images * tiles.rows)
    share = np.maximum(share * (1 + filled) / 2, 1)
    head = np.maximum(weights + model.latency(1) - wait, 0) + load + stall
    steady = share * np.maximum(item, load)
    if problem.vector:
        planes = np.maximum(tiles.summed_planes, tiles.slice_planes * tiles.images / 2)
        size = planes / chunks * tiles.rows * problem.x.out_size * DATABLOCK
        each, latency = problem.vector.cycles(model, size, problem.itemsize, tiles.buffers)
        count = share * chunks
        steady = np.maximum(steady, (count - 1) * each + steady / count) + latency
    return head + steady + ends + model.latency()


def _count(tiles: BlockTiles, planes: Numbers) -> Numbers:
    """The number of tiles of so many planes in a slice. None reaches across two chunks."""
    whole, rest = np.divmod(tiles.slice_planes, tiles.chunk_planes)
    return whole * ceil_div(tiles.chunk_planes, planes) + ceil_div(rest, planes)


def _expand(model: CycleModel, tiles: BlockTiles, chunks: Numbers) -> _ConvCost:
    problem, depth = tiles.problem, tiles.problem.expand_depth
    columns = tiles.slice_planes * problem.plane_fractals
    fractals = ceil_div(tiles.inner_pixels, FRACTAL_ROWS)
    count = chunks * ceil_div(fractals, tiles.expand_fractals)
    m = tiles.expand_fractals * FRACTAL_ROWS
    width = problem.x.size if problem.is_stem else m
    unfolding = model.load3d(m, depth, width, problem.input_x.stride) / tiles.expand_fractals
    return _ConvCost(
        count,
        count,
        chunks * fractals * unfolding
        + model.load2d(columns * depth, True)
        + model.load_bias(4 * FRACTAL_ROWS * columns),
        problem.expand_passes * (count * model.mmad_issue + fractals * depth * columns),
        count * model.convert(fractals * columns * _SUMS / count, True)
        + chunks * _scales(model, problem, tiles.chunk_planes),
        40 * count + 60 * chunks,
    )


def _filter(model: CycleModel, tiles: BlockTiles) -> _ConvCost:
    problem, planes = tiles.problem, tiles.slice_planes
    columns = planes * problem.plane_fractals
    whole, rest = np.divmod(tiles.rows, tiles.filter_rows)
    down, across = whole + (rest > 0), _count(tiles, tiles.filter_planes)
    cuts = tiles.load_taps * problem.x.kernel // tiles.step_taps
    held = whole * tiles.held_rows(tiles.filter_rows) + (rest > 0) * tiles.held_rows(rest)
    loads, passes, count = planes * cuts * held, cuts * sum(tiles.passes), down * across
    is_small = tiles.filter_rows * problem.pitch * problem.plane_fractals < 10 * FRACTAL_ROWS
    mmads = planes * down * passes
    groups = across * ceil_div(tiles.filter_planes, np.maximum(tiles.step_planes, 1))
    steps = down * groups * cuts
    reloads = np.where(cuts > 1, steps, groups)
    operations = 35 * (count + steps) + 10 * (groups + reloads) + 5 * loads + 9 * mmads
    if problem.columns or problem.epilogue_parts:
        store = model.convert(columns * tiles.band_fractals * _SUMS / count, True)
    else:
        store = _output(model, tiles, planes / across, tiles.filter_rows)
        stores = count * _stores(tiles, planes / across, tiles.filter_rows)
        # No projection hides the work between two chunks.
        between = 220 * ceil_div(planes, tiles.chunk_planes)
        operations = operations + 20 * count + 9 * stores + between
    width = problem.pitch // tiles.images
    return _ConvCost(
        count,
        steps,
        loads * model.load3d(problem.pitch, tiles.step_taps, width, problem.x.stride)
        + reloads * model.load2d(columns * problem.taps / (groups * cuts), True)
        + groups * model.load_bias(128 * planes / groups),
        mmads * model.mmad_issue
        + columns * tiles.band_fractals * problem.taps
        + is_small * down * groups * (passes - 1) * model.mmad_latency,
        count * store + across * _scales(model, problem, planes / across),
        operations + 5 * planes * down * cuts,
    )


def _project(model: CycleModel, tiles: BlockTiles) -> _ConvCost:
    """The cost of the projection, without the one store of its result."""
    planes, columns = tiles.slice_planes, tiles.problem.columns // FRACTAL_ROWS
    count = _count(tiles, tiles.project_planes)
    return _ConvCost(
        0,
        count,
        count * model.load2d(planes * tiles.band_fractals / count)
        + count * model.load2d(planes * columns / count, True),
        count * model.mmad_issue + planes * tiles.band_fractals * columns,
        0,
        60 * count,
    )


def _epilogue(model: CycleModel, tiles: BlockTiles) -> _ConvCost:
    problem, terms = tiles.problem, 1 + tiles.problem.has_residual
    planes = problem.columns // problem.c0 or tiles.slice_planes
    sums = planes * tiles.band_fractals * problem.plane_fractals
    if problem.columns:
        count, to_l1 = ceil_div(planes, tiles.epilogue_planes), model.convert(sums * _SUMS, True)
    else:
        count, to_l1 = _count(tiles, tiles.epilogue_planes), 0
    return _ConvCost(
        count,
        count,
        count * terms * model.load2d(planes / count * tiles.band_fractals),
        problem.epilogue_parts * (planes * model.mmad_issue + terms * sums),
        to_l1 + count * _output(model, tiles, planes / count, tiles.rows),
        (90 + 12 * _stores(tiles, planes / count, tiles.rows)) * count + 10 * planes * terms,
    )


def _stores(tiles: BlockTiles, planes: Numbers, rows: Numbers) -> Numbers:
    """The number of instructions that store a tile to GM, as in `BlockOutput`."""
    problem = tiles.problem
    if problem.pitch == problem.x.out_size:
        return 1
    fewest = np.where(rows == problem.y.out_size, 1, np.minimum(planes, rows))
    return tiles.images * (rows if problem.is_quantized else fewest)


def _output(model: CycleModel, tiles: BlockTiles, planes: Numbers, rows: Numbers) -> Numbers:
    """The cycles of a tile's stores to GM, with their latency."""
    problem, stores = tiles.problem, _stores(tiles, planes, rows)
    is_dense = problem.pitch == problem.x.out_size
    pixels = problem.x.out_size * (rows if is_dense else 1)
    runs = tiles.images * planes * (1 if is_dense else rows) / stores
    size, asked = requests(pixels * DATABLOCK, 0 if is_dense else 128)
    store = model.fixpipe(runs * pixels * problem.c0, runs * size, runs * asked)
    return stores * store + model.latency()


def _scales(model: CycleModel, problem: BlockProblem, planes: Numbers) -> Numbers:
    """The cycles of a load of the Fixpipe buffer, with the pipe drained before and after."""
    return problem.is_quantized * (
        model.load_scales(8 * problem.c0 * planes) + 2 * model.mte1_latency
    )

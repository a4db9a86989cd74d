"""The cycles of a tiled conv, in closed form from the cycle model's costs.

The tiler ranks tens of thousands of candidates with this. Reported times never come from it:
they come from the kernel's real instructions.
"""

from dataclasses import dataclass

import numpy as np

from im2cube.a2.ops.conv.problem import ConvProblem, ConvTiles
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.cycles import CycleModel, Numbers, requests
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL_ROWS
from im2cube.a2.tiling.search import longest
from im2cube.common.integers import ceil_div


@dataclass(frozen=True)
class EpilogueCost:
    """The work of the epilogue that the Vector cores run in a mixed conv."""

    inputs: int  # tensors read: the conv's result, and perhaps a residual
    instructions: int  # for each tile
    cycles_each_element: float

    def cycles(
        self, model: CycleModel, size: Numbers, itemsize: int, buffers: Numbers
    ) -> tuple[Numbers, Numbers]:
        """A Vector core's cycles for each tile of `size` bytes, and its latency for the last."""
        padded, count = requests(size)
        load = self.inputs * model.transfer(padded, count, model.vector_read_rate)
        compute = size / itemsize * self.cycles_each_element
        compute += self.instructions * model.vector_latency
        store = model.transfer(padded, count, model.vector_write_rate)
        round_trip = (np.maximum(load, store) + model.latency() + compute) / buffers
        waits = model.pair_flag_latency + 2 * model.latency()
        return longest(load, compute, store, round_trip), load + compute + store + waits


@dataclass(frozen=True)
class _ItemCost:
    """One item's tiles and steps, and its cycles on each pipe."""

    tiles: Numbers
    steps: Numbers
    mte1: Numbers
    mac: Numbers
    fixpipe: Numbers
    scalar: Numbers
    queued: Numbers  # entries that a step puts in the MTE1 queue
    out_bytes: Numbers


@dataclass(frozen=True)
class _LoadCost:
    """A core's copies into one pair of L1 buffers."""

    count: Numbers
    cycles: Numbers  # of each
    size: Numbers


def estimate_cycles(
    problem: ConvProblem, tiles: ConvTiles, chip: Chip, epilogue: EpilogueCost | None, wait: float
) -> Numbers:
    """The cycles of each tiling. The first weights load `wait` cycles early, during a barrier."""
    model = chip.model
    all_items = tiles.bands(problem) * tiles.panels(problem)
    items = np.minimum(tiles.core_items, all_items)
    item = _item(model, problem, tiles)
    band, panel = _loads(model, problem, tiles, items)
    steps, loads = items * item.steps, np.maximum(band.count, panel.count)
    addend = problem.adds * items * item.out_bytes
    mte2 = band.count * band.cycles + panel.count * panel.cycles + addend / model.cube_read_rate

    # A buffer makes its round trip once for each use; two buffers make two at a time.
    handover = model.mte1_latency + model.mmad_latency + 2 * model.flag_latency
    feeding = (items * (item.mte1 + item.mac) + steps * handover) / tiles.buffers
    scalar = items * item.scalar + model.estimated(115 * band.count + 60 * panel.count)
    computing = longest(items * item.mte1, items * item.mac, scalar, feeding)
    computing = computing + items * _short_steps(model, problem, tiles, item)
    # A load from GM is issued only when the steps before it have fitted into the queues.
    lead = model.queue_depth / item.queued * computing / steps
    later_loads = (mte2 - band.cycles - panel.cycles) / np.maximum(loads - 1, 1)
    starving = computing + (loads - 1) * (later_loads + model.latency() - lead)
    storing = items * (item.fixpipe + item.tiles * model.latency())
    stores = items * item.tiles
    summing = items * item.mac + stores * (model.mmad_latency + 2 * model.flag_latency)
    draining = (
        (np.maximum(computing, summing) + storing) * ceil_div(stores, tiles.l0c_buffers) / stores
    )
    # The work on the last load overlaps no other.
    filling = (loads - 1) * (later_loads + model.latency() + computing / loads) / tiles.buffers
    filling = filling + computing / loads
    moved = band.count * band.size + panel.count * panel.size + items * item.out_bytes + addend

    first_step = (item.mte1 + item.mac) / item.steps + handover
    last_store = item.fixpipe / item.tiles + model.latency()
    early = wait + model.estimated(280)  # the scalar unit's way from there to the first band
    head = np.maximum(panel.cycles - early, 0) + band.cycles + model.latency() + first_step
    steady = longest(
        mte2 - band.cycles - panel.cycles,
        computing - first_step,
        items * item.fixpipe - item.fixpipe / item.tiles,
        draining - first_step - last_store,
        filling - first_step,
        starving - first_step,
    )
    tail = last_store
    if epilogue:
        each, latency = epilogue.cycles(
            model, item.out_bytes / 2, problem.out_itemsize, tiles.buffers
        )
        steady = np.maximum(steady, (items - 1) * each + steady / items)
        tail = tail + latency
        moved = moved + items * item.out_bytes * (epilogue.inputs + 1)
    shared = moved * all_items / items / chip.l2_rate
    # Where a core's own work and L2's bandwidth are near each other, both delay it. And some of
    # the scalar unit's work always keeps a pipe waiting.
    return ((head + steady) ** 6 + shared**6) ** (1 / 6) + tail + 0.2 * scalar


def _item(model: CycleModel, problem: ConvProblem, tiles: ConvTiles) -> _ItemCost:
    pixels = tiles.band_rows * tiles.band_columns
    m_tiles = ceil_div(pixels, tiles.m)
    n_tiles = tiles.panel_groups * ceil_div(tiles.panel_columns, tiles.n)
    chunk = tiles.chunk(problem)
    k_steps = problem.depth // chunk * ceil_div(chunk, tiles.k)
    k_steps += ceil_div(problem.group_planes * problem.plane_depth % chunk, tiles.k)
    m_fractals = ceil_div(pixels, FRACTAL_ROWS)
    n_fractals = tiles.panel_groups * tiles.panel_columns // FRACTAL_ROWS
    k_fractals = problem.depth // problem.c0
    steps = m_tiles * n_tiles * k_steps

    # An operand that the step before also used stays in L0.
    a_passes = np.where(m_tiles * k_steps + problem.adds == 1, tiles.panel_groups, n_tiles)
    b_passes = np.where(k_steps + problem.adds == 1, 1, m_tiles)
    unfolds = a_passes * k_steps * np.maximum(m_tiles, ceil_div(pixels, tiles.m_unfold))
    a_cycles = a_passes * m_fractals * k_fractals * _unfold_cycles(model, problem, tiles, pixels)
    b_loads = b_passes * n_tiles * k_steps
    b_cycles = b_passes * n_fractals * k_fractals * (model.load2d(1, True) - model.mte1_issue)
    table = n_tiles * model.load_bias(4 * tiles.n)

    is_small = (np.minimum(tiles.m, pixels) // FRACTAL_ROWS) * (tiles.n // FRACTAL_ROWS) < 10
    each_fractal = model.mmad(1, 1, 1, problem.itemsize) - model.mmad_issue
    mac = steps * model.mmad_issue + m_fractals * n_fractals * k_fractals * each_fractal
    barriers = is_small * m_tiles * n_tiles * (k_steps - 1)
    # A residual is one more step for each tile, with an Mmad for each plane.
    added, products = problem.adds * m_tiles * n_tiles, problem.adds * m_tiles * n_fractals
    a_cycles = a_cycles + added * model.load2d(m_fractals * n_fractals / (m_tiles * n_tiles))
    mac = mac + products * (model.mmad_issue + m_fractals / m_tiles)
    steps, barriers = steps + added, barriers + added

    m, n = pixels / m_tiles, n_fractals * FRACTAL_ROWS / n_tiles
    is_matrix = problem.source == "matrix"
    bursts, burst = (
        (m, n * problem.out_itemsize) if is_matrix else (n / problem.out_c0, m * DATABLOCK)
    )
    size, count = _requests(burst, problem.y.out_size * problem.x.out_size)
    # Each change of columns loads Fixpipe's scales, which waits for the store before it.
    changes = n_tiles * ((n_tiles > 1) | ((tiles.panels_outer == 0) & (tiles.panels(problem) > 1)))
    scales = (problem.itemsize == 1) * changes * (model.load_scales(8 * tiles.n) + model.latency())
    return _ItemCost(
        tiles=m_tiles * n_tiles,
        steps=steps,
        mte1=a_cycles
        + b_cycles
        + unfolds * model.load3d_issue
        + b_loads * model.mte1_issue
        + table,
        mac=mac + barriers * model.mmad_latency,
        fixpipe=m_tiles * n_tiles * model.fixpipe(m * n, bursts * size, bursts * count) + scales,
        # As `scripts.measure.scalar_work` counts them.
        scalar=model.estimated(
            200 + 80 * n_tiles + 40 * m_tiles * n_tiles + 60 * steps + 16 * (unfolds + b_loads)
        )
        + model.estimated(50 * added + 8 * products),
        queued=(unfolds + b_loads) / steps + 2,
        out_bytes=pixels * n_fractals * FRACTAL_ROWS * problem.out_itemsize,
    )


def _short_steps(
    model: CycleModel, problem: ConvProblem, tiles: ConvTiles, item: _ItemCost
) -> Numbers:
    """Cycles lost where a chunk's last step is too short to overlap the next step's loads."""
    chunk = tiles.chunk(problem)
    to_hide = np.minimum(item.mte1, item.mac) / item.steps + model.mmad_latency
    short_step = np.maximum(item.mte1, item.mac) / item.steps * (chunk % tiles.k) / tiles.k
    lost = np.maximum(to_hide - short_step, 0)
    has_short_step = (chunk % tiles.k > 0) & (chunk > tiles.k) & (tiles.buffers > 1)
    return has_short_step * lost * item.tiles * (problem.depth // chunk)


def _unfold_cycles(
    model: CycleModel, problem: ConvProblem, tiles: ConvTiles, pixels: Numbers
) -> Numbers:
    """Load3D's cycles for a fractal, averaged over the places in a row where it starts."""
    m = np.minimum(tiles.m_unfold, pixels)
    count = ceil_div(pixels, m)
    samples = [
        model.load3d(m, 1, tiles.band_columns, problem.x.stride, m_start=i % count * m)
        for i in range(7 if problem.y.out_size > 1 else 1)
    ]
    return (sum(samples) / len(samples) - model.load3d_issue) / ceil_div(m, FRACTAL_ROWS)


def _loads(
    model: CycleModel, problem: ConvProblem, tiles: ConvTiles, items: Numbers
) -> tuple[_LoadCost, _LoadCost]:
    bands, panels = tiles.bands(problem), tiles.panels(problem)
    m_tiles = ceil_div(tiles.band_rows * tiles.band_columns, tiles.m)
    n_tiles = ceil_div(tiles.panel_columns, tiles.n)
    band_chunks = ceil_div(problem.group_planes, tiles.band_planes)
    panel_chunks = ceil_div(problem.depth, tiles.panel_depth)

    def changes(same_for: Numbers) -> Numbers:
        """How many bands, or panels, a core loads if `same_for` items in a row share one."""
        return np.minimum(ceil_div(items, same_for) + (same_for % items != 0), items)

    shares_band = (problem.groups == 1) & ((tiles.panels_outer == 0) | (bands == 1))
    whole_bands = np.where(shares_band, np.minimum(changes(panels), bands), items)
    shares_panel = (tiles.panels_outer == 1) | (panels == 1)
    whole_panels = np.where(shares_panel, np.minimum(changes(bands), panels), items)
    in_one_core = shares_band & (items >= panels)
    others_read_band = (problem.groups == 1) & (panels > 1) & ~in_one_core
    others_read_panel = np.where(shares_panel, bands > items, bands > 1)

    rows, columns = tiles.band_size(problem)
    planes = tiles.panel_groups * tiles.band_planes
    if problem.source == "matrix":
        bursts, burst = columns, planes * DATABLOCK
    else:
        in_one = np.where(columns == problem.x.size, rows, 1)
        bursts, burst = planes * rows // in_one, in_one * columns * problem.pixel_bytes
    size, count = _requests(burst, problem.y.size * problem.x.size)
    band = _LoadCost(
        np.where(band_chunks == 1, whole_bands, items * m_tiles * n_tiles * band_chunks),
        _read(model, bursts * size, bursts * count, others_read_band),
        bursts * size,
    )
    size, count = requests(tiles.panel_bytes(problem))
    panel = _LoadCost(
        np.where(panel_chunks == 1, whole_panels, items * m_tiles * panel_chunks),
        _read(model, size, count, others_read_panel) + model.transfer_issue,
        size,
    )
    return band, panel


def _read(model: CycleModel, size: Numbers, count: Numbers, is_shared: Numbers) -> Numbers:
    """The cycles of a load from GM. `is_shared` says whether other cores read the same bytes."""
    cycles = model.transfer(size, count, model.cube_read_rate)
    return cycles * np.where(is_shared, model.shared_read_factor, 1)


def _requests(burst: Numbers, plane_pixels: int) -> tuple[Numbers, Numbers]:
    """The bytes and the number of a burst's requests, from where it is likely to start.

    Bursts start on 512 B only if planes and bursts are both whole multiples of it.
    """
    is_aligned = (plane_pixels * DATABLOCK % 512 == 0) & (burst % 512 == 0)
    return requests(burst, np.where(is_aligned, 0, 224))

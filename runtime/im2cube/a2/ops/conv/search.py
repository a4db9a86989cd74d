"""The conv's tiler: tries sizes, core splits, loop orders and what stays in L1."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from im2cube.a2.ops.conv.estimate import EpilogueCost, estimate_cycles
from im2cube.a2.ops.conv.problem import ConvProblem, ConvTiles
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.sizes import FRACTAL_ROWS, L0A_BYTES
from im2cube.a2.tiling.search import best, cross, cuts, searched
from im2cube.a2.tiling.splits import Split
from im2cube.common.integers import ceil_div, round_up

_M_TILES = (16, 32, 48, 64, 96, 128, 192, 256, 512, 1024)
_N_TILES = (32, 64, 128, 256)
_UNFOLDS = (16, 32, 48, 112)
_DEPTH_CHUNKS = (2, 4, 8, 16, 64, 1024)


def best_tiles(
    problem: ConvProblem,
    chip: Chip,
    buffers: int,
    epilogue: EpilogueCost | None,
    split: Split | None,
    wait: float,
) -> tuple[ConvTiles, int] | None:
    """The fastest tiling found, and its estimated cycles. None if none matches the split."""
    return searched(ConvTiles, _search, problem, chip, buffers, epilogue, split, wait)


def _search(
    problem: ConvProblem,
    chip: Chip,
    buffers: int,
    epilogue: EpilogueCost | None,
    split: Split | None,
    wait: float,
) -> list[int]:
    winners = [
        best(vars(tiles).values(), True, estimate_cycles(problem, tiles, chip, epilogue, wait))
        for tiles in candidates(problem, chip, buffers, split)
    ]
    return min(winners, key=lambda winner: winner[0], default=[])


def candidates(
    problem: ConvProblem, chip: Chip, buffers: int, split: Split | None
) -> list[ConvTiles]:
    """Every valid tiling, in sets that are estimated one at a time. No set is empty."""
    if split and problem.source == "matrix":
        split = Split("pixels", split.size)  # its images are the pixels of one row
    tiles = _sizes(problem, buffers, split)
    shares = tiles.items(problem).for_each_group(split, problem.batch, chip)
    tiles = replace(tiles, core_items=shares).select(shares > 0)
    return [variant for variant in _variants(problem, tiles, split) if variant.m.size]


def _sizes(problem: ConvProblem, buffers: int, split: Split | None) -> ConvTiles:
    """The combinations of band, panel and tile that fit the chip."""
    height, width, groups, columns, n, planes, depth, most_m, l0c_buffers = cross(
        _bands(problem, split),
        _panels(problem, split),
        _chunks(problem),
        zip(_M_TILES),
        zip({1, buffers}),
    )
    pixels = height * width
    m = round_up(ceil_div(pixels, ceil_div(pixels, most_m)), FRACTAL_ROWS)
    chunk = np.minimum(depth, planes * problem.plane_depth)
    most_k = L0A_BYTES // buffers // problem.itemsize // np.maximum(m, n) // problem.c0 * problem.c0
    k = round_up(ceil_div(chunk, ceil_div(chunk, most_k)), problem.c0)
    tiles = ConvTiles(
        height, width, groups, columns, 1, planes, depth, m, n, k, m, buffers, l0c_buffers
    )
    # What L1 holds only in part would be loaded again for each tile of an item.
    reloads = (m < pixels) | ((planes < problem.group_planes) & (n < columns))
    is_new = most_m < 2 * round_up(pixels, FRACTAL_ROWS)
    tiles = tiles.select(is_new & (tiles.is_whole(problem) | ~reloads))
    return tiles.select(tiles.is_valid(problem))


def _variants(problem: ConvProblem, tiles: ConvTiles, split: Split | None) -> Iterator[ConvTiles]:
    """The candidates in each loop order that the split allows, also with shorter Load3Ds."""
    orders = (1, 0) if problem.groups == 1 else (1,)
    unfolded = [tiles]
    for pixels in _UNFOLDS:
        crossing = tiles.select((tiles.m > pixels) & (tiles.band_rows > 1))
        unfolded.append(replace(crossing, m_unfold=pixels))
    for some, panels_outer in product(unfolded, (split.by == "planes",) if split else orders):
        yield replace(some, panels_outer=int(panels_outer))


def _bands(problem: ConvProblem, split: Split | None) -> Iterator[tuple[int, int]]:
    height, width = problem.y.out_size, problem.x.out_size
    if split and split.by == "pixels":
        whole = max(split.size // width, 1), min(split.size, width)
        yield from ((rows, whole[1]) for rows in cuts(whole[0]))
        if height == 1 and problem.source != "four_channels":
            yield from ((1, columns) for columns in cuts(whole[1])[:-1])
        return
    for rows in cuts(height):
        yield rows, width
    # Pieces of a row serve images of one row, and rows too long to keep whole.
    is_long = max(problem.y.extent(1) * problem.x.size, width) > 1024
    if problem.source != "four_channels" and (height == 1 or is_long):
        yield from ((1, columns) for columns in [*cuts(width, FRACTAL_ROWS), 1] if columns < width)


def _panels(problem: ConvProblem, split: Split | None) -> Iterator[tuple[int, int, int]]:
    """Choices of the groups and columns of a panel, and the columns of a tile."""
    whole, unit = problem.group_columns, problem.column_unit
    most = split.size * problem.out_c0 if split and split.by == "planes" else problem.groups * whole
    panels = [(groups, whole) for groups in cuts(ceil_div(most, whole))]
    # A split by planes needs panels of one width, which a group's short last panel would break.
    if problem.groups == 1 or most == problem.groups * whole:
        panels += [(1, width) for width in cuts(min(most, whole), unit) if width < whole]
    for groups, columns in panels:
        widths = {round_up(ceil_div(columns, ceil_div(columns, n)), unit) for n in _N_TILES}
        yield from ((groups, columns, n) for n in sorted(widths))


def _chunks(problem: ConvProblem) -> list[tuple[int, int]]:
    """Choices of how many planes of a band, and how much depth of a panel, L1 holds at once."""
    planes, depth = problem.group_planes, problem.depth
    # The smallest is whole planes deep if it can be, since a step also ends where a plane does.
    least = 256 - 256 % round_up(problem.plane_depth, problem.c0) or 256
    found = {(planes, depth), (1, min(depth, least))}
    for pieces in _DEPTH_CHUNKS:
        some = 1 << (ceil_div(planes, pieces) - 1).bit_length()
        if some < planes and (some_depth := some * problem.plane_depth) >= 64:
            found |= {(planes, some_depth), (some, some_depth), (some, depth)}
    return sorted(found)

"""Running small nets on the simulator."""

from dataclasses import astuple, replace

import numpy as np

from im2cube import Session
from im2cube.a2.ops.block import search as block_search
from im2cube.a2.ops.block.tiles import BlockTiles
from im2cube.a2.ops.conv import search
from im2cube.a2.ops.conv.problem import ConvTiles

# The largest error over the largest expected magnitude.
TOLERANCES = {"fp16": 3e-3, "bf16": 2.5e-2, "fp32": 1e-5}


def sim_session(net, *outputs, **options):
    return Session(net.model(*outputs), device="sim", strict=True, **options)


def plan_of(net, *outputs, **options):
    return sim_session(net, *outputs, **options).plan(net.feeds)


def program_of(net, *outputs, **options):
    (executable,) = plan_of(net, *outputs, **options).executables
    return executable.program


def assert_matches(net, *outputs, **options):
    """Runs with no host step, and agrees with the float64 reference. Returns the plan."""
    session = sim_session(net, *outputs, **options)
    results = session.run(None, net.feeds)
    for result, expected in zip(results, net.expected(*outputs), strict=True):
        assert result.shape == expected.shape
        limit = TOLERANCES[session.precision] * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=limit)
    return session.plan(net.feeds)


def any_conv_tiles(seed):
    """A stand-in for `best_tiles` that picks at random."""
    rng = np.random.default_rng(seed)

    def any_tiles(problem, chip, buffers, epilogue, split, wait):
        if split:
            return None
        tiles = search._sizes(problem, buffers, None)
        tiles = ConvTiles(*map(int, astuple(tiles.select(rng.integers(tiles.m.size)))))
        changes = {"panels_outer": int(rng.integers(2)), "m_unfold": 16 * int(rng.integers(1, 4))}
        if rng.integers(2):
            changes["k"] = min(tiles.k, 3 * problem.c0)
        return replace(tiles, **changes), 0

    return any_tiles


def any_block_tiles(seed):
    """A stand-in for `best_block_tiles` that picks at random, and makes long blocks look cheap."""

    def any_tiles(problem, chip, buffers, split, wait):
        fields = block_search.candidates(problem, chip, buffers, None)
        if split or not fields[0].size:
            return None
        rng = np.random.default_rng(seed)
        chosen = rng.integers(fields[0].size)
        *cut, core_items = (int(field[chosen]) for field in fields)
        convs = 1 + bool(problem.input_planes) + bool(problem.columns)
        bands = -(-problem.y.out_size // cut[0])
        core_items += int(rng.integers(3)) * (bands if problem.averages else 1)
        return BlockTiles(problem, buffers, *cut, core_items), -1e6 * (convs**2 + problem.averages)

    return any_tiles


def paired_block_tiles(problem, chip, buffers, split, wait):
    """A stand-in for `best_block_tiles` that gives a core two pairs of images at most."""
    parts = 1 + bool(problem.input_planes) + bool(problem.columns) + problem.averages
    tiles = BlockTiles(problem, buffers, problem.y.out_size, problem.planes, 2, 1, 0, 0, 2, 2)
    return None if split else (tiles, -1e6 * parts**2)

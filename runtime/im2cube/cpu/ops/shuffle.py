"""Gathers channels with vector permutations, for `gather.py`."""

from collections.abc import Sequence

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.cpu import abi
from im2cube.cpu.plan.builder import Builder
from im2cube.cpu.plan.program import Image
from im2cube.cpu.plan.rowwise import Access

_MOST_LANES = abi.constants()["kMostLanes"]
_MEAN_RUN = 2  # vectors; longer runs are quicker to copy


def suits(builder: Builder, sources: Sequence[Image], indices: Array) -> bool:
    runs = 1 + np.count_nonzero(np.diff(indices) != 1)
    return bool(
        sources[0].dtype == FLOAT32
        and len(sources) < abi.constants()["kShuffleImages"]
        and indices.min() >= 0
        and len(indices) <= runs * _MEAN_RUN * builder.lanes
    )


def add_stage(
    builder: Builder, sources: Sequence[Image], sizes: Sequence[int], target: Image, indices: Array
) -> None:
    """Channel j of the target gets channel indices[j] of the sources, which have `sizes`."""
    lanes, permutes = builder.lanes, []
    origins = [(image, at) for image, size in enumerate(sizes, 1) for at in range(size)]
    for channel in range(0, len(indices), lanes):
        wanted = [origins[index] for index in indices[channel : channel + lanes].tolist()]
        vectors: list[tuple[int, int]] = []  # the fewest that hold them all
        for image, at in sorted(wanted):
            if not vectors or (image, at) >= (vectors[-1][0], vectors[-1][1] + lanes):
                vectors.append((image, min(at, sources[image - 1].channels - lanes)))
        left, chosen = vectors[0], [(at - vectors[0][1]) % lanes for _, at in wanted]
        for right in vectors[1:] or vectors:
            for lane, (image, at) in enumerate(wanted):
                if image == right[0] and 0 <= at - right[1] < lanes:
                    chosen[lane] = lanes + at - right[1]
            permutes.append((channel, *left, *right, chosen + [0] * (_MOST_LANES - len(chosen))))
            left, chosen = (0, channel), list(range(len(wanted)))
    fields = "channel", "left_image", "left_channel", "right_image", "right_channel", "lanes"
    columns = dict(zip(fields, map(np.array, zip(*permutes, strict=True)), strict=True))
    table = builder.constant(abi.table("Permute", **columns))
    layer = builder.layer(
        "Shuffle", images=[target, *sources], permutes=table, permute_count=len(permutes)
    )
    accesses = map(Access.pixels, [target, *sources])
    builder.spread_rows(layer, target.pixels, 1, *accesses, cost=len(permutes) * lanes)

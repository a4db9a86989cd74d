"""Gathers of channels that stay in the planar layout, by the kernel `shuffle`."""

from collections.abc import Sequence

import numpy as np

from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.abi import constant
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.a2.tiling.streaming import even_tile, largest_tile
from im2cube.common.arrays import Array, DType
from im2cube.common.integers import ceil_div
from im2cube.graph import Step
from im2cube.graph.ops.gather import Gather

_LANES = constant("SHUFFLE_LANES")


def can_shuffle(op: Gather, step: Step, dtype: DType) -> bool:
    fits = len(step.inputs + step.outputs) <= constant("SHUFFLE_TENSORS")
    return op.is_on_channels and not op.fills and dtype.itemsize * _LANES == DATABLOCK and fits


def shuffle(
    stages: StageList, sources: Sequence[Stored], results: Sequence[Stored], wanted: Sequence[Array]
) -> None:
    """Makes channel j of result i from channel wanted[i][j] of the sources, laid end to end."""
    places = [
        ((tensor, channel // _LANES), channel % _LANES)
        for tensor, source in enumerate(sources)
        for channel in range(source.desc.nchw[1])
    ]
    planes = [
        ((tensor, plane), [places[index] for index in lanes])
        for tensor, indices in enumerate(wanted, len(sources))
        for plane, lanes in enumerate(
            np.pad(indices, (0, -len(indices) % _LANES), "edge").reshape(-1, _LANES)
        )
    ]
    read = [list(dict.fromkeys(place for place, _ in lanes)) for _, lanes in planes]
    most, batch, pixels = max(map(len, read)), results[0].desc.nchw[0], results[0].desc.pixels
    # Each tile builds its lists of addresses, so a core gets as few tiles as will fit.
    pieces = max(stages.chip.vector_cores // (len(planes) * batch), 1)
    room = largest_tile(stages, (most + 1) * DATABLOCK, most * DATABLOCK)
    limit = min(
        room, constant("MAX_REPEATS") // most * _LANES, ceil_div(pixels, pieces) + _LANES - 1
    )
    tile = even_tile(pixels, limit, _LANES)
    table = [
        (
            target,
            len(own),
            (own * _LANES)[:_LANES],
            [own.index(at) * tile + lane for at, lane in lanes],
        )
        for (target, lanes), own in zip(planes, read, strict=True)
    ]
    stages.launch_tiles(
        "shuffle",
        len(planes) * batch * ceil_div(pixels, tile),
        tensors=[{"start": each, "imagePitch": each.image_pitch} for each in (*sources, *results)],
        planes=stages.table("ShufflePlaneTiling", table),
        planeCount=len(planes),
        mostSources=most,
        batch=batch,
        pixels=pixels,
        tilePixels=tile,
    )
    stages.lanes |= dict.fromkeys(results, "last channel")

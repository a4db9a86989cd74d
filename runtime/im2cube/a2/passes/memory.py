"""The arena: constants first, then buffers that share memory when their lives do not overlap."""

from collections.abc import Iterable, Mapping

from im2cube.a2.stages import Buffer
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arena import plan_arena
from im2cube.common.integers import round_up

ALIGNMENT = 512  # transfers are fastest from such addresses


def padded(size: int) -> int:
    """Like the runtime's own allocator, leave a block that a rounded-up copy may read."""
    return round_up(round_up(size, DATABLOCK) + DATABLOCK, ALIGNMENT)


def place_in_a_row(buffers: Iterable[Buffer], start: int) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the end of the last."""
    offsets = {}
    for buffer in buffers:
        offsets[buffer] = start
        start += padded(buffer.size)
    return offsets, start


def place_by_life(
    lives: Mapping[Buffer, tuple[int, int]], start: int
) -> tuple[dict[Buffer, int], int]:
    """Of buffers that begin together, the largest is placed first."""
    ordered = sorted(lives, key=lambda buffer: (lives[buffer][0], -buffer.size))
    return plan_arena({b: lives[b] for b in ordered}, lambda buffer: padded(buffer.size), start)

"""Chooses the arena of each new Program, so that a model's plans share their memory.

A Program that is like no earlier one gets an arena of its own, of just its size. One that has the
weights of an earlier one, being the same layers at another shape, opens an arena with room to
spare, and later ones join it while they fit. Tiles decide how weights are packed, so each may add
a few packings.
"""

from collections import deque
from collections.abc import Sequence
from weakref import WeakSet

import numpy as np

from im2cube.a2.program import SharedArena
from im2cube.a2.stages import Buffer
from im2cube.a2.target.sizes import ALIGNMENT, KIB, MIB, padded
from im2cube.common.integers import round_up

_LEAST_SHARE = 1 / 8  # of a Program's weights, for it to count as like another
_LEAST_SPARE, _MOST_SPARE = 256 * KIB, 256 * MIB  # for constants, and for activations
_REMEMBERED = 64  # Programs with arenas of their own: host steps may cut a plan into many


class Arenas:
    """The shared arenas of one device. Each lasts as long as any of its Programs."""

    def __init__(self) -> None:
        self._shared: WeakSet[SharedArena] = WeakSet()
        self._alone: deque[set[int]] = deque(maxlen=_REMEMBERED)

    def choose(
        self, constants: Sequence[Buffer], activation_bytes: int, most: int
    ) -> SharedArena | None:
        """The arena for a Program with these needs, or None if it is to have its own."""
        total = sum(padded(buffer.size) for buffer in constants)
        weights = [buffer for buffer in constants if buffer.constant is not None]
        held = {
            arena: sum(padded(each.size) for each in weights if each.digest in arena.offsets)
            for arena in self._shared
        }
        for arena in sorted(held, key=lambda arena: (-held[arena], -arena.size)):
            room = len(arena.constants)
            fits = arena.used + total - held[arena] <= room <= arena.size - activation_bytes
            if fits and held[arena] >= total * _LEAST_SHARE:
                return arena
        # A hash is cheaper than a digest, and here a false match costs only some spare room.
        sizes = {hash(each.constant): padded(each.size) for each in weights}
        earlier = (sum(sizes[key] for key in keys.intersection(sizes)) for keys in self._alone)
        room = _with_spare(total, 2)
        size = room + _with_spare(activation_bytes, 1)
        if max((0, *earlier, *held.values())) < total * _LEAST_SHARE or size > most:
            self._alone.append({*sizes})
            return None
        self._shared.add(arena := SharedArena(np.zeros(room, np.uint8), size))
        return arena


def place(arena: SharedArena, buffer: Buffer) -> int:
    """The offset of a constant in the arena, where it is added unless an equal one is there.

    A buffer with no contents yet gets a place of its own, to be filled by the caller.
    """
    if buffer.constant is not None and buffer.digest in arena.offsets:
        return arena.offsets[buffer.digest]
    offset, arena.used = arena.used, arena.used + padded(buffer.size)
    if buffer.constant is not None:
        arena.constants.data[offset : offset + len(buffer.constant)] = buffer.constant
        arena.offsets[buffer.digest] = offset
    return offset


def _with_spare(size: int, times: int) -> int:
    return round_up(size + min(max(times * size, _LEAST_SPARE), _MOST_SPARE), ALIGNMENT)

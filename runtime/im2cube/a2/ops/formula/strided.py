"""A loop nest over datablocks of UB as Vector instructions, which offer three strided levels.

Those are the eight datablocks of a repeat, the repeats, and the kernel's own loop of calls.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from im2cube.common.arrays import coalesce

_DATABLOCKS = 8
_MOST = 255  # repeats and loops; and the datablock and repeat strides
_BANK_GROUPS = 16
_INSTRUCTION_CYCLES, _CALL_CYCLES = 60, 25  # about, to read one and to issue it


class Level(NamedTuple):
    """One loop of a nest."""

    size: int
    strides: tuple[int, ...]  # of the target and of each source, in datablocks


class StridedInstruction(NamedTuple):
    """One Vector instruction, with its three levels."""

    offsets: tuple[int, ...]
    datablocks: Level
    repeats: Level
    loops: Level

    @property
    def cycles(self) -> int:
        # Datablocks that lie in one group of banks are served one after another.
        crowding = max(math.gcd(stride or 1, _BANK_GROUPS) for stride in self.datablocks.strides)
        each = math.ceil(self.datablocks.size * crowding / _BANK_GROUPS)
        return _INSTRUCTION_CYCLES + self.loops.size * max(_CALL_CYCLES, self.repeats.size * each)


_ONCE = Level(1, (1, 0, 0))


def merged(levels: Sequence[Level]) -> list[Level]:
    """The fewest levels that make the same loop nest."""
    strides = zip(*(level.strides for level in levels), strict=False)
    return [Level(*axis) for axis in coalesce([level.size for level in levels], *strides)]


@lru_cache(maxsize=4096)
def pieces(nest: tuple[Level, ...]) -> list[StridedInstruction]:
    """The quickest instructions that cover the nest, whose outermost level comes first."""
    levels = [*merged(nest), _ONCE]
    ways = (
        [*_with_datablocks(level, levels[:index] + levels[index + 1 :])]
        for index, level in enumerate(levels)
        if max(level.strides) <= _MOST and (level is not _ONCE or _lacks_datablocks(levels[:-1]))
    )
    return min(ways, key=lambda way: sum(piece.cycles for piece in way))


def _lacks_datablocks(levels: Sequence[Level]) -> bool:
    return all(max(level.strides) > _MOST for level in levels)


def _with_datablocks(level: Level, others: list[Level]) -> Iterator[StridedInstruction]:
    whole, rest = divmod(level.size, _DATABLOCKS)
    eights = Level(whole, tuple(_DATABLOCKS * stride for stride in level.strides))
    if whole:
        yield from _with_repeats((0, 0, 0), Level(_DATABLOCKS, level.strides), [*others, eights])
    if rest:
        yield from _with_repeats(
            _moved((0, 0, 0), eights, whole), Level(rest, level.strides), others
        )


def _with_repeats(
    start: tuple[int, ...], datablocks: Level, levels: list[Level]
) -> Iterator[StridedInstruction]:
    levels = sorted(merged(levels), reverse=True)
    repeats = next((level for level in levels if max(level.strides) <= _MOST), _ONCE)
    loops, *unrolled = [level for level in levels if level is not repeats] or [_ONCE]
    firsts = [range(0, repeats.size, _MOST), range(0, loops.size, _MOST)]
    for place in itertools.product(*firsts, *(range(level.size) for level in unrolled)):
        offsets = start
        for level, index in zip([repeats, loops, *unrolled], place, strict=True):
            offsets = _moved(offsets, level, index)
        some_repeats, some_loops = (
            level._replace(size=min(_MOST, level.size - first))
            for level, first in zip((repeats, loops), place, strict=False)
        )
        yield StridedInstruction(offsets, datablocks, some_repeats, some_loops)


def _moved(offsets: tuple[int, ...], level: Level, count: int) -> tuple[int, ...]:
    return tuple(offset + count * s for offset, s in zip(offsets, level.strides, strict=True))

"""The scalar units' data caches, which nothing keeps coherent.

The simulator has one global memory, and every write reaches it at once. So wherever a cache would
make a card see something else, that is a fault. A line is taken to stay until it is flushed or the
kernel ends, since nothing promises when it is evicted.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from im2cube.a2.target.sizes import CACHE_LINE
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import BYTE, Access, BadData, Memory, Mode, Operand
from im2cube.sim.instructions.scalar import CacheTransfer, ScalarAccess
from im2cube.sim.trace import Core, Insertion

_CURE = "DataCacheCleanAndInvalid must come between them"


@dataclass
class _Line:
    """A line in one core's cache. `read` and `dirty` have a bit for each byte."""

    number: int
    core: Core
    fetched: int  # a position in the core's stream
    content: bytes  # as it was fetched
    by: ScalarAccess  # the first write, or until then the first read
    read: int = 0
    dirty: int = 0
    flushed: int = 0


class DataCaches:
    """Follows the accesses of a launch in the order of their execution. Faults are `BadData`."""

    def __init__(self, arena: Array) -> None:
        self._arena = arena.data
        self._held: dict[Core, dict[int, _Line]] = {}
        self._dirty: dict[int, _Line] = {}
        self._gone: dict[Core, list[_Line]] = {}

    def holds(self, core: Core, address: int) -> bool:
        return address // CACHE_LINE in self._held.get(core, ())

    def scalar(self, core: Core, position: int, access: ScalarAccess, address: int) -> None:
        """Notes an access through the cache."""
        held, end = self._held.setdefault(core, {}), address + access.nbytes
        for number in range(address // CACHE_LINE, (end - 1) // CACHE_LINE + 1):
            mask = _bytes_in(number, address, end)
            if (other := self._dirty.get(number)) and other.core != core:
                _check_dirty(other, mask, access.writes)
            now = bytes(self._arena[number * CACHE_LINE : (number + 1) * CACHE_LINE])
            if (line := held.get(number)) is None:
                line = held[number] = _Line(number, core, position, now, access)
            # A write makes the cache store the whole line later, and so any stale byte in it.
            needed = (~mask if access.writes else mask) & ~line.dirty
            if now != line.content and any(
                needed >> byte & 1 and now[byte] != old for byte, old in enumerate(line.content)
            ):
                raise BadData(
                    f"global memory has changed since {line.by} brought this line into the data"
                    f" cache; {_CURE}"
                )
            if not access.writes:
                line.read |= mask
                continue
            line.by = line.by if line.dirty else access
            line.dirty |= mask
            self._dirty[number] = line

    def bypass(self, access: Access, address: int) -> None:
        """Checks an access to global memory that goes through no data cache."""
        if not self._dirty:
            return
        span = range(
            (address + access.address) // CACHE_LINE, (address + access.end - 1) // CACHE_LINE + 1
        )
        for number in min(span, self._dirty, key=len):
            if number in span and number in self._dirty:
                starts, length = access.bursts()
                for start in (starts + address).tolist():
                    if mask := _bytes_in(number, start, start + length):
                        _check_dirty(self._dirty[number], mask, access.mode is not Mode.READ)

    def flush(self, core: Core, position: int, address: int | None) -> dict[int, bytes]:
        """Drops the line of an address from a core's cache, or with None all its lines.

        Returns what global memory held before each line that is written back, by address.
        """
        held, replaced = self._held.get(core, {}), {}
        for number in list(held) if address is None else held.keys() & {address // CACHE_LINE}:
            line = held.pop(number)
            line.flushed = position
            self._gone.setdefault(core, []).append(line)
            if line.dirty:
                replaced[number * CACHE_LINE] = self._dirty.pop(number).content
        return replaced

    def transfers(self, core: Core, written: Array, gaps: Sequence[range]) -> Iterator[Insertion]:
        """What a core's cache moved by itself, for the race check.

        That finds the faults of other orders than the one that was executed. `written` tells
        which bytes the launch wrote at all, and `gaps` which records are left out of the trace.
        """
        made: dict[tuple[str, int, bool], CacheTransfer] = {}

        def transfer(line: _Line, at: int, start: int, nbytes: int, writes: bool) -> Insertion:
            if (key := (line.by.site, nbytes, writes)) not in made:
                place = Operand(Memory.GM, BYTE, 0, 0)
                made[key] = CacheTransfer("DataCache", line.by.site, place, nbytes, writes, False)
            return Insertion(at, made[key], line.number * CACHE_LINE + start)

        for line in self._gone.get(core, ()):
            if not line.dirty and any(line.fetched in gap for gap in gaps):
                continue
            if line.dirty:
                yield transfer(line, line.fetched + 1, 0, CACHE_LINE, False)
                yield transfer(line, line.flushed, 0, CACHE_LINE, True)
            elif written[line.number * CACHE_LINE : (line.number + 1) * CACHE_LINE].any():
                for run in re.finditer("1+", f"{line.read:b}"[::-1]):
                    yield transfer(line, line.fetched + 1, run.start(), len(run[0]), False)


def _bytes_in(number: int, start: int, end: int) -> int:
    """The bytes of a line that lie between two addresses."""
    first, last = max(start - number * CACHE_LINE, 0), min(end - number * CACHE_LINE, CACHE_LINE)
    return (1 << last) - (1 << first) if first < last else 0


def _check_dirty(line: _Line, mask: int, writes: bool) -> None:
    if writes or mask & line.dirty:
        raise BadData(
            f"{line.by} is still in the data cache of {line.core}, which stores whole lines of"
            f" {CACHE_LINE} bytes; {_CURE}"
        )

"""Cores that wait for each other by polling a word of global memory.

Reading a word that another core writes, with nothing to order the two, is a race, unless the reader
loops until it changes. To tell which, the reader is shown the old value, as a card may show it. If
it then does nothing but fetch that word again and again, it is polling. It gets the new value, and
the trace gets a flag from the writer to it in place of the loop. If it goes on with the old value,
the race check refuses the launch.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from im2cube.a2.target.sizes import CACHE_LINE
from im2cube.common.arrays import Array
from im2cube.sim.instructions.base import Instruction, Pipe
from im2cube.sim.instructions.sync import CrossCoreSetFlag, CrossCoreWaitFlag
from im2cube.sim.schedule import TO_ONE_CORE
from im2cube.sim.trace import Insertion

SPINS = 100  # fetches of one address, with only reads between, that count as polling
_FIRST_FLAG = 16  # above the chip's own


class _Write(NamedTuple):
    """A scalar write that has reached global memory."""

    core: int
    position: int  # in its stream, from which on other cores can see it
    start: int
    old: bytes
    known: list[int]  # the writer's `_Reader.known`


@dataclass
class _Reader:
    known: list[int]  # for each core, the last position whose writes this one is sure to see
    spins: dict[int, list[int]] = field(default_factory=dict)  # by address: first position, count
    flags: list[Insertion] = field(default_factory=list)
    loops: list[range] = field(default_factory=list)  # the positions that a flag stands for


class Polling:
    """Follows the scalar writes and fetches of a launch. A core is the number of its stream."""

    def __init__(self, arena: Array, cores: int) -> None:
        self._arena = arena.data
        self.readers = [_Reader([0] * cores) for _ in range(cores)]
        self._writes: defaultdict[int, list[_Write]] = defaultdict(list)  # by line
        self._latest = [0] * cores
        self._hidden: tuple[slice, bytes] | None = None
        self._flag = _FIRST_FLAG

    def wrote(self, core: int, position: int, start: int, old: bytes) -> None:
        """Notes a write that other cores can see from a position of the writer on."""
        self._latest[core] = self.readers[core].known[core] = position
        others = [each for each in self._writes[start // CACHE_LINE] if each.start != start]
        write = _Write(core, position, start, old, self.readers[core].known.copy())
        self._writes[start // CACHE_LINE] = [write, *others]

    def waited(self, core: int) -> None:
        """Notes a wait for a flag of the chip, after which any write so far may be in order."""
        self.readers[core].known = self._latest.copy()

    def read(self, core: int, position: int, address: int) -> int:
        """Notes a read, and returns how often the core has made it since it did anything else."""
        spin = self.readers[core].spins.setdefault(address, [position, 0])
        spin[1] += 1
        return spin[1]

    def fetch(self, core: int, position: int, address: int, by: Instruction) -> None:
        """Settles what a read that no cache serves is to see. Call `restore` once it has."""
        reader = self.readers[core]
        writes = self._writes.get(address // CACHE_LINE, ())
        write = next((w for w in writes if 0 <= address - w.start < len(w.old)), None)
        if write is None or write.position <= reader.known[write.core]:
            return
        first, count = reader.spins[address]
        if count < SPINS:
            where = slice(write.start, write.start + len(write.old))
            self._hidden, self._arena[where] = (where, bytes(self._arena[where])), write.old
            return
        self._flag += 1
        sent = CrossCoreSetFlag("the write", by.site, self._flag, TO_ONE_CORE + core, Pipe.S)
        self.readers[write.core].flags.append(Insertion(write.position, sent))
        reader.flags.append(Insertion(position, CrossCoreWaitFlag("polling", by.site, self._flag)))
        reader.loops.append(range(first, position))
        reader.known = list(map(max, reader.known, write.known))
        reader.spins.clear()

    def restore(self) -> None:
        if self._hidden:
            (where, new), self._hidden = self._hidden, None
            self._arena[where] = new

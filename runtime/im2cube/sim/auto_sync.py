"""The flags and barriers that `bisheng` adds to a kernel by default.

The manual promises them only on a Vector core: between two Vector instructions, and between the
scalar unit and each other pipe. The compiler must assume a dependence wherever it cannot rule one
out. Here one is added only where there is one, so a card may have more, and never fewer.
"""

from collections.abc import Iterator
from functools import cache

from im2cube.a2.target.sizes import DATABLOCK, WHOLE_UB_BYTES
from im2cube.sim.instructions.base import Instruction, Memory, Mode, Pipe
from im2cube.sim.instructions.sync import PipeBarrier, SetFlag, WaitFlag
from im2cube.sim.races.on_chip import bit_set
from im2cube.sim.trace import Insertion, Stream, Trace

_OTHERS = (Pipe.V, Pipe.MTE2, Pipe.MTE3)
_PAIRS = ((Pipe.V, Pipe.V), *((Pipe.S, p) for p in _OTHERS), *((p, Pipe.S) for p in _OTHERS))
_EVENT = 7  # which the manual sets aside for this
# One bit set holds the datablocks of all three memories. These are where each starts.
_FIRST = {
    Memory.UB: 0,
    Memory.SPR: WHOLE_UB_BYTES // DATABLOCK,
    Memory.GM: 2 * WHOLE_UB_BYTES // DATABLOCK,
}


def synchronised(trace: Trace) -> Trace:
    """A trace that has passed the rules, with what the compiler would add."""
    return trace.with_inserted([list(_Inserter(trace).walk(each)) for each in trace.streams])


@cache
def _order(source: Pipe, target: Pipe) -> tuple[Instruction, ...]:
    site = "automatic synchronisation"
    if source is target:
        return (PipeBarrier("PipeBarrier", site, source),)
    kinds = SetFlag, WaitFlag
    return tuple(kind(kind.__name__, site, source, target, _EVENT, True) for kind in kinds)


class _Inserter:
    def __init__(self, trace: Trace) -> None:
        self._instructions = trace.instructions
        scalar = [a for i in trace.instructions if i.pipe is Pipe.S for a in i.accesses]
        self._pairs = _PAIRS if scalar else _PAIRS[:1]
        self._follows_gm = any(access.memory is Memory.GM for access in scalar)

    def walk(self, stream: Stream) -> Iterator[Insertion]:
        if stream.core.cube:
            return
        # For each pair, what its first pipe has read and written since they were last ordered.
        pending = dict.fromkeys(self._pairs, (0, 0))
        pipes = {pipe for pair in pending for pipe in pair}
        records = zip(stream.ids.tolist(), stream.gm.tolist(), strict=True)
        for position, (index, gm) in enumerate(records):
            instruction = self._instructions[index]
            pipe = instruction.pipe
            if isinstance(instruction, PipeBarrier):
                ordered = [pair for pair in pending if pipe is Pipe.ALL or pair == (pipe, pipe)]
                pending |= dict.fromkeys(ordered, (0, 0))
            if not instruction.accesses or pipe not in pipes:
                continue
            reads, writes = self._touched(instruction, gm)
            for pair, (read, written) in pending.items():
                if pair[1] is pipe and (written & (reads | writes) or read & writes):
                    yield from (Insertion(position, each) for each in _order(*pair))
                    pending[pair] = read, written = 0, 0
                if pair[0] is pipe:
                    pending[pair] = read | reads, written | writes

    def _touched(self, instruction: Instruction, gm: int) -> tuple[int, int]:
        """The datablocks that an instruction only reads, and those that it writes."""
        touched = [0, 0]
        for access in instruction.accesses:
            if access.memory is not Memory.GM:
                datablocks = bit_set(access, DATABLOCK)
            elif self._follows_gm:
                first, last = (gm + access.address) // DATABLOCK, (gm + access.end - 1) // DATABLOCK
                datablocks = (2 << last - first) - 1 << first
            else:
                continue
            touched[access.mode is not Mode.READ] |= datablocks << _FIRST[access.memory]
        return touched[0], touched[1]

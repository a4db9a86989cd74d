"""Instructions that move no data: flags, barriers and bookkeeping."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from im2cube.a2.target.sizes import L1_BYTES
from im2cube.sim.instructions.base import (
    CAPACITY,
    Breaches,
    Control,
    Instruction,
    Memory,
    Operand,
    Pipe,
    Unsimulated,
    one_of,
)

_UNPAIRED = ({Pipe.M, Pipe.MTE3}, {Pipe.S, Pipe.M}, {Pipe.S, Pipe.FIX})


@dataclass(eq=False)
class Flag(Instruction):
    source: Pipe
    target: Pipe
    event: int
    from_tpipe: bool  # TPipe allocated the event id

    @cached_property
    def key(self) -> tuple[Pipe, Pipe, int]:
        return self.source, self.target, self.event

    @property
    def label(self) -> str:
        return f"{self.source.name}_{self.target.name} {self.event}"

    def rules(self) -> Breaches:
        yield from self.within(0, 7 if self.from_tpipe else 5, "event")
        if {self.source, self.target} in _UNPAIRED:
            yield f"no flag joins {self.source.name} and {self.target.name}"


@dataclass(eq=False)
class SetFlag(Flag):
    calls = ("SetFlag",)

    @property
    def pipe(self) -> Pipe:
        return self.source


@dataclass(eq=False)
class WaitFlag(Flag):
    calls = ("WaitFlag",)

    @property
    def pipe(self) -> Pipe:
        return self.target


@dataclass(eq=False)
class PipeBarrier(Instruction):
    calls = ("PipeBarrier",)

    drained: Pipe

    @property
    def pipe(self) -> Pipe:
        return self.drained

    def rules(self) -> Breaches:
        if self.drained is Pipe.S:
            yield "the scalar pipe takes no barrier"


@dataclass(eq=False)
class CrossCoreFlag(Instruction):
    flag: int

    def rules(self) -> Breaches:
        return self.within(0, 15, "flag")


@dataclass(eq=False)
class CrossCoreSetFlag(CrossCoreFlag):
    """Signals other cores.

    Mode 0 syncs all cores of a kind, 1 a pair of Vector cores, and 2 the pair and its Cube core.
    """

    calls = ("CrossCoreSetFlag",)

    mode: int
    source: Pipe

    @property
    def pipe(self) -> Pipe:
        return self.source

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from one_of("the mode", self.mode, (0, 1, 2))
        if self.source in (Pipe.S, Pipe.ALL):
            yield f"a cross-core flag cannot be set on PIPE_{self.source.name}"


@dataclass(eq=False)
class CrossCoreWaitFlag(CrossCoreFlag):
    """Stalls issue on the whole core until the flag's counter is above zero, and lowers it."""

    calls = ("CrossCoreWaitFlag",)


@dataclass(eq=False)
class SetRegister(Instruction):
    """Sets a register. The recorder keeps the value, and writes it into the records that use it."""

    calls: ClassVar[tuple[str, ...]] = (
        "SetFmatrix",
        "SetLoadDataPaddingValue",
        "SetPadValue",
        "SetLoadDataRepeat",
        "SetLoadDataBoundary",
        "SetVectorMask",
        "SetMaskCount",
        "SetMaskNorm",
        "SetAtomicAdd",
        "SetAtomicMax",
        "SetAtomicMin",
        "SetAtomicNone",
        "DataSyncBarrier",
        "SetFixpipePreQuantFlag",
        "SetFixpipeNz2ndFlag",
    )


@dataclass(eq=False)
class SetControl(SetRegister):
    calls = ("set_ctrl",)

    value: int

    def rules(self) -> Breaches:
        if self.value & ~sum(Control):
            yield Unsimulated("a bit of CTRL other than 46, 48 and 59")


@dataclass(eq=False)
class SetFixPipeConfig(SetRegister):
    calls = ("SetFixPipeConfig",)

    table: Operand

    @property
    def operands(self) -> list[Operand]:
        return [self.table]

    def rules(self) -> Breaches:
        return one_of("the parameters' memory", self.table.memory, [Memory.FB])


@dataclass(eq=False)
class ScalarLoad(Instruction):
    """A read of a line of GM by the kernel's own code, through the scalar unit's data cache."""

    calls = ("ScalarLoad",)


@dataclass(eq=False)
class DataCachePreload(Instruction):
    """Starts to fetch a line into the scalar unit's data cache. It changes no result."""

    calls = ("DataCachePreload",)


@dataclass(eq=False)
class InitBuffer(Instruction):
    calls = ("InitBuffer",)

    buffer: Operand

    def rules(self) -> Breaches:
        memory, used = self.buffer.memory, self.buffer.limit
        room = L1_BYTES if memory is Memory.L1 else CAPACITY[memory]  # as CANN's TPipe has it
        if used > room:
            yield f"{memory.name} holds {room} bytes; its buffers take {used}"


@dataclass(eq=False)
class EndPhase(Instruction):
    """`TPipe::Reset`, which frees every buffer. It drains no pipe."""

    calls = ("Reset",)


@dataclass(eq=False)
class Misuse(Instruction):
    """A call that the recorder could not carry out. Its name says why."""

    def rules(self) -> Breaches:
        yield self.name

    def __str__(self) -> str:
        return f"the call at {self.site}"

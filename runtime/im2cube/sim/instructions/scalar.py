"""What the scalar unit does to memory. The kernel's own code moves the bytes, not `execute`."""

import os
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from im2cube.common.arrays import Array
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    BYTE,
    Access,
    Breaches,
    Instruction,
    Memory,
    Mode,
    Operand,
    one_of,
)
from im2cube.sim.instructions.sync import SetRegister


@dataclass(eq=False)
class ScalarInstruction(Instruction):
    place: Operand

    @property
    def operands(self) -> list[Operand]:
        return [self.place]

    def alignment(self, operand: Operand) -> int:
        return operand.dtype.itemsize


@dataclass(eq=False)
class ScalarAccess(ScalarInstruction):
    """GetValue, SetValue, or an access through a pointer, whose type is then bytes."""

    calls: ClassVar[tuple[str, ...]] = ("ScalarAccess",)

    nbytes: int
    writes: bool
    cached: bool  # in global memory, it goes through the core's data cache

    def rules(self) -> Breaches:
        if self.place.memory not in (Memory.GM, Memory.UB, Memory.SPR):
            yield f"the scalar unit reaches only GM and UB, not {self.place.memory.name}"

    def footprint(self) -> list[Access]:
        mode = Mode.WRITE if self.writes else Mode.READ
        return [self.place.access(mode, (self.nbytes,), (1,), BYTE)]

    def __str__(self) -> str:
        return f"the scalar {'write' if self.writes else 'read'} at {self.site}"


@dataclass(eq=False)
class CacheTransfer(ScalarAccess):
    """The data cache's own read or write of a line, which a scalar access at `site` causes."""

    calls = ()

    def __str__(self) -> str:
        what = "write-back" if self.writes else "fetch"
        return f"the {what} of a whole 64-byte cache line, for the scalar access at {self.site}"


@dataclass(eq=False)
class CacheFlush(SetRegister):
    """Writes back and drops one line of the data cache, or all."""

    calls = ("DataCacheCleanAndInvalid",)

    place: Operand
    entire: bool


@dataclass(eq=False)
class DumpTensor(ScalarInstruction):
    calls = ("DumpTensor",)

    label: int
    count: int

    @property
    def idle(self) -> bool:
        return not self.count

    def rules(self) -> Breaches:
        memories = (Memory.GM, Memory.UB, Memory.L1, Memory.L0C)
        return one_of("the memory", self.place.memory, memories)

    def footprint(self) -> list[Access]:
        return [self.place.span(Mode.READ, self.count)]

    def execute(self, *views: Array) -> None:
        place, values = self.place, numerics.widen(views[0])
        head = f"desc={self.label}, data_type={place.dtype}, position={place.memory.name}"
        listed = ", ".join(np.char.mod("%f" if values.dtype.kind == "f" else "%d", values))
        # Unbuffered, so that it keeps its place among the lines of the kernel's printf.
        os.write(1, f"DumpTensor: {head}, dump_size={self.count}\n[{listed}]\n".encode())

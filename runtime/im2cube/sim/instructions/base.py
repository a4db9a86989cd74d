"""What every instruction has: operands, a pipe, rules, a footprint and semantics."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from im2cube.a2.target import sizes
from im2cube.common.arrays import Array, DType, Shape
from im2cube.errors import DeviceError

Breaches: TypeAlias = Iterator[str]  # a message for each hardware rule that is broken

BYTE: DType = np.dtype(np.uint8)


class KernelFault(DeviceError):
    """A kernel did something that the chip forbids or leaves undefined."""

    def __init__(self, message: str, phase: int = 0) -> None:
        super().__init__(message)
        self.phase = phase


class Unsimulated(str):
    """Names something that the chip can do and the simulator cannot. `rules` may yield one."""


class BadData(Exception):
    """A breach that only the values in memory show, so that `execute` finds it."""


class UndefinedOperand(BadData):
    """An operand holds poison, where the chip may raise an exception for a NaN."""


class Control(IntFlag):
    """The bits of the register CTRL that are simulated."""

    ROUNDS_TO_HF32 = 1 << 46  # Mmad's fp32 operands
    KEEPS_INFINITIES = 1 << 48  # without it, 16-bit floats saturate and NaN becomes 0
    WRAPS_INTEGERS = 1 << 59  # without it, a cast to an integer saturates


class Pipe(IntEnum):
    S = 0
    V = 1
    M = 2
    MTE1 = 3
    MTE2 = 4
    MTE3 = 5
    FIX = 6
    ALL = 7  # only for PipeBarrier


class Memory(IntEnum):
    GM = 0
    UB = 1
    L1 = 2
    L0A = 3
    L0B = 4
    L0C = 5
    BT = 6
    FB = 7
    SPR = 8  # the registers in which Vector instructions leave results
    SPARSE = 9  # the indices of a sparse B, at a quarter of its address in L0B

    @property
    def on_vector_core(self) -> bool:
        return self in (Memory.UB, Memory.SPR)


CAPACITY = {
    Memory.UB: sizes.WHOLE_UB_BYTES,
    Memory.L1: sizes.WHOLE_L1_BYTES,
    Memory.L0A: sizes.L0A_BYTES,
    Memory.L0B: sizes.L0B_BYTES,
    Memory.L0C: sizes.L0C_BYTES,
    Memory.BT: sizes.BIAS_TABLE_BYTES,
    Memory.FB: sizes.FIXPIPE_BUFFER_BYTES,
    Memory.SPR: 3 * sizes.DATABLOCK,
    Memory.SPARSE: sizes.L0B_BYTES // 4,
}

ALIGNMENT = {
    Memory.GM: 1,
    Memory.UB: sizes.DATABLOCK,
    Memory.L1: sizes.DATABLOCK,
    Memory.L0A: sizes.FRACTAL,
    Memory.L0B: sizes.FRACTAL,
    Memory.L0C: 64,
    Memory.BT: 64,
    Memory.FB: 128,
}


class Mode(IntEnum):
    READ = 0
    WRITE = 1
    UPDATE = 2  # reads, then writes


class Operand(NamedTuple):
    """A tensor argument of an Ascend C call."""

    memory: Memory
    dtype: DType
    address: int  # 0 in GM, where the stream holds it
    limit: int  # on chip, the end of the buffer that the tensor is part of
    bypass_l2: bool = False

    def access(
        self, mode: Mode, shape: Shape, strides: Shape, dtype: DType | None = None, offset: int = 0
    ) -> "Access":
        dtype = self.dtype if dtype is None else dtype
        return Access(self.memory, mode, self.address + offset, dtype, shape, strides, self.limit)

    def span(self, mode: Mode, *shape: int) -> "Access":
        """An access to contiguous elements from the tensor's start."""
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        return self.access(mode, shape, tuple(strides))


class Access(NamedTuple):
    """The bytes that an instruction touches through one operand, as a strided array."""

    memory: Memory
    mode: Mode
    address: int
    dtype: DType
    shape: Shape
    strides: Shape  # bytes
    limit: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def end(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return self.address + sum((n - 1) * stride for n, stride in steps) + self.dtype.itemsize

    def bursts(self) -> tuple[Array, int]:
        """The start of each contiguous run of bytes, and the length that they all have."""
        length, starts = self.dtype.itemsize, np.array([self.address])
        for stride, count in sorted(zip(self.strides, self.shape, strict=True)):
            if stride <= length:
                length += (count - 1) * stride
            elif count > 1:
                starts = (np.arange(0, count * stride, stride)[:, None] + starts).ravel()
        return starts, length

    def overlaps(self, other: "Access") -> bool:
        """Whether two accesses to one memory share a byte."""
        if self.end <= other.address or other.end <= self.address:
            return False
        (starts, length), (others, other_length) = self.bursts(), other.bursts()
        starts = np.sort(starts)
        begun = np.searchsorted(starts, others + other_length)
        return bool((begun > np.searchsorted(starts + length, others, side="right")).any())


@dataclass(eq=False)
class Instruction:
    """One Ascend C call. Subclasses add its operands, then its parameters, as the recorder does."""

    calls: ClassVar[Collection[str]] = ()  # the record names that the class stands for

    name: str
    site: str  # the call site, as file:line

    @property
    def pipe(self) -> Pipe:
        return Pipe.S

    @property
    def operands(self) -> list[Operand]:
        return []

    def alignment(self, operand: Operand) -> int:
        return ALIGNMENT[operand.memory]

    @property
    def idle(self) -> bool:
        """Whether the instruction does nothing, because one of its counts is zero."""
        return False

    def rules(self) -> Breaches:
        """A message for each hardware limit that is broken, other than capacity and alignment."""
        return iter(())

    def footprint(self) -> list[Access]:
        """The memory that the instruction accesses. Asked only if it is legal and not idle."""
        return []

    def execute(self, *views: Array) -> None:
        """Do the work, given an array for each access of the footprint."""

    @cached_property
    def accesses(self) -> list[Access]:
        return [] if self.idle else self.footprint()

    def __str__(self) -> str:
        return f"{self.name} at {self.site}"

    def within(self, low: int, high: int, *fields: str) -> Breaches:
        for field in fields:
            if not low <= (value := getattr(self, field)) <= high:
                yield f"{field} must be from {low} to {high}; got {value}"


def one_of(what: str, value: object, allowed: Collection[object]) -> Breaches:
    if value not in allowed:
        yield f"{what} must be {' or '.join(map(_show, allowed))}; got {_show(value)}"


def multiple_of(what: str, value: int, step: int) -> Breaches:
    if value % step:
        yield f"{what} must be a multiple of {step}; got {value}"


def _show(value: object) -> str:
    if isinstance(value, tuple):
        return "→".join(map(_show, value))
    return value.name if isinstance(value, IntEnum) else str(value)

"""The Cube's multiply, and the Fixpipe that takes its results out of L0C."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import BLOCK, FRACTAL
from im2cube.a2.target.sizes import FRACTAL_ROWS as SIDE
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    Access,
    Breaches,
    Instruction,
    Memory,
    Mode,
    Operand,
    Pipe,
    multiple_of,
    one_of,
)
from im2cube.sim.instructions.copies import Move
from im2cube.sim.numerics import INT8, INT32

RESULT_ROW = SIDE * 4  # bytes of one row of a fractal in L0C
RESULT_FRACTAL = SIDE * RESULT_ROW
UNIT_FLAG_PASSES = 3  # the unit flag that hands a tile of L0C to the other pipe

_UNIT_FLAGS = (0, 2, UNIT_FLAG_PASSES)
_PRODUCTS = ((FLOAT16, FLOAT32), (BFLOAT16, FLOAT32), (FLOAT32, FLOAT32), (INT8, INT32))


@dataclass(eq=False)
class Mmad(Instruction):
    """C (Nz) = start + A (Zz) · B (Zn). With m = 1, A is one plain row."""

    calls = ("Mmad",)

    dst: Operand
    a: Operand
    b: Operand
    start: Operand  # the bias table, or C itself
    m: int
    n: int
    k: int
    unit_flag: int
    k_aligned: bool  # a row of 32-bit A takes an even number of fractals
    from_zero: bool

    @property
    def pipe(self) -> Pipe:
        return Pipe.M

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.a, self.b, self.start]

    @property
    def idle(self) -> bool:
        return not (self.m and self.n and self.k)

    @property
    def orders_itself(self) -> bool:
        """Whether it runs so long that the next Mmad on the same tile needs no barrier."""
        return (self.m // SIDE) * (self.n // SIDE) >= 10

    def alignment(self, operand: Operand) -> int:
        return RESULT_FRACTAL if operand.memory is Memory.L0C else super().alignment(operand)

    def rules(self) -> Breaches:
        yield from one_of("C's memory", self.dst.memory, [Memory.L0C])
        yield from one_of("A's memory", self.a.memory, [Memory.L0A])
        yield from one_of("B's memory", self.b.memory, [Memory.L0B])
        yield from one_of("the types", (self.a.dtype, self.dst.dtype), _PRODUCTS)
        yield from one_of("B's type", self.b.dtype, [self.a.dtype])
        yield from self.within(0, 4095, "m", "n", "k")
        yield from one_of("unit_flag", self.unit_flag, _UNIT_FLAGS)
        if self.start != self.dst:
            yield from one_of("the bias's memory", self.start.memory, [Memory.BT])
            yield from one_of("the bias's type", self.start.dtype, [self.dst.dtype])

    def footprint(self) -> list[Access]:
        size, c0 = self.a.dtype.itemsize, c0_of(self.a.dtype)
        m1, n1, k1 = ceil_div(self.m, SIDE), ceil_div(self.n, SIDE), ceil_div(self.k, c0)
        pitch = round_up(k1, 2) if self.k_aligned and size == 4 else k1
        adds = not self.from_zero and self.start == self.dst
        c_strides = (RESULT_ROW, m1 * RESULT_FRACTAL, 4)
        accesses = [
            self.dst.access(Mode.UPDATE if adds else Mode.WRITE, (m1 * SIDE, n1, SIDE), c_strides),
            self.a.span(Mode.READ, 1, 1, k1, c0)
            if self.m == 1
            else self.a.access(
                Mode.READ, (m1, SIDE, k1, c0), (pitch * FRACTAL, BLOCK, FRACTAL, size)
            ),
            self.b.access(Mode.READ, (n1, SIDE, k1, c0), (FRACTAL, BLOCK, n1 * FRACTAL, size)),
        ]
        if not (self.from_zero or adds):
            accesses.append(self.start.span(Mode.READ, n1, SIDE))
        return accesses

    def execute(self, *views: Array) -> None:
        c, a, b, *bias = views
        depth = a.shape[2] * a.shape[3]
        left = numerics.widen(a).reshape(-1, depth)[: self.m, : self.k]
        right = numerics.widen(b).reshape(-1, depth)[:, : self.k]
        product = np.matmul(left, right.T, dtype=c.dtype).reshape(self.m, -1, SIDE)
        if bias:
            np.add(product, bias[0], out=c[: self.m])
        elif self.from_zero:
            c[: self.m] = product
        else:
            c[: self.m] += product
        if self.m % SIDE:
            numerics.poison(c[self.m :])
        if self.n % SIDE:
            numerics.poison(c[:, -1, self.n % SIDE :])


class Narrowing(IntEnum):
    NoQuant = 0
    F322F16 = 1
    F322BF16 = 2


_NARROWINGS = {
    Narrowing.NoQuant: ((FLOAT32, FLOAT32), (INT32, INT32)),
    Narrowing.F322F16: ((FLOAT32, FLOAT16),),
    Narrowing.F322BF16: ((FLOAT32, BFLOAT16),),
}


@dataclass(eq=False)
class Fixpipe(Move):
    calls = ("Fixpipe",)
    paths: ClassVar = {(Memory.L0C, Memory.GM): Pipe.FIX, (Memory.L0C, Memory.L1): Pipe.FIX}

    n: int
    m: int
    src_stride: int  # rows between groups of 16 columns
    dst_stride: int  # blocks between groups, or elements between rows when row-major
    narrowing: Narrowing
    relu: bool
    row_major: bool
    matrices: int
    src_matrix_stride: int  # fractals
    dst_matrix_stride: int  # elements
    unit_flag: int
    channel_split: bool
    drains: bool  # CANN's call waits for earlier stores. The manual promises no such order.
    saturates: bool  # what would be infinite becomes the largest number, and NaN becomes 0

    @property
    def idle(self) -> bool:
        return not (self.n and self.m and (self.matrices or not self.row_major))

    def alignment(self, operand: Operand) -> int:
        if operand.memory is Memory.GM and not self.row_major:
            return BLOCK
        return super().alignment(operand)

    def rules(self) -> Breaches:
        types = (self.src.dtype, self.dst.dtype)
        yield from super().rules()
        yield from one_of(f"the types of {self.narrowing.name}", types, _NARROWINGS[self.narrowing])
        yield from self.within(0, 4095, "n")
        if not self.row_major:  # the vendor's own samples store ragged rows
            yield from multiple_of("n", self.n, SIDE // 2 if self.channel_split else SIDE)
        yield from self.within(0, 8192 if self.row_major else 65535, "m")
        yield from self.within(1, 2**32 - 1, "dst_stride")
        yield from self.within(0, 65535, "src_stride", "matrices", "dst_matrix_stride")
        yield from multiple_of("src_stride", self.src_stride, SIDE)
        yield from self.within(0, 512, "src_matrix_stride")
        yield from one_of("unit_flag", self.unit_flag, _UNIT_FLAGS)
        if self.channel_split and (self.row_major or self.unit_flag or self.dst.dtype != FLOAT32):
            yield "a channel split needs fp32, NZ output and no unit flag"
        if self.dst.memory is Memory.L1 and (self.row_major or self.narrowing is Narrowing.NoQuant):
            yield "a store to L1 needs NZ output and a narrower type"

    def footprint(self) -> list[Access]:
        size = self.dst.dtype.itemsize
        out_of = (
            self.src_matrix_stride * RESULT_FRACTAL,
            self.src_stride * RESULT_ROW,
            RESULT_ROW,
            4,
        )
        group = self.dst_stride * BLOCK
        # Each part is a shape, and the offsets of its target and its source.
        if self.row_major:
            into = (self.dst_matrix_stride * size, SIDE * size, self.dst_stride * size, size)
            whole, rest = divmod(self.n, SIDE)
            parts = [
                ((self.matrices, whole, self.m, SIDE), 0, 0),
                ((self.matrices, 1, self.m, rest), whole * into[1], whole * out_of[1]),
            ]
        elif self.channel_split:
            into = (0, 2 * group, BLOCK, size)
            parts = [
                ((1, ceil_div(self.n, SIDE), self.m, 8), 0, 0),
                ((1, self.n // SIDE, self.m, 8), group, BLOCK),
            ]
        else:
            into = (0, group, SIDE * size, size)
            parts = [((1, self.n // SIDE, self.m, SIDE), 0, 0)]
        return [
            access
            for shape, target, source in parts
            if all(shape)
            for access in (
                self.dst.access(self.writing, shape, into, offset=target),
                self.src.access(Mode.READ, shape, out_of, offset=source),
            )
        ]

    def deliver(self, target: Array, values: Array) -> None:
        values = np.maximum(values, 0) if self.relu else values
        if self.saturates and self.narrowing is not Narrowing.NoQuant:
            values = numerics.saturate(values, target.dtype)
        super().deliver(target, values)

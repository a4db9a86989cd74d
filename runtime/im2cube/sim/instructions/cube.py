"""The Cube's multiply."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from im2cube.a2.target.layouts import c0_of
from im2cube.a2.target.sizes import DATABLOCK, FRACTAL
from im2cube.a2.target.sizes import FRACTAL_ROWS as SIDE
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array
from im2cube.common.integers import ceil_div, round_up
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    Access,
    BadData,
    Breaches,
    Control,
    Instruction,
    Memory,
    Mode,
    Operand,
    Pipe,
    UndefinedOperand,
    Unsimulated,
    one_of,
)
from im2cube.sim.instructions.loads import sparse_indices
from im2cube.sim.numerics import INT8, INT32

RESULT_ROW = SIDE * 4  # bytes of one row of a fractal in L0C
RESULT_FRACTAL = SIDE * RESULT_ROW
UNIT_FLAG_PASSES = 3  # the unit flag that hands a tile of L0C to the other pipe

UNIT_FLAGS = (0, 2, UNIT_FLAG_PASSES)
_EXACT_IN_FP32 = 2**24 // 128**2  # products of int8 in one sum
_PRODUCTS = ((FLOAT16, FLOAT32), (BFLOAT16, FLOAT32), (FLOAT32, FLOAT32), (INT8, INT32))


@dataclass(eq=False)
class Mmad(Instruction):
    """The matrix multiply-add: C (Nz) = start + A (Zz) · B (Zn). With m = 1, A is one plain row."""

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
    control: Control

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
        """Whether this Mmad runs so long that the next on the same tile needs no barrier."""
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
        yield from one_of("unit_flag", self.unit_flag, UNIT_FLAGS)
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
                Mode.READ, (m1, SIDE, k1, c0), (pitch * FRACTAL, DATABLOCK, FRACTAL, size)
            ),
            self.b.access(Mode.READ, (n1, SIDE, k1, c0), (FRACTAL, DATABLOCK, n1 * FRACTAL, size)),
        ]
        if not (self.from_zero or adds):
            accesses.append(self.start.span(Mode.READ, n1, SIDE))
        return accesses

    def execute(self, *views: Array) -> None:
        c, a, b, *bias = views
        depth = a.shape[2] * a.shape[3]
        left = numerics.widen(a).reshape(-1, depth)[: self.m, : self.k]
        right = numerics.widen(b).reshape(-1, depth)[:, : self.k]
        if self._rounds_to_hf32:
            left, right = numerics.to_hf32(left), numerics.to_hf32(right)
        rows = c[: self.m]
        start = bias[0] if bias else None if self.from_zero else rows
        if c.dtype == INT32:
            _add_integers(rows, 0 if start is None else start, left, right)
        elif start is None:
            rows[...] = (left @ right.T).reshape(rows.shape)
        else:
            np.add((left @ right.T).reshape(rows.shape), start, out=rows)
        if self.m % SIDE:
            numerics.poison(c[self.m :])
        if self.n % SIDE:
            numerics.poison(c[:, -1, self.n % SIDE :])
        if self._minds_nan and any(map(numerics.holds_poison, (left, right[: self.n]))):
            raise UndefinedOperand(
                "it multiplies undefined values while it saturates, and a NaN among them may raise"
                " a core exception"
            )

    @cached_property
    def _rounds_to_hf32(self) -> bool:
        return self.a.dtype == FLOAT32 and Control.ROUNDS_TO_HF32 in self.control

    @cached_property
    def _minds_nan(self) -> bool:
        """The manual says what Mmad makes of a NaN only in the mode that keeps infinities."""
        return Control.KEEPS_INFINITIES not in self.control


@dataclass(eq=False)
class SparseMmad(Mmad):
    """Mmad with a B of half the depth. Each pair of its elements meets two of four in A.

    The first index of a pair chooses among the first three, and the second among the last three.
    """

    calls = ("MmadWithSparse",)

    def rules(self) -> Breaches:
        yield from super().rules()
        if self.m == 1 or self.k_aligned:
            yield "a sparse Mmad takes neither one row nor kDirectionAlign"
        if self.k % (2 * DATABLOCK):
            yield Unsimulated("a sparse Mmad whose k is no multiple of 64")

    def footprint(self) -> list[Access]:
        c, a, b, *bias = super().footprint()
        n1, _, k1, c0 = b.shape
        strides = (*(stride // 4 for stride in b.strides[:3]), 1)
        indices = sparse_indices(self.b).access(Mode.READ, (n1, SIDE, k1 // 2, c0 // 4), strides)
        return [c, a, b._replace(shape=(n1, SIDE, k1 // 2, c0)), indices, *bias]

    def execute(self, *views: Array) -> None:
        c, a, b, indices, *bias = views
        chosen = (indices[..., None] >> np.arange(0, 8, 2) & 3).reshape(-1, self.k // 4, 2)
        if (chosen[: self.n] == 3).any():
            raise BadData("a sparse index must be 0, 1 or 2")
        meets = (chosen + np.arange(2))[..., None] == np.arange(4)
        dense = (b.reshape(*chosen.shape, 1) * meets).sum(axis=2)
        super().execute(c, a, dense, *bias)


def _add_integers(c: Array, start: Array | int, left: Array, right: Array) -> None:
    """Sets c to start + left · rightᵀ, saturated. Floats are exact here, and far quicker."""
    kind = FLOAT32 if left.shape[1] <= _EXACT_IN_FP32 else np.dtype(np.float64)
    product = (left.astype(kind) @ right.astype(kind).T).reshape(c.shape)
    c[...] = np.add(product, start, dtype=np.float64).clip(-(2**31), 2**31 - 1)

"""Copies between global memory and the cores, and fills."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from im2cube.a2.target.sizes import DATABLOCK, FRACTAL
from im2cube.common.arrays import FLOAT16, FLOAT32, Array, DType
from im2cube.common.integers import round_up
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    BYTE,
    Access,
    Breaches,
    Instruction,
    Memory,
    Mode,
    Operand,
    Pipe,
    Unsimulated,
    multiple_of,
    one_of,
)
from im2cube.sim.numerics import INT8, INT16, INT32

_TABLE_UNITS = {Memory.BT: 64, Memory.FB: 128}  # bytes, in place of a datablock
_BIAS_TYPES = ((FLOAT16, FLOAT32), (FLOAT32, FLOAT32), (INT32, INT32))


@dataclass(eq=False)
class Move(Instruction):
    """An instruction that moves data between memories. Its footprint is (target, source) pairs."""

    paths: ClassVar[Mapping[tuple[Memory, Memory], Pipe]]
    missing_paths: ClassVar[Collection[tuple[Memory, Memory]]] = ()  # CANN has them in software

    dst: Operand
    src: Operand
    atomic_code: int  # as `recorder::Registers` has it

    @property
    def atomic(self) -> DType | None:
        """If a store to GM is atomic, the type in which it adds or compares."""
        return numerics.dtype_of(self.atomic_code & 0xFFFF) if self.atomic_code else None

    @property
    def path(self) -> tuple[Memory, Memory]:
        return self.src.memory, self.dst.memory

    @property
    def pipe(self) -> Pipe:
        return self.paths[self.path]

    @property
    def operands(self) -> list[Operand]:
        return [self.dst, self.src]

    @property
    def bypass_l2(self) -> bool:
        return self.dst.bypass_l2 or self.src.bypass_l2

    @property
    def writing(self) -> Mode:
        return Mode.WRITE if self.atomic is None else Mode.UPDATE

    def rules(self) -> Breaches:
        if self.path in self.missing_paths:
            yield Unsimulated(f"this copy from {self.src.memory.name} to {self.dst.memory.name}")
        yield from one_of("the data path", self.path, self.paths)
        if self.atomic is not None:
            yield from one_of(
                "the atomic type", self.atomic, (*numerics.FLOATS, INT8, INT16, INT32)
            )
            yield from one_of("the type of an atomic store", self.dst.dtype, [self.atomic])

    def execute(self, *views: Array) -> None:
        for target, source in zip(views[::2], views[1::2], strict=True):
            self.deliver(target, source)

    def deliver(self, target: Array, values: Array) -> None:
        if self.atomic is None:
            numerics.store(target, values)
        else:
            join = (np.add, np.maximum, np.minimum)[self.atomic_code >> 16]
            given = numerics.widen(values.astype(self.atomic))
            numerics.store(target, join(numerics.widen(target), given))


def _rows(operand: Operand, mode: Mode, count: int, nbytes: int, gap: int) -> Access:
    size = operand.dtype.itemsize
    return operand.access(mode, (count, nbytes // size), (nbytes + gap, size))


@dataclass(eq=False)
class DataCopy(Move):
    """A copy in bursts of whole datablocks.

    A gap runs from one burst's end to the next one's start.
    """

    calls = ("DataCopy",)
    paths: ClassVar = {
        (Memory.GM, Memory.UB): Pipe.MTE2,
        (Memory.GM, Memory.L1): Pipe.MTE2,
        (Memory.UB, Memory.GM): Pipe.MTE3,
        (Memory.L1, Memory.GM): Pipe.MTE3,
        (Memory.UB, Memory.UB): Pipe.V,
        (Memory.L1, Memory.BT): Pipe.MTE1,
        (Memory.L1, Memory.FB): Pipe.FIX,
    }
    missing_paths = ((Memory.UB, Memory.L1),)

    block_count: int
    block_len: int
    src_gap: int
    dst_gap: int

    @property
    def idle(self) -> bool:
        return not (self.block_count and self.block_len)

    def alignment(self, operand: Operand) -> int:
        if operand.memory is Memory.GM and self.dst.memory is not Memory.L1:
            return operand.dtype.itemsize
        return super().alignment(operand)

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(0, 4095, "block_count")
        yield from self.within(0, 65535, "block_len", "src_gap", "dst_gap")
        if self.dst.memory is Memory.BT:
            yield from one_of("the types", (self.src.dtype, self.dst.dtype), _BIAS_TYPES)
            if self.block_count > 1 and not (self.src_gap and self.dst_gap):
                yield "bursts into the bias table with a gap of 0 repeat the first one"
        else:
            yield from one_of("the target's type", self.dst.dtype, [self.src.dtype])
        if self.dst.memory is Memory.FB:
            yield from one_of("the type", self.dst.dtype, [numerics.UINT64])
            if self.block_count > 1:
                yield Unsimulated("more than one burst into the Fixpipe buffer")
        if self.src.memory is self.dst.memory and not self.idle:
            in_place = (self.src.address, self.src_gap) == (self.dst.address, self.dst_gap)
            if not in_place and Access.overlaps(*self.accesses):
                yield "the source and the target overlap in part"

    def footprint(self) -> list[Access]:
        unit = _TABLE_UNITS.get(self.dst.memory, DATABLOCK)
        nbytes = self.block_len * unit
        widened = nbytes * self.dst.dtype.itemsize // self.src.dtype.itemsize
        return [
            _rows(self.dst, self.writing, self.block_count, widened, self.dst_gap * unit),
            _rows(self.src, Mode.READ, self.block_count, nbytes, self.src_gap * DATABLOCK),
        ]


@dataclass(eq=False)
class DataCopyPad(Move):
    """A copy in bursts of any number of elements.

    In UB each burst takes whole datablocks. A gap in GM is in bytes.
    """

    calls = ("DataCopyPad",)
    paths: ClassVar = {(Memory.GM, Memory.UB): Pipe.MTE2, (Memory.UB, Memory.GM): Pipe.MTE3}
    missing_paths = ((Memory.UB, Memory.L1),)

    block_count: int
    block_len: int  # bytes
    src_gap: int
    dst_gap: int
    is_pad: bool
    left_padding: int
    right_padding: int
    padding_bits: int

    @property
    def idle(self) -> bool:
        return not (self.block_count and self.block_len)

    def rules(self) -> Breaches:
        size = self.dst.dtype.itemsize
        yield from super().rules()
        yield from self.within(0, 4095, "block_count")
        yield from self.within(0, 2097151, "block_len")
        yield from multiple_of("block_len", self.block_len, size)
        yield from self.within(0, DATABLOCK // size, "left_padding", "right_padding")
        if size == 8:
            yield from one_of("a 64-bit padding value", self.padding_bits, [0])

    def footprint(self) -> list[Access]:
        count, nbytes = self.block_count, self.block_len
        padding = (self.left_padding + self.right_padding) * self.dst.dtype.itemsize
        whole = round_up(nbytes + padding, DATABLOCK)
        if self.dst.memory is Memory.GM:
            return [
                _rows(self.dst, self.writing, count, nbytes, self.dst_gap),
                _rows(
                    self.src, Mode.READ, count, nbytes, whole - nbytes + self.src_gap * DATABLOCK
                ),
            ]
        return [
            _rows(self.dst, Mode.WRITE, count, whole, self.dst_gap * DATABLOCK),
            _rows(self.src, Mode.READ, count, nbytes, self.src_gap),
        ]

    def execute(self, *views: Array) -> None:
        target, source = views
        if target.shape != source.shape:
            if not (self.left_padding or self.right_padding):
                target[:, source.shape[1] :] = source[:, :1]
            elif self.is_pad:
                target[...] = numerics.from_bits(self.padding_bits, target.dtype)
            else:
                numerics.poison(target)
        self.deliver(target[:, self.left_padding : self.left_padding + source.shape[1]], source)


@dataclass(eq=False)
class Nd2Nz(Move):
    """A copy that cuts row-major matrices into columns one datablock wide.

    A partial last datablock is filled with zeros.
    """

    calls = ("Nd2Nz",)
    paths: ClassVar = {(Memory.GM, Memory.L1): Pipe.MTE2}
    missing_paths = ((Memory.GM, Memory.UB), (Memory.UB, Memory.L1))

    matrices: int
    rows: int
    columns: int
    src_matrix_stride: int  # elements
    src_row_stride: int  # elements
    dst_column_stride: int  # datablocks
    dst_row_stride: int  # datablocks
    dst_matrix_stride: int  # elements

    @property
    def idle(self) -> bool:
        return not (self.matrices and self.rows and self.columns)

    def rules(self) -> Breaches:
        yield from super().rules()
        yield from self.within(0, 4095, "matrices")
        yield from self.within(0, 16384, "rows", "dst_matrix_stride")
        yield from self.within(0, 65535, "columns", "src_matrix_stride")
        yield from self.within(1, 65535, "src_row_stride")
        yield from self.within(1, 16384, "dst_column_stride", "dst_row_stride")
        if self.matrices > 1:
            c0 = DATABLOCK // self.dst.dtype.itemsize
            yield from multiple_of("dst_matrix_stride", self.dst_matrix_stride, c0)

    def footprint(self) -> list[Access]:
        size = self.dst.dtype.itemsize
        whole, rest = divmod(self.columns * size, DATABLOCK)
        column = self.dst_column_stride * DATABLOCK
        into = (self.dst_matrix_stride * size, self.dst_row_stride * DATABLOCK, column, 1)
        out_of = (self.src_matrix_stride * size, self.src_row_stride * size, DATABLOCK, 1)
        accesses = []
        for first, count, width in ((0, whole, DATABLOCK), (whole, 1, rest)):
            if count and width:
                shape = (self.matrices, self.rows, count)
                accesses += [
                    self.dst.access(Mode.WRITE, (*shape, DATABLOCK), into, BYTE, first * column),
                    self.src.access(Mode.READ, (*shape, width), out_of, BYTE, first * DATABLOCK),
                ]
        return accesses

    def deliver(self, target: Array, values: Array) -> None:
        width = values.shape[-1]
        target[..., :width] = values
        target[..., width:] = 0


@dataclass(eq=False)
class Fill(Instruction):
    """Writes one value to datablocks of L1, or to fractals of L0A or L0B."""

    calls = ("Fill",)

    dst: Operand
    repeat_times: int
    block_num: int
    dst_gap: int
    value_bits: int

    @property
    def pipe(self) -> Pipe:
        return Pipe.MTE2 if self.dst.memory is Memory.L1 else Pipe.MTE1

    @property
    def operands(self) -> list[Operand]:
        return [self.dst]

    @property
    def idle(self) -> bool:
        return not (self.repeat_times and self.block_num)

    def rules(self) -> Breaches:
        yield from one_of("the target", self.dst.memory, (Memory.L1, Memory.L0A, Memory.L0B))
        yield from one_of("the type", self.dst.dtype, numerics.TWO_OR_FOUR_BYTES)
        yield from self.within(0, 32767, "repeat_times", "block_num", "dst_gap")

    def footprint(self) -> list[Access]:
        unit = DATABLOCK if self.dst.memory is Memory.L1 else FRACTAL
        nbytes, gap = self.block_num * unit, self.dst_gap * unit
        return [_rows(self.dst, Mode.WRITE, self.repeat_times, nbytes, gap)]

    def execute(self, *views: Array) -> None:
        np.copyto(views[0], numerics.from_bits(self.value_bits, self.dst.dtype))

"""The store from L0C, which can convert, quantize and apply a ReLU."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from im2cube.a2.target.sizes import DATABLOCK, FIXPIPE_BUFFER_BYTES
from im2cube.a2.target.sizes import FRACTAL_ROWS as SIDE
from im2cube.common.arrays import BFLOAT16, FLOAT16, FLOAT32, Array, Shape
from im2cube.common.integers import ceil_div
from im2cube.sim import numerics
from im2cube.sim.instructions.base import (
    Access,
    BadData,
    Breaches,
    Memory,
    Mode,
    Operand,
    Pipe,
    Unsimulated,
    multiple_of,
    one_of,
)
from im2cube.sim.instructions.copies import Move
from im2cube.sim.instructions.cube import RESULT_FRACTAL, RESULT_ROW, UNIT_FLAGS
from im2cube.sim.numerics import INT8, INT32, UINT8, UINT32, UINT64


class QuantMode(IntEnum):
    """How Fixpipe converts. A mode whose name begins with V has a parameter for each column."""

    NoQuant = 0
    F322F16 = 1
    F322BF16 = 2
    DEQF16 = 3
    VDEQF16 = 4
    QF322B8_PRE = 5
    VQF322B8_PRE = 6
    REQ8 = 7
    VREQ8 = 8


_TYPES = {
    "NoQuant": ((FLOAT32, FLOAT32), (INT32, INT32)),
    "F322F16": ((FLOAT32, FLOAT16),),
    "F322BF16": ((FLOAT32, BFLOAT16),),
    "DEQF16": ((INT32, FLOAT16),),
    "QF322B8_PRE": ((FLOAT32, INT8), (FLOAT32, UINT8)),
    "REQ8": ((INT32, INT8), (INT32, UINT8)),
}
_MOST_COLUMNS = FIXPIPE_BUFFER_BYTES // UINT64.itemsize


class Parameters:
    """The fields of 64-bit quantization parameters."""

    def __init__(self, words: Array) -> None:
        words = words.view(np.int64)
        self.scale = (words & 0xFFFF_E000).astype(UINT32).view(FLOAT32)  # 10 mantissa bits
        self.shifts = words >> 36 & 1
        self.offset = (((words >> 37 & 0x1FF) ^ 0x100) - 0x100).astype(FLOAT32)
        self.lowest = (-128 * (words >> 46 & 1)).astype(FLOAT32)

    def breaches(self, from_integers: bool) -> Breaches:
        size = np.abs(self.scale)
        if not ((size == 0) | ((size >= 2.0**-126) & (size < np.inf))).all():
            yield "a scale is infinite, NaN or subnormal, or was never set"
        elif from_integers and self.shifts.any():
            yield Unsimulated("the shift that bit 36 of a parameter asks for")

    def to_bytes(self, scaled: Array) -> Array:
        """Scaled values as 8-bit codes. Bit 46 picks int8 or uint8, whatever the target's type."""
        whole = np.rint(np.nan_to_num(scaled.clip(-256, 255))) + self.offset
        result: Array = whole.clip(self.lowest, self.lowest + 255).astype(np.int16).astype(UINT8)
        return result


class _Columns(NamedTuple):
    """Columns that lie as one array: [matrices or pairs of groups, groups, rows, columns]."""

    shape: Shape
    target_strides: Shape
    target_offset: int = 0
    first_column: int = 0


@dataclass(eq=False)
class Fixpipe(Move):
    calls = ("Fixpipe",)
    paths: ClassVar = {(Memory.L0C, Memory.GM): Pipe.FIX, (Memory.L0C, Memory.L1): Pipe.FIX}

    n: int
    m: int
    src_stride: int  # rows between groups of 16 columns
    dst_stride: int  # datablocks between groups, or elements between rows when row-major
    mode: QuantMode
    relu: bool
    row_major: bool
    matrices: int
    src_matrix_stride: int  # fractals
    dst_matrix_stride: int  # elements
    unit_flag: int
    channel_split: bool
    drains: bool  # CANN's call waits for earlier stores. The manual promises no such order.
    saturates: bool  # what would be infinite becomes the largest number, and NaN becomes 0
    parameter: int  # the quantization parameter that all columns share
    table: int  # where the Fixpipe buffer holds a parameter for each column

    @property
    def is_scaled(self) -> bool:
        return self.mode >= QuantMode.DEQF16

    @property
    def has_table(self) -> bool:
        return self.mode.name.startswith("V")

    @property
    def idle(self) -> bool:
        return not (self.n and self.m and (self.matrices or not self.row_major))

    def alignment(self, operand: Operand) -> int:
        if operand.memory is Memory.GM and not self.row_major:
            return DATABLOCK
        return super().alignment(operand)

    def rules(self) -> Breaches:
        types = (self.src.dtype, self.dst.dtype)
        yield from super().rules()
        name = self.mode.name
        yield from one_of(f"the types of {name}", types, _TYPES[name.removeprefix("V")])
        yield from self.within(0, 4095, "n")
        if not self.row_major:  # the vendor's own samples store ragged rows
            yield from multiple_of("n", self.n, SIDE // 2 if self.channel_split else SIDE)
        yield from self.within(0, 8192 if self.row_major else 65535, "m")
        yield from self.within(1, 2**32 - 1, "dst_stride")
        yield from self.within(0, 65535, "src_stride", "matrices", "dst_matrix_stride")
        yield from multiple_of("src_stride", self.src_stride, SIDE)
        yield from self.within(0, 512, "src_matrix_stride")
        yield from one_of("unit_flag", self.unit_flag, UNIT_FLAGS)
        if self.channel_split and (self.row_major or self.unit_flag or self.dst.dtype != FLOAT32):
            yield "a channel split needs fp32, NZ output and no unit flag"
        if self.dst.memory is Memory.L1 and (self.row_major or self.mode is QuantMode.NoQuant):
            yield "a store to L1 needs NZ output and a narrower type"
        if self.has_table:
            if self.table < 0:
                yield f"{name} needs SetFixPipeConfig first"
            if self.n > _MOST_COLUMNS and self.drains:
                yield Unsimulated(f"{name} of more than {_MOST_COLUMNS} columns")
        elif self.is_scaled:
            yield from self._shared.breaches(self.src.dtype == INT32)

    @cached_property
    def _shared(self) -> Parameters:
        return Parameters(np.array([self.parameter], np.int64))

    @property
    def _merges(self) -> bool:
        """Whether two groups of 16 columns join into one datablock, as in 8-bit NZ output."""
        return self.dst.dtype.itemsize == 1 and not self.row_major

    def _parts(self) -> list[_Columns]:
        size, group, m = self.dst.dtype.itemsize, self.dst_stride * DATABLOCK, self.m
        groups, rest = divmod(self.n, SIDE)
        if self.row_major:
            into = (self.dst_matrix_stride * size, SIDE * size, self.dst_stride * size, size)
            return [
                _Columns((self.matrices, groups, m, SIDE), into),
                _Columns((self.matrices, 1, m, rest), into, groups * into[1], groups * SIDE),
            ]
        if self.channel_split:
            into = (0, 2 * group, DATABLOCK, size)
            return [
                _Columns((1, ceil_div(self.n, SIDE), m, 8), into),
                _Columns((1, groups, m, 8), into, group, 8),
            ]
        if self._merges:
            pairs, odd = divmod(groups, 2)
            return [
                _Columns((pairs, 2, m, SIDE), (group, SIDE, DATABLOCK, 1)),
                _Columns((1, odd, m, SIDE), (0, 0, SIDE, 1), pairs * group, pairs * DATABLOCK),
            ]
        return [_Columns((1, groups, m, SIDE), (0, group, SIDE * size, size))]

    def footprint(self) -> list[Access]:
        """The target, the source and, in a V mode, the parameters of each part in turn."""
        group = self.src_stride * RESULT_ROW
        outer = 2 * group if self._merges else self.src_matrix_stride * RESULT_FRACTAL
        table = Operand(Memory.FB, UINT64, self.table, FIXPIPE_BUFFER_BYTES)
        accesses = []
        for shape, into, target, column in self._parts():
            if not all(shape):
                continue
            source = column // SIDE * group + column % SIDE * 4
            accesses += [
                self.dst.access(self.writing, shape, into, offset=target),
                self.src.access(Mode.READ, shape, (outer, group, RESULT_ROW, 4), offset=source),
            ]
            if self.has_table:
                strides = (2 * SIDE * 8 * self._merges, SIDE * 8, 0, 8)
                row = (*shape[:2], 1, shape[3])
                accesses.append(table.access(Mode.READ, row, strides, offset=column * 8))
        return accesses

    def execute(self, *views: Array) -> None:
        width = 2 + self.has_table
        for first in range(0, len(views), width):
            target, values, *table = views[first : first + width]
            values = np.maximum(values, 0) if self.relu else values
            if self.is_scaled:
                parameters = self._read(*table) if table else self._shared
                values = values.astype(FLOAT32) * parameters.scale
                if target.itemsize == 1:
                    values = parameters.to_bytes(values).view(target.dtype)
            if self.saturates and target.itemsize == 2:
                values = numerics.saturate(values, target.dtype)
            self.deliver(target, values)

    def _read(self, table: Array) -> Parameters:
        parameters = Parameters(table)
        for breach in parameters.breaches(self.src.dtype == INT32):
            raise BadData(breach)
        return parameters

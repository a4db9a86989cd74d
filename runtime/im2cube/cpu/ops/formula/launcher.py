"""The passes of a formula as layers. Neither tiles nor results depend on the threads."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from im2cube.common.arrays import FLOAT32, Shape
from im2cube.common.integers import round_up
from im2cube.cpu import abi
from im2cube.cpu.ops import arguments
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import CpuBuffer, RowAccess
from im2cube.cpu.target import L2_BYTES
from im2cube.graph import terms
from im2cube.graph.ops.activation import Activation
from im2cube.graph.terms import Activate, Apply, Number, Reduce, Term
from im2cube.lowering.formulas import MemoryPass, View

TILE_AXES = 2
_LINE = 16  # floats in a cache line
_TILE = 2048  # elements: a few tiles fit the L1 cache
_LARGEST_TILE = 32_768  # to keep a reduction in one pass, tiles may grow to fit L2 instead
_REGISTERS, _NUMBERS = 0, 1  # the first two arrays of a layer


class CpuLauncher:
    """Chooses the tiles of a formula's passes, and adds each pass to a program as a stage."""

    def __init__(self, builder: CpuBuilder) -> None:
        self._builder = builder

    def scratch(self, shape: Shape) -> CpuBuffer:
        return CpuBuffer(math.prod(shape) * FLOAT32.itemsize)

    def rereads(self, partials: View) -> bool:
        return False

    def tile(self, work: MemoryPass) -> Shape | None:
        if len(work.reduced - {-1}) > 1:
            return None
        # Partial sums are worth storing only for many rows.
        elements = _TILE * (4 if work.target.partial_axis else 1)
        tile = work.tile((-1, _row_axis(work)), elements, _LINE)
        return tile if math.prod(tile[:-1]) * round_up(tile[-1], _LINE) <= _LARGEST_TILE else None

    def launch(self, work: MemoryPass, tile: Shape) -> None:
        builder, row_axis, counts = self._builder, _row_axis(work), work.counts(tile)
        program = _TileProgram(work, row_axis, tile)
        registers = CpuBuffer(max(program.floats, 1) * FLOAT32.itemsize, per_thread=True)
        numbers = builder.constant(np.array([*program.numbers, 0], FLOAT32))
        arrays = [{"buffer": buffer, "step": 0, "strides": ()} for buffer in (registers, numbers)]
        moving = [axis for axis, count in enumerate(counts) if count > 1]
        accesses = []
        for view in program.views:
            steps = work.steps(view, tile)
            strides = [_floats(view) * step for step in steps]
            arrays.append({"buffer": view.place, "step": 0, "strides": strides})
            accesses.append(_access(view, tile, steps[moving[0]]) if len(moving) == 1 else None)
        table = b"".join(program.instructions)
        layer = builder.layer(
            "Formula",
            tiles={"rank": len(counts), "shape": counts},
            arrays=arrays,
            array_count=len(arrays),
            spans=[0, 0, *map(_prefetched, accesses)],
            program=builder.constant(np.frombuffer(table, np.int64)),
            instructions=len(program.instructions),
            row_axis=row_axis + len(tile),
            rows=work.shape[row_axis],
            tile_rows=tile[row_axis],
            columns=work.shape[-1],
            tile_columns=tile[-1],
        )
        tiles, cost = math.prod(counts), math.prod(tile) * program.passes
        *reads, write = accesses
        # Whatever reads a buffer out of order must find it complete.
        waits = {view.place for view, read in zip(work.sources, reads, strict=True) if not read}
        if write and write.buffer not in {view.place for view in work.sources}:
            in_order = (read for read in reads if read and read.buffer not in waits)
            builder.spread_rows(layer, tiles, 1, write, *in_order, cost=cost)
        else:
            builder.spread(layer, tiles, cost=cost)


def _row_axis(work: MemoryPass) -> int:
    return min(work.reduced - {-1}, default=-2)


def _access(view: View, tile: Shape, step: int) -> RowAccess | None:
    """How tiles `step` elements apart go through a view, or None unless one follows another."""
    size = view.dtype.itemsize
    reach = sum((extent - 1) * stride for extent, stride in zip(tile, view.walk, strict=True))
    if view.place.offset + (reach + 1) * size > step * size:
        return None
    width = view.shape[-1] * size if view.place.parent and view.spans(-1) else math.inf
    return RowAccess(view.place, step * size, width=width)


def _prefetched(access: RowAccess | None) -> int:
    return access.line if access and access.buffer.size > L2_BYTES // 2 else 0


def _floats(view: View) -> int:
    return view.dtype.itemsize // FLOAT32.itemsize


class _Value(NamedTuple):
    """A `TileView`, and whether it varies down the tile's rows and along its columns."""

    array: int
    offset: int
    pitch: int
    has_rows: bool
    has_columns: bool


class _TileProgram:
    """The instructions that compute one tile.

    Sources are read where they lie, and the last instruction writes straight to the target.
    """

    def __init__(self, work: MemoryPass, row_axis: int, tile: Shape) -> None:
        self.views = [*work.sources, work.target]
        self.instructions: list[bytes] = []
        self.numbers: list[float] = []
        self.floats = self.passes = 0
        self._row_axis = row_axis
        self._rows = tile[row_axis]
        self._pitch = round_up(tile[-1], _LINE)
        self._free: list[_Value] = []
        result = work.result
        if _floats(work.target) > 1:
            result = Apply("to_int64", operands=(result,))
        elif not result.operands:
            result = Activate("identity", 0, 0, operands=(result,))
        order = terms.in_order(result)
        last_user = {operand: term for term in order for operand in term.operands}
        values: dict[Term, _Value] = {}
        for term in order:
            used = dict.fromkeys(term.operands)
            dead = [values[t] for t in used if t.operands and last_user[t] is term]
            operands = [values[operand] for operand in term.operands]
            values[term] = self._compute(
                term, operands, dead, work.target if term is result else None
            )

    def _compute(
        self, term: Term, operands: list[_Value], dead: list[_Value], view: View | None
    ) -> _Value:
        if isinstance(term, View):
            return self._in_memory(term)
        if isinstance(term, Number):
            self.numbers.append(term.value)
            return _Value(_NUMBERS, len(self.numbers) - 1, 0, False, False)
        has_rows = any(v.has_rows for v in operands)
        has_columns = any(v.has_columns for v in operands)
        if isinstance(term, Reduce):
            (value,) = operands
            for axis in term.axes:
                has_rows, has_columns = (has_rows, False) if axis == -1 else (False, has_columns)
                target = self._target(
                    view if axis == term.axes[-1] else None, has_rows, has_columns
                )
                self._emit(f"{term.kind}_{'along' if axis == -1 else 'down'}", value, target, value)
                value = target
            self._free += dead
            return value
        self._free += dead  # so it may work in place
        target = self._target(view, has_rows, has_columns)
        if isinstance(term, Activate):
            activation = Activation(term.kind, term.alpha, term.beta)
            self._emit("activate", target, target, *operands, activation=activation)
        else:
            assert isinstance(term, Apply)
            self._emit(term.kind, target, target, *operands)
        return target

    def _in_memory(self, view: View) -> _Value:
        has_rows = view.spans(self._row_axis)
        pitch = view.strides[self._row_axis] * _floats(view) * has_rows
        return _Value(_NUMBERS + 1 + self.views.index(view), 0, pitch, has_rows, view.spans(-1))

    def _target(self, view: View | None, has_rows: bool, has_columns: bool) -> _Value:
        if view:
            return self._in_memory(view)
        for value in reversed(self._free):
            if (value.has_rows, value.has_columns) == (has_rows, has_columns):
                self._free.remove(value)
                return value
        pitch = self._pitch if has_columns else 1
        value = _Value(_REGISTERS, self.floats, pitch * has_rows, has_rows, has_columns)
        self.floats += round_up(pitch * (self._rows if has_rows else 1), _LINE)
        return value

    def _emit(
        self, operation: str, over: _Value, *values: _Value, activation: Activation | None = None
    ) -> None:
        """Appends an instruction with the extents of `over`.

        Of the `values`, the target comes first, and then one or two operands.
        """
        rows, columns = "rows" if over.has_rows else "one", "columns" if over.has_columns else "one"
        is_map = not operation.endswith(("along", "down", "int64"))
        if is_map and not over.has_columns and all(value.pitch <= 1 for value in values):
            # One value for each row, side by side: they are computed as a single row.
            rows, columns = "one", rows
            values = tuple(value._replace(has_columns=value.has_rows) for value in values)
        self.passes += (1 if activation is None else 2) * (
            len(self.instructions) == 0 or over.has_columns
        )
        self.instructions.append(_instruction(operation, activation, rows, columns, values))


@lru_cache(4096)  # tiles are mostly alike, between steps and between shapes
def _instruction(
    operation: str,
    activation: Activation | None,
    rows: str,
    columns: str,
    values: tuple[_Value, ...],
) -> bytes:
    views = [
        {"array": v.array, "offset": v.offset, "pitch": v.pitch, "step": int(v.has_columns)}
        for v in values
    ]
    fields = {
        "operation": operation,
        "activation": arguments.activation(activation),
        "rows": rows,
        "columns": columns,
        "target": views[0],
        "left": views[1],
        "right": views[-1],
    }
    return abi.headers().pack("Instruction", fields)
